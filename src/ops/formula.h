#pragma once

#include <span>
#include <string_view>

#include "ir/buffer.h"
#include "runtime/argument.h"

/// Functions of a user's that fill a program's hooks, as expressions of their parameters and of the
/// tensors that they capture.
namespace tilewright::ops {

/// What stands in a formula for each captured tensor, whatever its extents. It has at least one
/// axis.
std::vector<tw::Buffer> captured_buffers(std::span<const tw::Tensor> tensors);

/// An element of one. Floats are read as float32, and narrow integers as int32.
tw::Expr read_captured(const tw::Buffer& captured, const std::vector<tw::Expr>& indices);

/// Reads the straight-line program that a front end has traced, and gives its last value. Values
/// are numbered, the parameters first. Each line makes one, by torch's rules of promotion:
///
///     int32 7             a constant; also bool, int64, and float32 by the bits of a double
///     load 0 4 5          an element of captured tensor 0
///     cast float32 6
///     select 7 0 8
///     tanh 9              a UnaryOp or a BinaryOp, by its name in the IR; "/" floors integers
tw::Expr parse_formula(std::string_view text, std::span<const tw::Var> parameters,
                       std::span<const tw::Buffer> captured);

/// Refuses a formula that is too large to compile, once what it shares is written out.
void require_small(std::string_view name, const tw::Expr& formula);

}  // namespace tilewright::ops
