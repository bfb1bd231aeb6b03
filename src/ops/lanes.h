#pragma once

#include "ops/parameters.h"

/// For programs that say what each thread does: what tilewright/threads.h lacks.
namespace tilewright::ops {

/// A loop whose adjacent accesses become vectors.
void vectorized(Builder& b, int count, const Body& body);

/// So many blocks of the current kernel must fit in an SM's registers.
void share_sm(Builder& b, int blocks);

/// The two halves of a cluster's barrier that tells only that its blocks have started.
void announce_start(Builder& b);
void await_starts(Builder& b);

/// Stores to a shared word of the cluster's block of that rank.
void store_in_block(Builder& b, const Element& word, const Value& value, const Value& rank);

/// A warp's mma.sync of 16-bit floats, on the registers that start at those elements: 16 x 8 sums,
/// 16 terms deep.
void multiply_in_warp(Builder& b, DType dtype, const Element& sums, const Element& left,
                      const Element& right);

}  // namespace tilewright::ops
