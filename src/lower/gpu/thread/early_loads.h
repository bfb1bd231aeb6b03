#pragma once

#include "analysis/facts.h"

namespace tw {

/// The assembler moves no load out of a branch, so in an unrolled loop each guarded load would be
/// waited for before the next is made. This gives such loads a loop of their own, in front.
Stmt load_early(const Stmt& body, Facts& facts);

}  // namespace tw
