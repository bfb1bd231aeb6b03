#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// A gather that TMA can make in its im2col mode. The tile's rows are pixels that follow each other
/// in a walk through a batch of images, and each of its panels is a run of their channels.
struct Im2col {
  Copy copy;                     ///< The tile, and a region of the tensor that has its shape.
  std::vector<PixelWalk> walks;  ///< Innermost first, as are the next two.
  std::vector<Expr> offsets, coordinates;
  Var row, panel;  ///< Of the tile. Those expressions are for a load that starts there.
};

/// It goes by what the indices compute, however they are spelt.
std::optional<Im2col> as_im2col(const Stmt& gather, const Facts& facts);

/// The instructions by which one thread has TMA make it.
void load_pixels(Code& code, const Im2col& pixels, const Facts& facts);

}  // namespace tw
