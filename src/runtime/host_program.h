#pragma once

#include <vector>

#include "runtime/backend.h"
#include "runtime/core/program.h"
#include "runtime/formula.h"

namespace tw {

/// The host level of a lowered function. It makes and owns the tables of core/program.h.
class HostProgram {
 public:
  struct Tables {
    Pool pool;
    std::vector<tw_step> steps;
    std::vector<tw_kernel> kernels;
    std::vector<tw_map> maps;
  };

  /// `layout` places the parameters and dynamic sizes.
  HostProgram(Stmt body, FrameLayout layout);

  const Tables& tables() const { return tables_; }
  const tw_program& plan() const { return plan_; }

  /// One for each kernel.
  const std::vector<LaunchSite>& sites() const { return sites_; }

  /// `parameters` is a frame with that layout. Scratch buffers are cut from `arena` if that is
  /// given, and else come from the back end.
  void run(Frame parameters, Backend& backend, Stream stream, std::byte* arena = nullptr) const;

  /// How large an arena that call needs, wherever it starts.
  int64_t arena_bytes(Frame parameters) const;

  /// The error of the statement that fails with that message, laid at its line.
  KernelFault fault(const std::string& message, std::string_view addition = "") const;

 private:
  class Planner;

  Stmt body_;
  Tables tables_;
  std::vector<LaunchSite> sites_;
  tw_program plan_{};
};

}  // namespace tw
