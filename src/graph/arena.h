#pragma once

#include <cstdint>
#include <vector>

namespace tilewright::graph {

/// Bytes that are needed from one step to another, both included.
struct Lifetime {
  int first, last;
  int64_t bytes;
};

/// Places in one block of memory, such that two which are needed at once lie apart.
struct Arena {
  static constexpr int64_t kAlignment = 256;

  explicit Arena(const std::vector<Lifetime>& lifetimes);

  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

}  // namespace tilewright::graph
