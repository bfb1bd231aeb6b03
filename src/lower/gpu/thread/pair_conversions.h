#pragma once

#include "analysis/facts.h"

namespace tw {

/// Where an unrolled loop narrows floats into consecutive registers, narrows two at a time, as the
/// hardware does. The assembler would pair most of them itself, but takes long over it.
/// Sums and products of 16-bit floats that are the two halves of a word are done in pairs too.
Stmt pair_conversions(const Stmt& body, Facts& facts);

}  // namespace tw
