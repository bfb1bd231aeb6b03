#pragma once

#include "lower/gpu/layout/loop_uses.h"
#include "lower/gpu/layout/reductions.h"

namespace tw {

/// Reductions whose threads keep their partial results through all iterations of a serial loop, and
/// combine them once, after it. That is right if nothing else in the loop uses the fragment. Under
/// fast math the loop may also scale a sum, which then scales its parts too.
class DeferredReductions {
 public:
  /// Defers what the Parallel `s`, in the body of `serial`, does to a fragment, if that is right.
  void offer(const For& serial, const Stmt& s, const Use& use, const Reduction& reduction,
             const std::map<const Parallel*, LoopUses>& loops, bool may_scale);

  /// The `body` of a loop, working on the parts of a fragment; nothing if it is not to.
  Stmt redirect(const Parallel* loop, const Stmt& body, const Buffer& fragment) const;

  /// A serial loop, between the beginnings and the ends of its reductions.
  Stmt around(const Stmt& serial, Report& report) const;

 private:
  std::map<std::pair<const Parallel*, Buffer>, Reduction> by_loop_;
  std::multimap<Var, Reduction> by_serial_loop_;
};

}  // namespace tw
