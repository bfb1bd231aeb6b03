#pragma once

/// Filling a shared tile by cp.async: for a copy, or for a loop that takes each element from a
/// computed place in a tensor, such as the rows that a table names or the patches of an image.

#include "lower/gpu/gpu_env.h"

namespace tw {

/// For each point of a box, an element of a tile is one of a tensor if `wanted`, and else zero.
struct Gather {
  std::vector<Var> point;
  std::vector<int64_t> shape;
  Load to, from;
  Expr wanted = boolean(true);
  int64_t width = 1;  ///< Each point stands for this many elements along the last axes.
  std::optional<FragmentLayout> layout{};  ///< If the program says which thread fetches what.
};

std::optional<Gather> as_gather(const Stmt& s);

/// The tile, if a statement is such a copy or loop and fills the whole of one.
Buffer tile_filled_by(const Stmt& s);

/// The tensor that it takes the elements from.
Buffer tensor_read_by(const Stmt& s);

/// How much of a tile it fills; or 0, if it might go outside the tile.
int64_t bytes_surely_filled(const Stmt& s, const Facts& facts);

/// Whether its elements come in aligned runs that are long enough for cp.async.
bool threads_can_start(const Stmt& s, const GpuEnv& env);

/// Why they cannot, if so.
std::optional<Declined> obstacle_to_cp_async(const Stmt& s, const GpuEnv& env);

/// The instructions that start it.
Stmt expand_gather(const Stmt& s, const GpuEnv& env);

}  // namespace tw
