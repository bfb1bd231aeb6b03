#pragma once

#include <string_view>

#include "lower/code.h"

namespace tw {

/// What a CPU does that no expression says. Each is the function of a Call, with these arguments.
namespace intrinsic {

/// (address): starts to bring a line into the second-level cache. Any address will do.
inline constexpr std::string_view kPrefetch = "prefetch";

/// (size, address to, pitch, address from, pitch): transposes a square of 32-bit elements, whose
/// size is a vector's lanes.
inline constexpr std::string_view kTranspose = "transpose";

/// (vector, int32 BinaryOp): its result is the lanes combined by Add, or by Min or Max if none is
/// NaN.
inline constexpr std::string_view kAcrossLanes = "across_lanes";

/// (address of float32 sums, address of two bfloat16, vector of such pairs as uint32): adds to each
/// sum the dot product of the one pair with that of its lane. Subnormals count as zero.
inline constexpr std::string_view kDotPairs = "dot_pairs";

}  // namespace intrinsic

inline void call(Code& code, std::string_view intrinsic, std::vector<Expr> arguments) {
  code.add(Call{std::string(intrinsic), std::move(arguments)});
}

inline Expr across_lanes(Code& code, BinaryOp op, const Expr& vector) {
  const Buffer total = code.local("total", vector.dtype());
  code.add(Call{std::string(intrinsic::kAcrossLanes), {vector, i32(static_cast<int>(op))}, total});
  return value_of(total);
}

}  // namespace tw
