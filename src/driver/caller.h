#pragma once

#include "driver/compiled_kernel.h"

namespace tw {

/// The front end's side of one call of a ready-made program.
class Caller {
 public:
  virtual ~Caller() = default;

  virtual Stream stream(Device device) = 0;
  virtual Options options() { return {}; }

  /// The slow steps, around which a front end may let go of its locks.
  virtual const CompiledKernel::Executable* prepare(CompiledKernel& kernel,
                                                    const CompiledKernel::Placement& placement) = 0;
  virtual void await(const std::function<std::vector<sim::Warning>()>& run) = 0;

  std::string target;  ///< As Machine::parse reads it. It may be empty.
};

}  // namespace tw
