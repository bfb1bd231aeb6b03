#pragma once

#include <optional>

#include "tilewright/execution.h"

/// Weights of four or eight bits, as docs/weights.md describes them.
namespace tilewright::ops {

enum class WeightFormat : uint8_t { Int4, Fp4 };

/// A matrix of `depth` columns in four bits. The number of scales tells the size of their groups.
struct QuantizedWeight {
  Array codes, scales;
  WeightFormat format;
  int64_t depth;
};

void quantize(const Execution& on, const Array& weight, const QuantizedWeight& out);
void quantized_linear(const Execution& on, const Array& x, const QuantizedWeight& weight,
                      const Array& out, const std::optional<Array>& bias = {});
void dequantize(const Execution& on, const QuantizedWeight& weight, const Array& out);

}  // namespace tilewright::ops
