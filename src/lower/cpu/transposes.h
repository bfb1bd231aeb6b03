#pragma once

#include "lower/cpu/fills.h"
#include "lower/env.h"

namespace tw {

/// Fills a transposed tile of 32-bit words. It computes a few rows at a time as they lie in their
/// source, and then turns them in registers, square by square. Narrower elements of a row share a
/// word.
void fill_transposed(Code& code, const TileFill& fill, const Buffer& tile, const CpuTarget& target);

/// Does so for each loop that fills such a tile, or whole squares in its corner.
Stmt transpose_in_registers(const Stmt& body, const CpuEnv& env);

}  // namespace tw
