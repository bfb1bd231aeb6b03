#pragma once

#include "loops/nest/nest.h"

/// Nests whose statements have owners. Each rank has all tensors whole, and keeps one slab of each
/// that is written up to date; others get what they need of it.

namespace tw::loops {

/// The owner `v` writes only the indices from `scale * v + offset` to before those of `v + 1`.
struct Slab {
  int axis;
  int64_t scale, offset;

  bool operator==(const Slab&) const = default;
};

/// Who may read what a statement has written: those whose owner is greater by this much.
struct Halo {
  int64_t least = 0, most = 0;
  bool is_everything = false;

  bool is_empty() const { return least == 0 && most == 0 && !is_everything; }
  void add(const Halo& other);
};

bool is_over_ranks(const Nest& nest);

/// These two throw std::invalid_argument if ranks could not be kept in agreement.
std::map<Buffer, Slab> slabs_of(const Nest& nest);
void check_ranks(const Nest& nest);

/// By the flow dependences from a statement to those of a span, in one iteration of its loops.
Halo halo_of(const Nest& nest, size_t writer, Span readers);

}  // namespace tw::loops
