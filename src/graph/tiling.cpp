#include "graph/tiling.h"

#include <algorithm>
#include <bit>

#include "support/integer.h"

namespace tilewright::graph {
namespace {

Term extent_of(const Terms& axes) {
  Term extent = 1;
  for (const Term& axis : axes) extent = extent * axis[0];
  return extent;
}

Terms but_last(const Terms& axes) { return {axes.begin(), axes.end() - (axes.empty() ? 0 : 1)}; }
Terms only_last(const Terms& axes) { return {axes.end() - (axes.empty() ? 0 : 1), axes.end()}; }

class Tiler {
 public:
  Tiler(const Nest& nest, const ops::Processor& processor, const Sizes& sizes)
      : nest_(nest),
        processor_(processor),
        sizes_(sizes),
        kept_(axes_of(nest.kept)),
        reduced_(axes_of(nest.reduced, kFirstReduced)) {}

  NestTiling for_gpu() const {
    constexpr int kLongestHeld = 8192;
    NestTiling t{true};
    if (const Terms rows = reduced_.empty() ? transposing_rows() : Terms(); !rows.empty()) {
      t.columns = {{}, only_last(kept_), power_of_two(only_last(kept_), 32)};
      t.rows = {{}, rows, 1024 / t.columns.tile};
    } else if (reduced_.empty()) {
      const int64_t share = std::bit_floor<uint64_t>(count(kept_) / processor_.units);
      t.columns = {{}, kept_, static_cast<int>(std::clamp<int64_t>(share, 128, 1024))};
    } else if (runs_along_kept(nest_, sizes_)) {
      t.is_across = true;
      t.rows = {{}, kept_, power_of_two(kept_, 64)};
      t.columns = {{}, reduced_, power_of_two(reduced_, 2048 / t.rows.tile)};
    } else {
      const bool is_held =
          extent_of(reduced_).is(Kind::Constant) && count(reduced_) <= kLongestHeld;
      t.columns = {{}, reduced_, power_of_two(reduced_, is_held ? kLongestHeld : 2048)};
      t.rows = {{}, kept_, power_of_two(kept_, std::max(1024 / t.columns.tile, 1))};
    }
    const int points = t.rows.tile * t.columns.tile;
    t.threads = std::clamp(points / 8, std::clamp(points, 32, 128), 512);
    t.holds = t.columns.steps() == 1;
    return t;
  }

  NestTiling for_cpu() const {
    constexpr int64_t kPointsOfTask = 1 << 14, kMostHeld = 1 << 14;
    NestTiling t{false};
    if (reduced_.empty()) {
      const Terms rows = transposing_rows();
      t.rows = {{}, rows.empty() ? but_last(kept_) : rows};
      t.columns = {{}, only_last(kept_), lanes(only_last(kept_), rows.empty() ? 4096 : 64)};
    } else if (runs_along_kept(nest_, sizes_)) {
      t.is_across = true;
      t.rows = {but_last(kept_), only_last(kept_), lanes(only_last(kept_), 256)};
      t.columns = {{}, reduced_};
    } else {
      t.rows = {{}, kept_};
      t.columns = {but_last(reduced_), only_last(reduced_), lanes(only_last(reduced_), 128)};
    }
    const int64_t points = t.rows.tile * (reduced_.empty() ? t.columns.tile : count(reduced_));
    t.repeats = static_cast<int>(std::max<int64_t>(kPointsOfTask / points, 1));
    const Term held = t.columns.steps() * t.columns.tile * t.rows.tile;
    t.holds = held.is(Kind::Constant) && held->number <= kMostHeld;
    if (!t.is_across && t.columns.inner.size() == 1 && t.columns.length() == t.columns.tile)
      t.runs = runs_along(t.columns.inner[0]);
    return t;
  }

 private:
  int64_t count(const Terms& axes) const {
    return std::max<int64_t>(evaluate(extent_of(axes), sizes_), 1);
  }

  /// A size that varies is taken to grow.
  int power_of_two(const Terms& axes, int most) const {
    const int64_t wanted = std::max<int64_t>(count(axes), is_fixed(axes) ? 1 : 32);
    return static_cast<int>(std::min<uint64_t>(std::bit_ceil<uint64_t>(wanted), most));
  }

  static bool is_fixed(const Terms& axes) { return extent_of(axes).is(Kind::Constant); }

  /// The length of a CPU's vector loop. One that divides the extent leaves no remainder to compile.
  int lanes(const Terms& axes, int most) const {
    constexpr int kVector = 16;
    if (!is_fixed(axes)) return most;
    if (count(axes) <= 2 * int64_t{most}) return static_cast<int>(count(axes));
    for (int tile = most; 4 * tile >= most; tile -= kVector) {
      if (count(axes) % tile == 0) return tile;
    }
    return most;
  }

  /// An axis, cut where the parts of a concatenation or the edges of a padding meet.
  std::vector<Run> runs_along(const Term& axis) const {
    constexpr size_t kMostRuns = 4;
    std::vector<std::pair<Term, Affine>> tests;
    for (const Term& test : terms_in(nest_.terms(), Kind::IsNegative)) {
      const auto affine = Affine::of(test[0]);
      if (affine && test->axes == axis->axes && terms_in({test}, Kind::Symbol).empty())
        tests.emplace_back(test, *affine);
    }
    std::vector<Run> runs;
    for (int lane = 0; !tests.empty() && lane < axis[0]->number; ++lane) {
      Run own{lane, lane};
      for (const auto& [test, index] : tests)
        own.tests.emplace_back(test, index.start->number + index.stride(axis)->number * lane < 0);
      if (runs.empty() || runs.back().tests != own.tests) runs.push_back(own);
      ++runs.back().end;
    }
    return runs.size() <= kMostRuns ? runs : std::vector<Run>();
  }

  /// If a whole access is dense along another axis than the last: all others, with that one last.
  Terms transposing_rows() const {
    Terms offsets;
    for (const Store& store : nest_.stores) offsets.push_back(store.offset);
    for (const Term& load : nest_.loads()) offsets.push_back(load[0]);
    Terms rows = but_last(kept_);
    for (const Term& offset : offsets) {
      if (rows.empty() || pace(offset, kept_.back(), sizes_) < 8) continue;
      const auto dense =
          std::ranges::find(rows, 1, [&](auto& a) { return pace(offset, a, sizes_); });
      if (dense == rows.end()) continue;
      std::rotate(dense, dense + 1, rows.end());
      return rows;
    }
    return {};
  }

  const Nest& nest_;
  const ops::Processor& processor_;
  const Sizes& sizes_;
  Terms kept_, reduced_;
};

}  // namespace

Term Walk::length() const { return extent_of(inner); }
Term Walk::steps() const { return extent_of(outer) * chunks(); }

NestTiling tiling_for(const Nest& nest, const ops::Processor& processor, const Sizes& sizes) {
  const Tiler tiler(nest, processor, sizes);
  return processor.gpu ? tiler.for_gpu() : tiler.for_cpu();
}

int64_t parts_for(const Nest& nest, const ops::Processor& processor, const Sizes& sizes) {
  constexpr int64_t kBlocksOfUnit = 4, kLongestChain = 1024;
  if (nest.reduced.empty()) return 1;
  const NestTiling t = tiling_for(coalesced(nest), processor, sizes);
  const int64_t blocks = std::max<int64_t>(evaluate(t.rows.steps(), sizes), 1);
  const int64_t steps = evaluate(t.columns.steps(), sizes);
  const int64_t points = evaluate(product_of(nest.reduced), sizes) * t.rows.tile;
  const int64_t least = processor.gpu ? 1 << 13 : 1 << 15;
  const int64_t busy = std::min(kBlocksOfUnit * processor.units / blocks, points / least);
  return std::max(busy, tw::ceil_div(steps, kLongestChain));
}

}  // namespace tilewright::graph
