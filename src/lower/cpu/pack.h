#pragma once

#include "lower/env.h"

namespace tw {

/// Stores the operands of GEMMs as the micro-kernels read them, so that the user's copy into a
/// tile is the packing step: a and c in rows, b in panels one register block wide, and narrow
/// floats as float32. A tile that two GEMMs want in different forms, or whose part does not suit
/// its form, is packed again before the GEMM, outside any loops that leave it unchanged.
/// GEMMs into narrow integers become plain loops.
///
/// For a target's bfloat16 dot products, a stays as it is, and b becomes a tile of uint32 with half
/// as many rows, each holding two steps of K.
///
/// The only Copy statements must be those from a tensor to a tile of its dtype.
Stmt pack_operands(const Stmt& body, const CpuEnv& env);

}  // namespace tw
