#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/function.h"
#include "target/target.h"

namespace tw {

/// All that a user can say about how to compile. Only the first two can change a result.
struct Options {
  bool fast_math = false;      ///< Approximate functions and division; subnormals flush to zero.
  bool exact_float32 = false;  ///< On a GPU, multiply float32 tiles exactly instead of in TF32.

  bool warp_specialization = true;
  bool tma = true;
  bool wgmma = true;
  bool persistence = true;
  bool multicast = true;

  bool verify = false;  ///< Check the IR after every pass.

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
};

Lowered lower(const Function& function, const GpuTarget& target, const Assumptions& assumptions,
              const Options& options);
Lowered lower(const Function& function, const CpuTarget& target, const Assumptions& assumptions,
              const Options& options);

}  // namespace tw
