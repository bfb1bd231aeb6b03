#pragma once

#include <vector>

#include "runtime/backend.h"
#include "runtime/formula.h"

namespace tw {

/// The host level of a lowered function, ready to run on any back end.
class HostProgram {
 public:
  /// `layout` places the parameters and dynamic sizes.
  HostProgram(Stmt body, FrameLayout layout);

  const std::vector<LaunchSite>& sites() const { return sites_; }

  /// `parameters` is a frame with that layout. Scratch buffers are cut from `arena` if that is
  /// given, and else come from the back end.
  void run(Frame parameters, Backend& backend, Stream stream, std::byte* arena = nullptr) const;

  /// How large an arena that call needs, wherever it starts.
  int64_t arena_bytes(Frame parameters) const;

 private:
  /// A statement, with its expressions made into formulas.
  struct Step {
    Stmt stmt;
    int word = 0;  ///< Of what it defines; for a launch, the index of its site.
    std::vector<Formula> values{};
    std::vector<int>
        operands{};  ///< The words of a launch's parameters, or of the tensor under a map or view.
    std::vector<Step> body{}, otherwise{};
  };
  class Run;

  std::vector<Step> translate(const Stmt& body);
  Step translate_one(const Stmt& s);

  Stmt body_;
  FrameLayout layout_;
  std::map<Var, const MakeTensorMap*> maps_;
  std::vector<LaunchSite> sites_;
  std::vector<Step> steps_;
};

}  // namespace tw
