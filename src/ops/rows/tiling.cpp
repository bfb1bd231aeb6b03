#include "ops/rows/tiling.h"

#include <algorithm>
#include <numeric>

#include "support/integer.h"

namespace tilewright::ops {
namespace {

constexpr int kVectorBytes = 16, kWarp = 32, kLargestCluster = 8;

int64_t power_of_two_from(int64_t n) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(n)); }

/// Up to one of four sizes in each octave.
int64_t rounded(int64_t n) {
  return tw::round_up(n, std::max<int64_t>(power_of_two_from(n) / 8, 1));
}

template <class Test>
bool holds_for_all(const RowWork& work, Test test) {
  return std::ranges::all_of(work.matrices, [&](const auto& t) { return !t || test(*t); });
}

/// The order of a sum follows the vectors, so batch invariance lets only the width decide on those.
void choose_vectors(RowTiling& tiling, const Processor& processor, const RowWork& work) {
  const int64_t width = extent(*work.matrices[0], 1);
  const int run = kVectorBytes / bytes(work.matrices[0]->dtype);
  const bool is_fixed = processor.is_batch_invariant && work.kind != RowWork::Map;
  const bool is_aligned =
      holds_for_all(work, [](const Tensor& t) { return row_alignment(t) >= kVectorBytes; });
  const bool is_packed = holds_for_all(
      work, [](const Tensor& t) { return t.is_dense() && address_of(t) % kVectorBytes == 0; });
  if (width % run == 0) {
    if (is_aligned || is_fixed) tiling.run = run;
  } else if (!is_fixed && width >= 2 * kWarp * run && (is_packed || is_aligned)) {
    tiling.run = run;
    tiling.edges = is_packed ? RowTiling::Both : RowTiling::Tail;
  }
}

std::vector<size_t> originals_of(const RowWork& work) {
  std::vector<size_t> originals;
  for (const std::optional<Tensor>& t : work.matrices) {
    const auto is_same = [&](const std::optional<Tensor>& other) {
      return &other == &t || (t && other && t->data == other->data && t->dtype == other->dtype &&
                              !may_collide(*t, *other));
    };
    originals.push_back(std::ranges::find_if(work.matrices, is_same) - work.matrices.begin());
  }
  return originals;
}

/// Fills a tiling in, for a row of so many vectors. Its numbers were measured on an H100.
class Dealer {
 public:
  Dealer(RowTiling& tiling, const tw::GpuTarget& gpu, const RowWork& work, int64_t vectors)
      : tiling_(tiling), gpu_(gpu), work_(work), vectors_(vectors), unit_(tiling.run == 1 ? 4 : 1) {
    for (int i = 0, found = 0; found < work.inputs; ++i) {
      if (work.matrices[i]) ++found, vector_bytes_ += tiling.run * bytes(work.matrices[i]->dtype);
    }
  }

  void for_map() {
    const int64_t each = work_.inputs == 1 ? 2 : 1;
    deal(tw::ceil_div(vectors_, steps_for(each, 256)), each, 256);
  }

  /// A few rows are done soonest by many threads.
  void for_few_rows() {
    share_among_blocks(vectors_ > 2048 * unit_ ? 1024 * unit_ : vectors_);
    if (!hold(1, 1024, 2)) step_through(2, 1024);
  }

  /// Many are, by threads with many loads in flight, in blocks of which an SM takes several.
  void for_many_rows() {
    const int64_t each = work_.inputs == 1 ? 4 : 2;
    if (work_.kind == RowWork::Fold) {
      if (!hold(each, 256, each)) step_through(each, 256);
    } else if (!hold(each, 512, each)) {
      share_among_blocks(kUsualStash / vector_bytes_);
      step_through(each, own() * vector_bytes_ > kUsualStash ? 512 : 256);
    }
  }

  /// The sums take most of the registers. Where those would not leave room for a second block, or
  /// for the row, that waits in shared memory.
  void for_column_sums() {
    if (tiling_.edges == RowTiling::Whole ? hold(1, 512, 1, 512) : hold(2, 256, 2, 256)) return;
    share_among_blocks(2048 * unit_);
    const bool is_between = own() <= 768 * unit_;
    if (!is_between && hold(2, 512, 2)) return;
    if (!hold(is_between ? 4 : 2, 512, 4)) return step_through(2, 512);
    tiling_.stashes = fits_stash();
  }

 private:
  static constexpr int64_t kUsualStash = 64 << 10;

  int64_t own() const { return tw::ceil_div(vectors_, tiling_.blocks); }
  int64_t steps_for(int64_t each, int64_t lanes) const {
    return tw::ceil_div(own(), each * unit_ * lanes);
  }

  bool fits_stash() const {
    constexpr int64_t kForPosts = 2048;
    const int64_t kept = int64_t{tiling_.steps} * tiling_.turns * tiling_.threads();
    return kept * vector_bytes_ + kForPosts <= gpu_.shared_bytes_per_block;
  }

  void share_among_blocks(int64_t each) {
    const int64_t wanted = power_of_two_from(tw::ceil_div(vectors_, each));
    tiling_.blocks =
        static_cast<int>(std::min<int64_t>(wanted, gpu_.has_tma ? kLargestCluster : 1));
  }

  /// In one step, if no thread then has more than `most_turns`.
  bool hold(int64_t each, int64_t most_lanes, int64_t most_turns, int threads = 128) {
    return steps_for(most_turns, most_lanes) == 1 && (deal(own(), each, most_lanes, threads), true);
  }

  void step_through(int64_t each, int64_t lanes) {
    const int64_t steps = steps_for(each, lanes);
    deal(tw::ceil_div(own(), steps), each, lanes);
    tiling_.steps = static_cast<int>(steps);
    tiling_.stashes = work_.kind == RowWork::Sweeps && fits_stash();
    if (tiling_.stashes) return;
    deal(each * unit_ * lanes, each, lanes);
    tiling_.steps = 0;
  }

  /// Gives a step's vectors to at most so many lanes, about `each` to one, and fills a block of
  /// about so many threads with rows.
  void deal(int64_t vectors, int64_t each, int64_t most_lanes, int threads = 128) {
    const int64_t turns = std::max(each * unit_, tw::ceil_div(vectors, most_lanes));
    const int64_t least = tiling_.edges == RowTiling::Whole ? std::min<int64_t>(vectors, 8) : kWarp;
    const int64_t wanted = std::max(tw::ceil_div(vectors, turns), least);
    const int64_t lanes = wanted > kWarp ? tw::round_up(wanted, kWarp) : power_of_two_from(wanted);
    tiling_.lanes = static_cast<int>(lanes);
    tiling_.turns = static_cast<int>(tw::ceil_div(vectors, lanes));
    tiling_.rows = tiling_.blocks > 1 ? 1 : std::max(threads / tiling_.lanes, 1);
  }

  RowTiling& tiling_;
  const tw::GpuTarget& gpu_;
  const RowWork& work_;
  int64_t vectors_;
  int64_t unit_;              ///< So many single elements count as a vector.
  int64_t vector_bytes_ = 0;  ///< Of all inputs.
};

}  // namespace

RowTiling tiling_for(const Processor& processor, const RowWork& work) {
  const Tensor& first = work.matrices[0].value();
  RowTiling tiling{
      .kind = work.kind, .is_gpu = processor.gpu.has_value(), .originals = originals_of(work)};
  if (work.compiles_width) tiling.width = compiled_size("x", first, 1);
  const int64_t width =
      std::max<int64_t>(work.compiles_width ? extent(first, 1) : rounded(extent(first, 1)), 1);
  if (!processor.gpu) {
    tiling.turns = static_cast<int>(std::clamp<int64_t>(power_of_two_from(width), 16, 256));
    tiling.rows = static_cast<int>(std::max<int64_t>(2048 / power_of_two_from(width), 1));
    return tiling;
  }

  choose_vectors(tiling, processor, work);
  const int64_t vectors =
      work.compiles_width ? width / tiling.run : tw::ceil_div(width, tiling.run);
  Dealer dealer(tiling, *processor.gpu, work, vectors);
  if (work.kind == RowWork::Map) {
    dealer.for_map();
  } else if (work.has_column_sums) {
    dealer.for_column_sums();
  } else if (extent(first, 0) <= processor.units && !processor.is_batch_invariant) {
    dealer.for_few_rows();
  } else {
    dealer.for_many_rows();
  }
  return tiling;
}

int64_t teams_for(const Processor& processor, const RowTiling& tiling, int64_t count) {
  int64_t resident = 1;
  if (processor.gpu) {
    const bool is_light = tiling.turns == 1 && tiling.edges == RowTiling::Whole;
    const int registers = tiling.turns > 2 ? 168 : is_light ? 64 : 128;
    resident = std::max(processor.gpu->registers_per_sm / registers / tiling.threads(), 1);
  }
  const int64_t most = std::max<int64_t>(processor.units * resident / tiling.blocks, 1);
  // A thread keeps its columns only if all its rows begin at the same place in a vector.
  const int64_t unit =
      tiling.edges == RowTiling::Both ? tiling.run / std::gcd(tiling.run, tiling.rows) : 1;
  return std::min(tw::round_up(tw::ceil_div(count, tiling.rows), unit),
                  std::max(most / unit, int64_t{1}) * unit);
}

}  // namespace tilewright::ops
