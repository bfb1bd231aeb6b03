#pragma once

#include <string>

#include "ir/type.h"

/// C for the products of narrow elements that lower/cpu/intrinsics.h lists. Each has a second form,
/// which does on any processor what the manual says of the instruction.
namespace tw {

/// Defines `tw_flush` and `tw_flushing_fma`, which the second forms use.
extern const char* const kFlushingFma;

/// The body of `(sums, word, words)`, for elements of bfloat16 or int8; `V` is the vector of sums.
std::string dot_of_words(DType elements, int lanes);

/// The body of `(sums, x, y)`, for vectors of int8; `V` is that of the sums.
std::string dot_of_lanes(int lanes);

/// Defines `tw_least_exponent`.
extern const char* const kLeastExponent;

/// Defines the intrinsics of AMX.
extern const char* const kTileInstructions;

}  // namespace tw
