#pragma once

#include <string>

#include "ir/expr.h"

/// C for what moves or joins the lanes of vectors. Each text is the body of a function, and names
/// its vector type `V`.
namespace tw {

/// Defines `tw_shuffle(mask type, a, b, lanes...)`.
extern const char* const kShuffleMacro;

/// Of `(i32 size, void* to, i32 to_pitch, const void* from, i32 from_pitch)`.
std::string transposition(int lanes);

/// Of `(V x, i32 op)`. `mask` names the vector of integers of the same size.
std::string lanes_combined(BinaryOp op, int lanes, const std::string& mask);

/// Of `(x)`, a vector of 16-bit floats; `V` is the result. `scalar` names the function for a lane.
std::string vector_widening(Type from, const std::string& scalar);

}  // namespace tw
