#pragma once

#include "sim/machine.h"

namespace tw::sim {

/// A byte of shared or global memory, and the buffer through which it was reached.
struct Place {
  std::byte* data = nullptr;
  const Array* array = nullptr;  ///< Null for a shared address that cannot be traced to a tile.
  ThreadBlock* owner = nullptr;  ///< Null in global memory.
  int64_t offset = 0;            ///< In the owner's shared memory, or else in the array.

  Place operator+(int64_t bytes) const { return {data + bytes, array, owner, offset + bytes}; }

  bool is_symmetric() const { return owner == nullptr && array->is_symmetric; }

  /// Null where every byte counts as defined.
  MemoryMarks* marks() const {
    if (owner != nullptr) return owner->marks ? &*owner->marks : nullptr;
    return array->fresh != nullptr ? &array->fresh->marks : nullptr;
  }
  MemoryMarks::Tag tag() const { return array != nullptr ? array->tag : MemoryMarks::kAnyTile; }
};

}  // namespace tw::sim
