#pragma once

#include "primitives/device/digits.h"
#include "primitives/device/program.h"

/// The few algorithms of which all device-wide primitives are made. Each adds kernels to a program.
namespace tw::primitives {

/// What is combined in a reduction or a scan: a term for each item.
struct Fold {
  Items items;
  Types types;
  std::function<Tuple(const Expr& i, const Tuple& item)> term;
  Combiner op;
  Tuple identity{};       ///< A scan needs none.
  bool commutes = false;  ///< If so, there is an identity.
};

/// Ranges of a sequence.
struct Segments {
  enum Size : uint8_t { Short, Medium, Long };

  Expr count;
  std::function<std::pair<Expr, Expr>(const Expr& segment)> bounds;
  Size usual_size;
};

/// An item's place in a scan.
struct Scanned {
  Expr index;
  Tuple item;
  Maybe before;
  Tuple through;
};

/// The items that pass a test, in order. Only their first `parts` are kept.
struct Selection {
  Items items;
  size_t parts;
  std::function<Expr(const Tuple& item)> passes;
};

/// Each item counts once in each of the int32 bins that `of` gives it, but for negative ones.
struct Binning {
  Items items;
  std::function<Tuple(const Tuple& item)> of;
  Expr bins;
  int64_t most_bins;  ///< A bound on that.
};

using Reduce = void(Program&, const Fold&, const std::function<void(const Tuple& total)>& finish);
using ReduceSegments = void(Program&, const Fold&, const Segments&, const Writer&);
using Scan = void(Program&, const Fold&, const std::function<void(const Scanned&)>& write);

/// There is at least one item.
using Compact = void(Program&, const Selection&, const Writer&, const Columns& count);
using Histogram = void(Program&, const Binning&, const Columns& counts);

/// `is_long` says that there may be `radix_wide_from` items, or more.
using RadixSort = void(Program&, const Items&, const Digits&, bool is_long, const Columns& sorted);

/// Those that suit a GPU are no good on a CPU, so each has its own.
struct Algorithms {
  Reduce* reduce;
  ReduceSegments* reduce_segments;
  Scan* scan;
  Compact* compact;
  Histogram* histogram;
  RadixSort* radix_sort;
};
const Algorithms& algorithms(const Program& p);

namespace gpu {
Reduce reduce;
ReduceSegments reduce_segments;
Scan scan;
Compact compact;
Histogram histogram;
RadixSort radix_sort;
}  // namespace gpu

namespace cpu {
Reduce reduce;
ReduceSegments reduce_segments;
Scan scan;
Compact compact;
Histogram histogram;
RadixSort radix_sort;
}  // namespace cpu

// The rest are written at tile level, for both.

/// `total`, and then the terms of [begin, end), combined by one thread.
Tuple fold_serially(Program& p, const Fold& fold, const Tuple& total, const Expr& begin,
                    const Expr& end);

/// The int64 count of the items that pass.
Fold counting(const Items& items, const std::function<Expr(const Tuple&)>& passes);

/// `passes` is as `merge_passes` says for this length.
void merge_sort(Program& p, const Items& items, const Less& less, const Expr& passes,
                const Columns& sorted);
int merge_passes(const Tuning& tuning, const Types& types, int64_t length);

/// The rows of a sequence that is a matrix.
struct Rows {
  Items items;
  Expr count, length;
};
using RowWriter = std::function<void(const Expr& row, const Expr& i, const Tuple& item)>;

/// The longest row that one block can sort: a power of two.
int64_t line_capacity(const Tuning& tuning, const Types& types);

/// Writes the first `keep` items of each row, once it is sorted. None is longer than `capacity`.
/// Each item gets its int32 place in its row as a last part if `numbered`.
struct ShortSort {
  Less less;
  Expr keep;
  int64_t capacity;
  int64_t rows_per_block;
  bool numbered;
  bool is_wary = false;  ///< `less` may be no order.
};
void sort_short_rows(Program& p, const Rows& rows, const ShortSort& how, const RowWriter& write);

/// How to find the best few items of long rows.
struct Tournament {
  int64_t most_kept, group, levels, finalists;
  bool has_long_rows;

  /// Nothing if too many are wanted for a block to choose them.
  static std::optional<Tournament> plan(const Tuning& tuning, DType type, int64_t length,
                                        int64_t k);
};

/// Writes the int64 places of the best `k` items of each row, in order.
void play_tournament(Program& p, const Rows& rows, const Tournament& plan, const Expr& k,
                     bool largest, const RowWriter& write);

}  // namespace tw::primitives
