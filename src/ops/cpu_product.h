#pragma once

#include "cost/cpu_gemm.h"
#include "ops/dense_product.h"

/// The program of a product on a CPU.
namespace tilewright::ops {

struct CpuPlan : tw::CpuGemmPlan {
  auto arguments() const { return Call::arguments(height, width, depth); }
};

CpuPlan plan_on_cpu(const Call& call, const tw::CpuGemm& gemm);

/// The whole kernel, with sums of that type. The plan's sizes become the next parameters, so any
/// number of rows is shared evenly.
void write_for_cpu(Builder& b, const Product& product, const tw::CpuTiles& tiles, DType sums_dtype);

void multiply_on_cpu(Call& call, const Stored& a, const Stored& b, const Destination& to,
                     const tw::GemmShape& shape);

}  // namespace tilewright::ops
