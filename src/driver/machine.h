#pragma once

#include <cstdint>
#include <string>

#include "runtime/argument.h"

namespace tw {

/// What `target=` says: where a kernel runs, and perhaps for which architecture it is compiled.
struct Machine {
  enum Kind : uint8_t { Cuda, Cpu, Simulator } kind;
  std::string arch{};  ///< Empty for whichever suits the hardware.

  /// Reads "cuda", "cpu" or "sim", with an optional " -arch=...". Throws std::invalid_argument.
  static Machine parse(std::string_view text);

  /// This machine with an architecture: for CUDA, that of `device`. Without a device, it is that of
  /// the current GPU, if there is one.
  Machine resolved(Device device) const;

  bool operator==(const Machine&) const = default;
};

std::string to_string(const Machine& machine);

}  // namespace tw
