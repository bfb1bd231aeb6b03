#pragma once

#include <functional>
#include <map>

#include "lower/gpu/gpu_context.h"

namespace tw {

/// The life of one value of a shared tile: a copy or gather from a tensor fills it, and later
/// statements of the same block use it. Nothing of an earlier value survives the copy, so the copy
/// may run ahead of its place if it is given a tile of its own.
struct Episode {
  Stmt copy, first_use, last_use;
  Stmt loop;                  ///< The For whose body is that block, if there is one.
  int stages = 0;             ///< Those of the nearest enclosing loop that asks for any.
  std::vector<Expr> control;  ///< The extents and conditions that decide how often it happens.

  const Copy& op() const { return *copy.as<Copy>(); }
};

using Episodes = std::map<Buffer, std::vector<Episode>>;

/// The shared tiles that are used only within episodes whose copy is `eligible` and may be made at
/// any earlier time: its source is not written by the kernel, and where it reads, and whether it
/// does, follow from indices, scalar arguments and such unwritten tensors alone. In a kernel that
/// communicates no tensor may decide that, and the caller must keep copies from passing an Observe.
Episodes find_episodes(const Stmt& body, const GpuContext& context, bool within_teams,
                       const std::function<bool(const Stmt&)>& eligible);

/// How many tiles a buffer's episodes ask for, from 1 to `most`.
int depth_of(const std::vector<Episode>& episodes, int most);

/// A buffer with `depth` versions of `tile` along a new first axis, each on a 128-byte boundary.
Buffer versioned(const Buffer& tile, int depth);

}  // namespace tw
