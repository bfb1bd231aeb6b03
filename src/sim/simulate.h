#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "ir/stmt.h"
#include "target/target.h"

namespace tw::sim {

/// Host memory that stands for a global buffer: from its first element to the end of its last.
struct Memory {
  std::byte* data;
  int64_t bytes;
};

/// A MakeTensorMap with its expressions evaluated.
struct TensorMap {
  Buffer tensor;
  Memory memory;
  std::vector<int64_t> extents;
  std::vector<int64_t> byte_strides;
  std::vector<int> box;
  int swizzle_bytes;
  std::vector<PixelWalk> walks{};
};

/// A scalar's bits, in the low bytes.
struct Scalar {
  uint64_t bits;
};

using Argument = std::variant<Scalar, Memory, TensorMap>;

struct Config {
  /// Decides how warps interleave, when asynchronous work lands, which lane is elected, and whether
  /// a launch has a counter, as none has in a graph.
  uint64_t seed = 0;
  int resident_blocks = 4;  ///< How many run at once, and so how many a persistent launch gets.
  bool sanitizes = true;    ///< Otherwise it looks for neither races nor undefined values.

  /// To test the checks: the instruction with this number, counting from 0 in the text, is left
  /// out.
  int omitted_instruction = -1;
};

/// An undefined value that mattered. The program may still be right, if its caller ignores it.
struct Warning {
  SourceLoc loc;
  std::string text;
};

class UndefinedTracker;

/// Runs a launch on `grid` blocks (fewer if it is persistent), with one argument per parameter.
/// Throws KernelFault on a race, a deadlock, or an access that is out of bounds or misaligned.
/// Warnings go to `tracker`, which the launches of one call share.
void simulate(const Launch& launch, int64_t grid, const std::vector<Argument>& arguments,
              const GpuTarget& target, const Config& config, UndefinedTracker& tracker);

}  // namespace tw::sim
