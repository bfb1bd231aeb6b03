#pragma once

#include "layout/layout.h"

/// The operations of CuTe, under their names there. Where CuTe returns a layout that lacks the
/// stated property, these return one that has it, or throw std::invalid_argument.
///
/// An operation with a tuple for a tiler works mode by mode, and keeps the modes beyond the tiler.
namespace tw::algebra {

/// The same function on integers, in as few modes as possible. With a profile, that is done to each
/// subtree at a leaf of the profile.
Layout coalesce(const Layout& a);
Layout coalesce(const Layout& a, const IntTree& profile);

/// Drops the modes of stride 0, and coalesces.
Layout filter(const Layout& a);

/// R(c) = A(B(c)), in a shape that only subdivides B's. Past its size, A is `coalesce(a)`.
///
/// It exists if B's steps, cut into the digits of A's shape, add up without a carry. That is more
/// than CuTe accepts; only an accident of A's strides can make any other composition a layout.
Layout composition(const Layout& a, const Tiler& b);

/// The increasing R such that (A, R) takes each offset below `extent`, rounded up, exactly once.
/// A's modes of stride 0 are ignored.
Layout complement(const Layout& a, int64_t extent);

/// A cut into tiles, as (within a tile, which tile). The number of tiles is rounded up. For a
/// tuple, the four forms are ((t0,r0),(t1,r1),x), ((t0,t1),(r0,r1,x)), ((t0,t1),r0,r1,x) and
/// (t0,t1,r0,r1,x).
Layout logical_divide(const Layout& a, const Tiler& tile);
Layout zipped_divide(const Layout& a, const Tiler& tile);
Layout tiled_divide(const Layout& a, const Tiler& tile);
Layout flat_divide(const Layout& a, const Tiler& tile);

/// Copies of A, arranged as B says: (within a copy, which copy), in the same four forms.
Layout logical_product(const Layout& a, const Tiler& b);
Layout zipped_product(const Layout& a, const Tiler& b);
Layout tiled_product(const Layout& a, const Tiler& b);
Layout flat_product(const Layout& a, const Tiler& b);

/// The logical product, paired mode by mode, so that each copy stays together, or so that the
/// copies interleave.
Layout blocked_product(const Layout& a, const Layout& b);
Layout raked_product(const Layout& a, const Layout& b);

/// A(R(i)) = i for all i below R's size, which is 1 if no stride is 1.
Layout right_inverse(const Layout& a);

/// R(A(i)) = i. A must be injective, and its strides must divide one another.
Layout left_inverse(const Layout& a);

}  // namespace tw::algebra
