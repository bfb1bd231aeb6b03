#pragma once

#include <optional>

#include "tilewright/execution.h"

/// Weights of four or eight bits, as docs/weights.md describes them.
namespace tilewright::ops {

enum class WeightFormat : uint8_t { Int4, Fp4, MxFp4, NvFp4, MxFp8, Fp8, Int8 };

/// A matrix of `depth` columns, or one for each expert. The shape of the scales tells which weights
/// share one.
struct QuantizedWeight {
  Array codes, scales;
  WeightFormat format;
  int64_t depth;
  std::optional<Array> global_scale{};  ///< NVFP4's. It multiplies.
};

/// Fills the arrays of `out`.
void quantize(const Execution& on, const Array& weight, const QuantizedWeight& out);
void dequantize(const Execution& on, const QuantizedWeight& weight, const Array& out);

/// The rows of `x` times the transpose of `weight`.
void quantized_linear(const Execution& on, const Array& x, const QuantizedWeight& weight,
                      const Array& out, const std::optional<Array>& bias = {});

}  // namespace tilewright::ops
