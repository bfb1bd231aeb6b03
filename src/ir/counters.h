#pragma once

#include <optional>

#include "ir/operators.h"
#include "ir/stmt.h"

namespace tw {

/// Persistent blocks that have no counter to take tickets from leave the last of so many parts of
/// the tiles to further blocks, one tile each, which the hardware deals out as room comes free.
inline constexpr int kPartsWithoutCounter = 3;

/// Which of a launch's parameters is the counter of those tickets, if any.
inline std::optional<int> counter_of(const Launch& launch) {
  for (int i = 0; i < std::ssize(launch.parameters); ++i) {
    const auto* buffer = std::get_if<Buffer>(&launch.parameters[i]);
    if (buffer && (*buffer)->is_counter && is_int((*buffer)->shape[0], 1)) return i;
  }
  return std::nullopt;
}

}  // namespace tw
