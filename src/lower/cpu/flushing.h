#pragma once

#include "lower/code.h"

/// Dot products of bfloat16 flush subnormal operands and sums to zero. These tell whether two tiles
/// can have any.
namespace tw {

/// As `intrinsic::kLeastExponent`, for a matrix of bfloat16 in rows, and for a tile of their pairs.
Expr least_exponent_in_rows(Code& code, const Region& matrix);
Expr least_exponent_in_panels(Code& code, const Buffer& pairs);

/// Whether no sum of products of such elements is subnormal, and no element is.
Expr nothing_is_flushed(const Expr& least_of_a, const Expr& least_of_b);

}  // namespace tw
