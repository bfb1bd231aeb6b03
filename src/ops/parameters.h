#pragma once

#include "api/bridge.h"
#include "tilewright/builder.h"

namespace tilewright::ops {

using Values = std::vector<Value>;

inline Values joined(Values front, const Values& back) {
  for (const Value& value : back) front.push_back(value);
  return front;
}

/// The next parameter: a tensor whose last axis is dense, and whose other strides each call gives,
/// as multiples of `unit`.
inline Buffer strided(Builder& b, const std::string& name, DType dtype, const Values& shape,
                      int unit = 1) {
  Values strides;
  while (strides.size() + 1 < shape.size()) strides.push_back(b.size("stride") * unit);
  strides.emplace_back(1);
  return b.tensor(name, dtype, shape, strides);
}

}  // namespace tilewright::ops
