#pragma once

#include "ir/stmt.h"

/// The driver's numbers for what a tensor map says.
namespace tw::cuda {

/// The copy engine only moves bits, so a type that it lacks goes as an unsigned one of its width.
inline int map_type(const MakeTensorMap& op) {
  switch (const DType type = op.tensor->dtype) {
    case DType::I32: return 3;
    case DType::I64: return 5;
    case DType::F16: return 6;
    case DType::F32: return 7;
    case DType::F64: return 8;
    case DType::BF16: return 9;
    default: return bytes(type) == 8 ? 4 : bytes(type) / 2;
  }
}

inline int map_swizzle(const MakeTensorMap& op) {
  return op.swizzle_bytes == 128 ? 3 : op.swizzle_bytes / 32;
}

}  // namespace tw::cuda
