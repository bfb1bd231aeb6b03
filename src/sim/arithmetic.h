#pragma once

#include "ir/expr.h"
#include "sim/lanes.h"

/// Scalar operators, applied to the lanes of a warp.
namespace tw::sim {

/// Computes the first `lanes` results; a unary operation ignores `b`. Every operation is defined on
/// all bit patterns, so lanes that are switched off may hold anything.
using Operation = void (*)(uint64_t* result, Value a, Value b, int lanes);

Operation operation(UnaryOp op, DType type);
Operation operation(BinaryOp op, DType type);

/// As on the chip, a float that is out of range saturates, at 32 bits or more.
Operation conversion(DType from, DType to);

/// Brings bits whose upper bytes are arbitrary into the form that a Value of `type` has.
Operation reinterpretation(DType type);

/// The bits of a constant that is exact in the float type `type`.
uint64_t float_bits(DType type, double value);

}  // namespace tw::sim
