#pragma once

#include "ops/dense_product.h"

/// The program of a product on a CPU.
namespace tilewright::ops {

void multiply_on_cpu(Call& call, const Stored& a, const Stored& b, const Destination& to,
                     const tw::GemmShape& shape);

}  // namespace tilewright::ops
