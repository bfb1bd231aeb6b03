#pragma once

#include "analysis/facts.h"

namespace tw {

/// Later passes, and the compilers after them, take signed arithmetic not to overflow. The language
/// promises more, and this makes up the difference:
///
/// - What is computed from indices and sizes is exact, as in Python. Where a product may outgrow
///   int32 and its high bits would count, it is computed in int64.
/// - What is computed from data wraps, as in NumPy, and so is computed unsigned. On its way to a
///   subscript, or to a comparison with an index, data must fit its type, unless a quotient or a
///   long axis takes it.
///
/// The host level is left alone, since it refuses a call whose sizes overflow.
Stmt rule_out_overflow(const Function& function, const Assumptions& assumptions);

/// A condition on a call's sizes under which subscripts and dividends with products of them stay
/// within int32. Only a variant that may not assume it computes those in int64.
Expr subscripts_fit(const Function& function);

}  // namespace tw
