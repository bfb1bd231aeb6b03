#pragma once

#include <mutex>
#include <unordered_map>

#include "primitives/calls/arguments.h"
#include "primitives/device/tuning.h"

namespace tw::primitives {

/// The programs that this process has written for one machine. Threads may share it.
class Library {
 public:
  /// The one that the target, or else the settings, or else the device calls for.
  static Library& of(const Caller& caller);

  /// For tests and sweeps: see Tuning::override_with. No call may be running.
  static void retune(const std::map<std::string, int64_t>& values);

  /// For tests: how the simulator runs all kernels from now on. No call may be running.
  static void configure_simulator(const sim::Config& config);

  explicit Library(Machine machine);

  /// The kernel that `key` describes in full. `make` runs only if there is none yet.
  CompiledKernel& kernel(const std::string& key,
                         const std::function<std::unique_ptr<CompiledKernel>()>& make);

  const Machine machine;
  const Tuning tuning;

 private:
  std::unordered_map<std::string, std::unique_ptr<CompiledKernel>> kernels_;
};

}  // namespace tw::primitives
