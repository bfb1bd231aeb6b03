#pragma once

#include "analysis/facts.h"
#include "target/target.h"

namespace tw {

/// Where an unrolled loop goes through consecutive registers of narrow floats, does two iterations
/// at a time, as the hardware does: conversions, the greatest or least of a run, and sums and
/// products of 16-bit floats that are the two halves of a word. The assembler would pair some
/// conversions itself, but takes long over it.
Stmt pair_conversions(const Stmt& body, const GpuTarget& target, Facts& facts);

}  // namespace tw
