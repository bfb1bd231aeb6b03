#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "runtime/argument.h"

namespace tw {

class Backend;
class HostProgram;

/// What `target=` says: where a kernel runs, and perhaps for which architecture it is compiled.
struct Machine {
  enum Kind : uint8_t { Cuda, Cpu, Simulator, Hip } kind;
  std::string arch{};  ///< Empty for whichever suits the hardware.

  /// Reads "cuda", "hip", "cpu" or "sim", with an optional " -arch=...". Throws
  /// std::invalid_argument.
  static Machine parse(std::string_view text);

  /// The target that the settings name, if any. Throws std::invalid_argument, naming the variable,
  /// if that or their architecture is unknown.
  static std::optional<Machine> from_settings();

  /// The resolved machine that a target names, or else the settings, or else that which has the
  /// device. It is quick, and lasts for good.
  static const Machine& chosen(std::string_view target, std::optional<Device> device);

  /// This machine with an architecture: its own, or else that of the settings if it is of the right
  /// kind, or else the hardware's. For CUDA that is `device`, or the current GPU if there is one.
  Machine resolved(Device device) const;

  /// Throws std::runtime_error, with the reason, unless code for this resolved machine can run.
  void check_runs_on(Device device) const;

  /// Whether that GPU is of a later generation, whose driver must compile the code again.
  bool needs_ptx(Device device) const;

  /// Loads a program's machine code on this hardware. The program must outlive the result.
  std::unique_ptr<Backend> load(const HostProgram& program, const std::string& image,
                                Device device) const;

  bool operator==(const Machine&) const = default;
};

std::string to_string(const Machine& machine);

}  // namespace tw
