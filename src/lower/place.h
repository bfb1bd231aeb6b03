#pragma once

#include <algorithm>
#include <map>
#include <set>

#include "ir/stmt.h"

namespace tw {

/// Where each shared buffer of a kernel starts, in bytes.
struct Placement {
  std::map<Buffer, int64_t> offsets;
  int64_t bytes = 0;

  /// That which `apply` has written.
  static Placement of(const Stmt& body);

  /// Puts a buffer after all others, where it shares memory with none.
  void append(const Buffer& buffer);

  /// The size that appending a buffer would lead to.
  int64_t bytes_with(const Buffer& buffer) const;

  bool overlap(const Buffer& a, const Buffer& b) const;

  /// Writes the offsets into the Allocate statements.
  Stmt apply(const Stmt& body) const;
};

/// The first and the last statement of a kernel at which a shared buffer is alive.
struct Lifetime {
  int first = INT32_MAX;
  int last = -1;

  static Lifetime always() { return {0, INT32_MAX}; }
  void include(int time) { *this = {std::min(first, time), std::max(last, time)}; }
  bool meets(const Lifetime& other) const { return first <= other.last && other.first <= last; }
};
using Lifetimes = std::map<Buffer, Lifetime>;

/// A buffer is alive from its first use to its last, throughout any loop that uses it and does not
/// allocate it, and, if it is among `lasting`, always. `hoisted` are taken to be allocated first.
Lifetimes lifetimes_in(const Stmt& body, const std::set<Buffer>& lasting = {},
                       const std::set<Buffer>& hoisted = {});

/// The same for fragments.
Lifetimes lifetimes_of_fragments(const Stmt& body);

/// Lets shared buffers use the same memory if they are never alive together.
Placement place_shared(Lifetimes lifetimes);

}  // namespace tw
