#include "primitives/device/tuning.h"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "support/text.h"

namespace tw::primitives {
namespace {

struct Row {
  std::string_view name;
  int64_t Tuning::*field;
  int64_t hopper, other_gpu, cpu;  ///< 0 where it has no use.
};

#define TW_FIELD(name) #name, &Tuning::name

// Bytes are those of the items that a thread holds at once, each of which counts as 4 at least.
// clang-format off
constexpr std::array kTable{
    // Items of a block that maps them in vectors, and of one that does more for each.
    Row{TW_FIELD(map_tile),               2048,    2048, 32768},
    Row{TW_FIELD(visit_tile),              256,     256,  1024},
    Row{TW_FIELD(map_threads),             256,     256,     1},

    Row{TW_FIELD(reduce_threads),          512,     256,     0},
    Row{TW_FIELD(reduce_bytes),             64,      64,     0},
    Row{TW_FIELD(reduce_blocks),          4096,    2048,     0},
    Row{TW_FIELD(scan_threads),            512,     256,     0},
    Row{TW_FIELD(scan_bytes),              128,      64,     0},
    Row{TW_FIELD(scan_blocks_per_sm),        2,       0,     0},
    Row{TW_FIELD(select_threads),          384,     256,     0},
    Row{TW_FIELD(select_bytes),            192,      64,     0},
    Row{TW_FIELD(select_blocks_per_sm),      2,       2,     0},

    // Children of a node in the tree of totals; nanoseconds between two looks at one.
    Row{TW_FIELD(lookback_fan),             32,      32,     0},
    Row{TW_FIELD(lookback_pause),          100,     100,     0},

    Row{TW_FIELD(histogram_threads),       512,     512,     0},
    Row{TW_FIELD(histogram_bytes),          64,      64,     0},
    Row{TW_FIELD(histogram_blocks),        396,     216,    64},
    Row{TW_FIELD(histogram_counters),    16384,    8192,     0},

    // Heavy items have more than 4 bytes, and a processor to each block. The window is how many
    // earlier tiles are looked at together. From so many items on, counts take 64 bits.
    Row{TW_FIELD(radix_threads),           512,     256,     0},
    Row{TW_FIELD(radix_bytes),              96,      80,     0},
    Row{TW_FIELD(radix_heavy_bytes),       256,     128,     0},
    Row{TW_FIELD(radix_blocks_per_sm),       2,       2,     0},
    Row{TW_FIELD(radix_window),              2,       2,     0},
    Row{TW_FIELD(radix_wide_from),     1 << 29, 1 << 29,     0},

    Row{TW_FIELD(merge_threads),           256,     256,     1},
    Row{TW_FIELD(merge_tile),             2304,    1792,  4096},

    // The most that one block sorts by itself, and the largest group that top-k ranks as one.
    Row{TW_FIELD(line_threads),            512,     512,     1},
    Row{TW_FIELD(line_items),             4096,    4096,  4096},
    Row{TW_FIELD(line_bytes),            98304,   49152, 98304},
    Row{TW_FIELD(group_items),              32,      32,   128},

    // A CPU's share of a reduction, a scan or a pass of a sort.
    Row{TW_FIELD(task_items),                0,       0, 32768},
};
// clang-format on

#undef TW_FIELD

std::map<std::string, int64_t> overrides;

}  // namespace

Tuning Tuning::for_arch(const std::string& arch) {
  const bool is_gpu = arch.starts_with("sm_") || arch.starts_with("gfx");
  Tuning tuning{};
  for (const Row& row : kTable) {
    const auto other = overrides.find(text(row.name));
    tuning.*row.field = other != overrides.end() ? other->second
                        : arch == "sm_90a"       ? row.hopper
                        : is_gpu                 ? row.other_gpu
                                                 : row.cpu;
  }
  return tuning;
}

void Tuning::override_with(const std::map<std::string, int64_t>& values) {
  for (const auto& [name, value] : values) {
    if (std::ranges::count(kTable, name, &Row::name) == 0)
      throw std::invalid_argument(cat("the table of tunings has no '", name, "'"));
  }
  overrides = values;
}

}  // namespace tw::primitives
