#pragma once

#include "lower/gpu/gpu_env.h"

/// Gathers that TMA can make. They are known by what their indices compute, however that is spelt.
namespace tw {

struct TmaGather {
  Copy copy;  ///< The tile, and a region of the tensor that has its shape.
  Var row,
      panel{"panel"};  ///< Of the tile. The expressions below are for a load that starts there.
  std::vector<Expr> coordinates{};  ///< Innermost first, as are the next two.

  /// In im2col mode, the tile's rows are pixels that follow each other in a walk through a batch of
  /// images, and each of its panels is a run of their channels.
  std::vector<PixelWalk> walks{};
  std::vector<Expr> offsets{};

  /// Otherwise they come in runs of so many that are adjacent in the tensor, such as pages.
  int64_t run = 0;
};

std::optional<TmaGather> as_tma_gather(const Stmt& s, const Facts& facts);

/// The instructions by which one thread has TMA make it.
void load_gather(Code& code, const TmaGather& gather, const Facts& facts);

}  // namespace tw
