#pragma once

#include <algorithm>
#include <functional>
#include <map>

#include "lower/gpu/gpu_env.h"
#include "lower/gpu/memory/tma_gathers.h"

namespace tw {

/// The life of one value of a shared tile: a copy or gather from a tensor fills it, and later
/// statements of the same block use it. Nothing of an earlier value survives the copy, so the copy
/// may run ahead of its place if it is given a tile of its own.
struct LiveRange {
  Stmt copy, first_use, last_use;
  Stmt loop;                  ///< The For whose body is that block, if there is one.
  int stages = 0;             ///< Those of the nearest enclosing loop that asks for any.
  std::vector<Expr> control;  ///< The extents and conditions that decide how often it happens.
  bool is_multicast = false;
  std::optional<TmaGather> by_tma{};  ///< If the producer leaves a gather to TMA.

  bool is_gathered() const { return !copy.as<Copy>() && !by_tma; }
};

using LiveRanges = std::map<Buffer, std::vector<LiveRange>>;

template <class Test>
bool any_range(const LiveRanges& ranges, Test test) {
  return std::ranges::any_of(
      ranges, [&](const auto& entry) { return std::ranges::any_of(entry.second, test); });
}

/// Who would make a copy early, which decides what its place may follow from.
enum class Issuer : uint8_t {
  /// It can work out what follows from indices, scalar arguments, unwritten tensors and variables
  /// made of those. In a kernel that communicates no tensor counts, and no copy passes an Observe.
  Producer,
  Threads,  ///< They know all that the copy's own loop does not change.
};

/// The shared tiles that are loaded from tensors: those whose every use is in a live range that can
/// begin early, and the others.
struct EarlyLoads {
  LiveRanges ranges;
  std::map<Buffer, Declined> declined;
};

/// `obstacle` says why an instruction cannot make a copy, if it cannot.
using Obstacle = std::function<std::optional<Declined>(const Stmt& copy)>;
EarlyLoads find_live_ranges(const Stmt& body, const GpuEnv& env, Issuer issuer,
                            const Obstacle& obstacle);

/// The shared tile, if a statement copies or gathers some of a tensor into one.
Buffer tile_loaded_by(const Stmt& s);

/// How many tiles a buffer's live ranges ask for, from 1 to `most`.
int depth_of(const std::vector<LiveRange>& ranges, int most);

/// A buffer with `depth` versions of `tile` along a new first axis, each on a 128-byte boundary.
Buffer versioned(const Buffer& tile, int depth);

}  // namespace tw
