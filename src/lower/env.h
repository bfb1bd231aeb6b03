#pragma once

#include <memory>

#include "analysis/facts.h"
#include "ir/traverse.h"
#include "lower/code.h"
#include "lower/report.h"

namespace tw {

/// What a pass may consult. It is made anew from each pass's input, so nothing reaches a later pass
/// but through the kernel.
class Env {
 public:
  /// `outer` are the facts of the kernel's function.
  Env(const Kernel& kernel, const SourceLoc& loc, const Facts& outer, const Options& options,
      bool is_mapped);
  /// The same for what some passes have made of the kernel. Its facts are still to be learnt.
  Env(const Env& first, const Kernel& lowered, const Options& options);

 private:
  const Facts& outer_;
  std::shared_ptr<Facts> own_ = std::make_shared<Facts>(outer_.branch());

 public:
  const Options& options;
  const Kernel& kernel;
  SourceLoc loc;
  Facts& facts = *own_;  ///< Of the kernel, and of what the pass has defined so far.
  bool communicates;
  bool uses_library;  ///< As in Launch.
};

struct CpuEnv : Env {
  const CpuTarget& target;
};

}  // namespace tw
