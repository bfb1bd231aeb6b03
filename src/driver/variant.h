#pragma once

#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "driver/machine.h"
#include "driver/transcript.h"
#include "lower/lower.h"
#include "runtime/host_program.h"
#include "toolchain/toolchain.h"

namespace tw {

/// A function compiled for one machine under one set of assumptions.
class Variant {
 public:
  /// Lowers the function, whose parameters `layout` places. The machine has an architecture.
  Variant(const Function& function, const FrameLayout& layout, Machine machine,
          const Assumptions& assumptions, const Options& options);

  const Function& lowered() const { return lowered_.function; }
  const HostProgram& program() const { return program_; }

  /// C for a CPU; otherwise CUDA C++ or HIP, also for the simulator's engine, which has no use for
  /// it.
  std::string source() const { return toolchain_->emit(lowered()).text; }

  /// What that source compiles to: a shared object, a cubin or a code object. It is made when first
  /// asked for.
  const std::string& binary();

  /// PTX instead, for an NVIDIA GPU of a later generation.
  std::string ptx();

  /// Makes all that `load` needs, which takes no hardware.
  void build();
  std::unique_ptr<Backend> load(Device device, const sim::Config& simulation);

  /// What became of each line on a GPU, and the decisions if the options asked for them.
  std::vector<Remark> explanation();
  const std::vector<Stmt>& tiles() const { return lowered_.tiles; }

  /// The remarks that have not been taken yet.
  std::vector<Remark> take_remarks() { return std::exchange(lowered_.remarks, {}); }

 private:
  bool is_simulated() const { return machine_.kind == Machine::Simulator || need_for_threads_; }
  Lowered run_passes(const Function& function, const Assumptions& assumptions, Options options);
  Artifact compile(const Toolchain& toolchain);

  Machine machine_;
  std::optional<Remark> need_for_threads_;  ///< If set, a CPU runs it on the simulator's engine.
  std::variant<CpuTarget, GpuTarget> target_;
  Transcript transcript_;
  Lowered lowered_;
  std::unique_ptr<Toolchain> toolchain_;
  std::vector<std::string> flags_;
  HostProgram program_;
  std::string binary_, log_;
};

}  // namespace tw
