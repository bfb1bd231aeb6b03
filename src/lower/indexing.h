#pragma once

#include "ir/buffer.h"

/// Layouts applied to expressions.
namespace tw {

/// The coordinates that a thread holds in a slot.
std::vector<Expr> coordinates(const FragmentLayout& layout, const Expr& thread, const Expr& slot);

/// The number whose `digits` select the element at `coordinates`; replica digits are 0.
Expr number_of(const std::vector<Digit>& digits, const std::vector<Expr>& coordinates);

/// Whether a thread holds the first copy of its elements.
Expr is_first_replica(const FragmentLayout& layout, const Expr& thread);

/// The element's distance from the start of its buffer, in elements.
Expr offset_of(const Buffer& buffer, const std::vector<Expr>& indices);

/// The same before any swizzle, which is how the hardware's descriptors count.
Expr unswizzled_offset_of(const Buffer& buffer, const std::vector<Expr>& indices);

}  // namespace tw
