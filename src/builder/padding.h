#pragma once

#include <map>

#include "ir/stmt.h"

namespace tw {

/// Makes reads outside these tensors give these values, where they would give zero.
Stmt pad_tensors(const Stmt& body, const std::map<Buffer, Expr>& paddings);

}  // namespace tw
