#pragma once

#include "loops/nest/ranks.h"

namespace tw::loops {

/// Divides a nest's owners among the ranks, in runs of one length, and writes the kernels in which
/// ranks tell each other what they have written.
class Exchanges {
 public:
  Exchanges(const Nest& whole, bool on_gpu);

  /// The nest with only the instances of the rank that runs it.
  Nest own_part() const;

  /// What must follow a kernel of these statements, inside so many loops of the host.
  Stmt after(Span kernel) const;

  /// Gives every rank all of each tensor.
  Stmt at_end() const;

 private:
  Stmt exchange(const std::map<Buffer, Halo>& halos) const;

  const Nest& whole_;
  bool on_gpu_;
  std::map<Buffer, Slab> slabs_;
  Var least_, end_, share_;  ///< Of all owners.
  Var first_, last_;         ///< This rank's are from the one to before the other.
};

}  // namespace tw::loops
