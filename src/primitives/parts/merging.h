#pragma once

#include "primitives/parts/script.h"

/// Searching and merging sorted runs. Whatever a comparison answers, no access leaves the runs.
namespace tw::primitives {

using Reader = std::function<Tuple(const Expr& i)>;
using Writer = std::function<void(const Expr& i, const Tuple& item)>;

/// The first index in [low, high) at which `holds` fails, given that it holds up to there only.
Expr bisect(Script& s, const Expr& low, const Expr& high,
            const std::function<Expr(const Expr&)>& holds);

/// Two sorted runs in one array. Of equal items, those of the left run go first.
struct Runs {
  Columns items;
  Expr left, left_length, right, right_length;
  Less less;

  /// How many of the first `count` items of the merged run come from the left.
  Expr split(Script& s, const Expr& count) const;

  /// Writes `count` items of the merged run from `first` on, with their places in it.
  void merge(Script& s, const Expr& first, const Expr& count, const Writer& write) const;
};

/// One worker's share of a merge.
struct Share {
  Runs runs;
  Expr first, count;  ///< In the merged run. Without items, the worker is idle.
  Expr worker;        ///< A merge's workers have consecutive numbers,
  Expr leader;        ///< from this one on.
};

/// Where workers cut their runs, if the comparison may be no order. Neighbours' cuts could then
/// disagree, and items be lost or repeated; such runs are put end to end instead.
class Cuts {
 public:
  /// Each has room for all workers. `taken` has the type of their indices, and `clashes` is int32.
  Cuts(Script& s, Columns taken, Columns clashes)
      : s_(s), taken_(std::move(taken)), clashes_(std::move(clashes)) {}

  /// All workers do each of these before any does the next.
  void propose(const Share& share) const;
  void compare(const Share& share) const;
  Runs parts(const Share& share) const;

 private:
  Expr end_of(const Share& share) const;

  Script& s_;
  Columns taken_, clashes_;
};

/// A round of merges in a block has each worker do some work, given its share and where that goes.
using Work = std::function<void(const Share&, const Writer&)>;
using Round = std::function<void(const Work&)>;

/// Merges by way of `Cuts`.
void merge_warily(Script& s, int64_t workers, const Round& all);

/// A stable merge sort of some lines in a block's memory, written at tile level.
class LineSorter {
 public:
  LineSorter(Script& s, const Types& types, int64_t lines, int64_t capacity);

  /// How many items each worker is given at a time, to sort `items` on this block.
  static int64_t grain(int64_t items, int64_t threads);

  void put(const Expr& line, const Expr& i, const Tuple& item);
  Tuple unsorted(const Expr& line, const Expr& i) const { return halves_[start(i32(0), line) + i]; }

  /// Sorts the first `length` items of each line, at least one. Afterwards only the first `keep`
  /// may be read. `less` must be an order.
  void sort(const Less& less, const Expr& length, const Expr& keep);

  /// Keeps all items, whatever `less` answers.
  void sort_warily(const Less& less, const Expr& length);
  Tuple at(const Expr& line, const Expr& i) const;

 private:
  void in_rounds(const Less& less, const Expr& length, const Expr& keep,
                 const std::function<void(const Round&)>& merge);
  void sort_grains(const Less& less, const Expr& length);
  Expr start(const Expr& half, const Expr& line) const {
    return (half * lines_ + line) * capacity_;
  }

  Script& s_;
  int64_t lines_, capacity_, grain_, workers_;
  Columns halves_;  ///< Each round of merges reads one half, and writes the other.
  Expr sorted_half_;
};

}  // namespace tw::primitives
