#pragma once

#include "ops/call.h"

/// The cost model that shares rows out among blocks and threads.
namespace tilewright::ops {

/// What a program does with its rows.
struct RowWork {
  enum Kind : uint8_t {
    Map,     ///< One sweep, in which no element depends on another.
    Fold,    ///< One sweep, which gives totals.
    Sweeps,  ///< Several, of which the later ones need the totals of the earlier.
  };

  Kind kind;
  /// All that it reads or writes, in the order of their declarations, of one shape and with dense
  /// rows. The first is given.
  std::vector<std::optional<Tensor>> matrices;
  int inputs = 1;
  bool has_column_sums = false;
  bool compiles_width = false;
};

struct RowTiling {
  /// How rows lie among the vectors of memory.
  enum Edges : uint8_t {
    Whole,
    Tail,  ///< Each begins with a vector, and ends within one.
    Both,  ///< They lie end to end, and so begin within one too.
  };

  RowWork::Kind kind;
  bool is_gpu = true;
  Edges edges = Whole;
  int run = 1;     ///< The elements of a vector.
  int turns = 1;   ///< The vectors that a thread takes in a step.
  int lanes = 1;   ///< A block's threads for each row: whole warps, or a power of two.
  int rows = 1;    ///< Those that a block takes at once.
  int blocks = 1;  ///< So many share a row, as a cluster.
  int steps = 1;   ///< They cover a block's part of a row. With 0, the width decides.
  /// Later sweeps find the row in shared memory. Otherwise it stays in registers if there is one
  /// step, and is read again if there are more.
  bool stashes = false;
  /// For each matrix, the first that is the same memory. A kernel must know that it works in place.
  std::vector<size_t> originals{};
  int width = 0;  ///< If it is compiled in.

  auto operator<=>(const RowTiling&) const = default;

  int threads() const { return rows * lanes; }
  int tile() const { return lanes * turns * run; }
};

RowTiling tiling_for(const Processor& processor, const RowWork& work);

/// How many blocks, or clusters, take turns at the rows where each keeps sums down the columns.
int64_t teams_for(const Processor& processor, const RowTiling& tiling, int64_t count);

}  // namespace tilewright::ops
