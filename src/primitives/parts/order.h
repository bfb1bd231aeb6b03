#pragma once

#include "primitives/parts/tuple.h"

/// The one order in which numbers are sorted: -0 equals +0, and NaNs equal each other and follow
/// everything else.
namespace tw::primitives {

/// An order on the first `keys` parts of tuples, or its reverse. Without `less` it is that one, and
/// the first part that differs decides.
Less order_by(size_t keys, const Less& less, bool descending);

/// An unsigned integer of 32 or 64 bits, whose low `key_bits` bits compare as `value` does.
Expr sort_key(const Expr& value, bool descending);
int key_bits(DType type);

/// A value all of whose key's bits are set, and which nothing therefore follows.
Expr last_in_order(DType type, bool descending);

/// Of two pairs of a value and an unsigned index, the one with the least or the greatest value. NaN
/// beats all numbers, and of equal values the lower index wins.
Combiner extreme_pair(bool greatest);

}  // namespace tw::primitives
