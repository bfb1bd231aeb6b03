#pragma once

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

/// Lets shared buffers use the same memory if they are never alive together. A buffer is alive
/// from its first use to its last, throughout any loop that uses it and does not allocate it, and,
/// if it is among `lasting`, always.
Placement place_shared(const Stmt& body, const std::set<Buffer>& lasting);

}  // namespace tw
