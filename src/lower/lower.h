#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ir/function.h"
#include "target/target.h"

namespace tw {

/// All that a user can say about how to compile. Only the first four can change a result.
struct Options {
  bool fast_math = false;      ///< Approximate functions and division; subnormals flush to zero.
  bool exact_float32 = false;  ///< On a GPU, multiply float32 tiles exactly instead of in TF32.
  bool contraction = true;     ///< A product and a sum may be rounded once.
  bool fixed_order = false;    ///< On a CPU, the order of a GEMM's sums follows from its K alone.

  bool automatic_barriers = true;  ///< Without them, the program orders its own uses of memory.
  bool warp_specialization = true;
  bool tma = true;
  bool wgmma = true;
  bool persistence = true;
  bool multicast = true;
  bool overlap = true;       ///< GEMMs run on while the threads do other work.
  bool early_launch = true;  ///< A kernel sets itself up while the one before it ends.
  bool widening = true;      ///< A block gets more threads where that looks faster.

  /// For the compiler of the CUDA source that a kernel calls: its macros and headers.
  std::vector<std::string> foreign_flags;

  bool race_checks = true;     ///< Refuse a Parallel whose iterations provably race.
  bool explains = false;       ///< Gather decisions.
  bool only_inspects = false;  ///< Calls check their arguments, and neither compile nor run.
  bool verify = false;         ///< Check the IR after every pass.

  /// If set, called after every pass with its name and the kernel as it then stands.
  std::function<void(std::string_view pass, const Stmt& kernel)> observer;
};

/// Why a valid program will be slower than it could be.
struct Remark {
  SourceLoc loc;
  std::string text;
};

struct Lowered {
  Function function;  ///< The same parameters, and a Launch in place of each Kernel.
  std::vector<Remark> remarks;
  std::vector<Remark> decisions{};  ///< What was taken or declined, for whoever asks.
  std::vector<Stmt>
      tiles{};  ///< For them too: an Allocate of each tile, with the layout that it was given.
};

/// Why a CPU cannot stand in for a function's threads by loops over them, if it cannot. Such a
/// function runs on the simulator's engine.
std::optional<Remark> need_for_real_threads(const Function& function);

Lowered lower(const Function& function, const GpuTarget& target, const Assumptions& assumptions,
              const Options& options);
Lowered lower(const Function& function, const CpuTarget& target, const Assumptions& assumptions,
              const Options& options);

}  // namespace tw
