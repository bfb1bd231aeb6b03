#pragma once

#include "lower/code.h"

/// The metadata of a sparse GEMM.
///
/// A row's integers are one string of bits, the lowest first. Each four bits stand for four terms,
/// and hold the places of the two that A keeps, the earlier in the lower half. For 32-bit operands
/// they stand for two terms, and the halves of the one that is kept count as those two.
namespace tw {

/// The `number`th run of `count` bits in a row, as a uint32.
Expr metadata_bits(const Gemm& gemm, const Expr& row, const Expr& number, int count);

/// The same product, of a shared tile that this fills with all of A.
Gemm with_zeros(Code& code, Gemm gemm);

/// Does that to all of a kernel's sparse GEMMs.
Stmt fill_in_zeros(const Stmt& body, Facts& facts);

}  // namespace tw
