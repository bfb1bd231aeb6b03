#pragma once

#include <vector>

#include "check/verdict.h"
#include "ir/function.h"

namespace tw {

/// What can be told of a function without running it, on any target.
struct Findings {
  Verdict iterations_apart;          ///< No two iterations of a Parallel race.
  Verdict blocks_apart;              ///< No two blocks do.
  Verdict in_bounds;                 ///< No index leaves its tile.
  Verdict barriers_open;             ///< All threads come to every barrier.
  Verdict initialized;               ///< Nothing is read before it is written.
  std::vector<Verdict> blank_reads;  ///< Every refutation of that.
};

enum class Effort : uint8_t {
  Usual,  ///< Little beside compiling. It leaves barriers out, and proves nothing of blocks.
  Thorough,
};

/// `outputs` are the parameters that start with no value.
Findings examine(const Function& function, const std::vector<int>& outputs, Effort effort);

}  // namespace tw
