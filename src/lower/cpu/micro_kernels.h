#pragma once

#include "lower/context.h"

namespace tw {

/// The block of a product's result that stays in vector registers while K goes by.
struct RegisterBlock {
  int rows, vectors, lanes;

  int64_t columns() const { return int64_t{vectors} * lanes; }
  static RegisterBlock of(const CpuTarget& target, DType dtype);
};

/// Replaces each product by loops over register blocks. Its operands must be as `pack_operands`
/// leaves them. A panel of b stays in the first-level cache while the rows of a stream past it.
Stmt expand_micro_kernels(const Stmt& body, const CpuTarget& target, Context& context);

}  // namespace tw
