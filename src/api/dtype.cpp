#include "tilewright/dtype.h"

#include <algorithm>

#include "api/bridge.h"

namespace tilewright {
namespace {

using enum tw::DType;

/// In the public order, which is fixed for good.
constexpr std::array kTypes{Bool, I8,   I16,  I32, I64,  U8,  U16, U32,
                            U64,  E4M3, E5M2, F16, BF16, F32, F64};
static_assert(kTypes.size() == static_cast<size_t>(DType::Float64) + 1);

}  // namespace

tw::DType internal(DType dtype) {
  const auto number = static_cast<size_t>(dtype);
  if (number >= kTypes.size()) throw ArgumentError(tw::cat("there is no dtype ", number));
  return kTypes[number];
}

DType published(tw::DType dtype) {
  const auto* found = std::ranges::find(kTypes, dtype);
  tw::ensure(found != kTypes.end(), dtype, " has no public name");
  return static_cast<DType>(found - kTypes.begin());
}

std::string to_string(DType dtype) { return tw::text(internal(dtype)); }

}  // namespace tilewright
