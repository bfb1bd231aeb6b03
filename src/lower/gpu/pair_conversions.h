#pragma once

#include "analysis/facts.h"

namespace tw {

/// Where an unrolled loop narrows floats into consecutive registers, narrows two at a time, as the
/// hardware does. The assembler would pair most of them itself, but takes long over it.
Stmt pair_conversions(const Stmt& body, Facts& facts);

}  // namespace tw
