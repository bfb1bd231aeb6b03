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

/// A stable merge sort of some lines in a block's memory, written at tile level.
class LineSorter {
 public:
  LineSorter(Script& s, const Types& types, int64_t lines, int64_t capacity);

  /// How many items each worker is given at a time, to sort `items` on this block.
  static int64_t grain(int64_t items, int64_t threads);

  void put(const Expr& line, const Expr& i, const Tuple& item);
  Tuple unsorted(const Expr& line, const Expr& i) const { return halves_[start(i32(0), line) + i]; }

  /// Sorts the first `length` items of each line, at least one. Afterwards only the first `keep`
  /// may be read.
  void sort(const Less& less, const Expr& length, const Expr& keep);
  Tuple at(const Expr& line, const Expr& i) const;

 private:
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
