#pragma once

#include "analysis/facts.h"
#include "analysis/verify.h"
#include "lower/decision.h"
#include "lower/lower.h"

namespace tw {

/// What the passes over one kernel share.
struct Context {
  const Options& options;
  Kernel kernel;  ///< As the user wrote it.
  SourceLoc loc;
  Facts facts;
  bool communicates = false;
  bool uses_library = false;  ///< As in Launch.
  std::vector<Stmt> host{};   ///< To run before the launch.
  std::vector<Remark> remarks{}, decisions{};
  std::vector<Stmt> tiles{};  ///< As in Lowered.

  template <class... Parts>
  void remark(const SourceLoc& at, const Parts&... parts) {
    remarks.push_back({at, cat(parts...)});
  }

  /// These two record a decision, for `explain`.
  template <class... Parts>
  void take(const SourceLoc& at, std::string_view feature, const Parts&... how) {
    if (options.explains) decisions.push_back({at, cat(feature, ": ", how...)});
  }
  void decline(const SourceLoc& at, std::string_view feature, const Declined& why) {
    take(at, cat("no ", feature), why.reason);
  }

  /// Ends a pass: learns from its result, and shows and verifies it if the options ask.
  Stmt after(std::string_view pass, Stmt result, Indexing indexing = Indexing::ByAxis);
};

/// Turns a finished thread-level body into a Launch, after the host statements that it needs.
Stmt make_launch(Launch launch, Context& context);

/// Replaces each Kernel by what `lower_kernel` makes of it, given a context and a launch's name.
Lowered lower_kernels(const Function& function, const Assumptions& assumptions,
                      const Options& options,
                      const std::function<Stmt(Context&, const std::string&)>& lower_kernel);

}  // namespace tw
