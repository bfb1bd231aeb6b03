#pragma once

#include "ops/call.h"
#include "tilewright/weights.h"

/// The operations of tilewright/weights.h, as every front end calls them.
namespace tilewright::ops {

struct FourBitWeight {
  Tensor codes, scales;
  WeightFormat format;
  int64_t depth;
};

/// Its results are the codes and the scales.
void quantize(Caller& caller, const Tensor& weight, WeightFormat format, int64_t group);
/// How many weights of a row share a scale. It refuses parts that do not belong together.
int group_of(const FourBitWeight& weight);
void quantized_linear(Caller& caller, const Tensor& x, const FourBitWeight& weight,
                      const std::optional<Tensor>& bias);
void dequantize(Caller& caller, const FourBitWeight& weight);

}  // namespace tilewright::ops
