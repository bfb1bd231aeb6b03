#pragma once

#include "lower/env.h"

namespace tw {

/// Stores the operands of GEMMs as the micro-kernels read them, so that the user's copy into a
/// tile is the packing step: a and c in rows, b in panels one register block wide, and narrow
/// floats as float32. A tile that two GEMMs want in different forms, or whose part does not suit
/// its form, is packed again before the GEMM, outside any loops that leave it unchanged.
/// GEMMs into narrow integers become plain loops.
///
/// A GEMM that one of the target's multipliers takes is marked so, and keeps its narrow elements. K
/// is padded with zeros to what one instruction takes, a is put in rows along K, and b is left in a
/// tile that `interleave_operands` can replace.
///
/// The only Copy statements must be those from a tensor to a tile of its dtype.
Stmt pack_operands(const Stmt& body, const CpuEnv& env);

}  // namespace tw
