#pragma once

#include "lower/context.h"

namespace tw {

/// Stores the operands of products as the micro-kernels read them, so that the user's copy into a
/// tile is the packing step: b and c in panels one register block wide, a in rows that fall on
/// different cache sets, and narrow floats as float32. A tile that two products want in different
/// forms, or that is used in part, is packed again before the product. Products into narrow
/// integers become plain loops.
Stmt pack_operands(const Stmt& body, const CpuTarget& target, Context& context);

}  // namespace tw
