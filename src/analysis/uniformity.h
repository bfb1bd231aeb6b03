#pragma once

#include <optional>
#include <set>

#include "ir/stmt.h"

namespace tw {

/// What may differ between the threads of a block or role, in the code outside Parallel loops.
class Uniformity {
 public:
  /// `sources` are the variables that tell threads apart.
  Uniformity(const Stmt& body, const std::vector<Var>& sources);

  bool varies(const Expr& e) const;
  bool varies(const Buffer& local) const { return varying_.contains(local.id()); }

  /// Whether each thread has its own part to play in a statement: a branch or loop that threads
  /// go through differently, or a simple statement that does different things in them. All the
  /// other statements mean the same if one thread runs them.
  bool is_per_thread(const Stmt& s) const;

  /// Whether what a tile operation or a Parallel does depends on which threads do its parts.
  bool observes_threads(const Stmt& collective) const;

  /// The outermost statements that are per-thread.
  std::vector<Stmt> per_thread_parts(const Stmt& body) const;

 private:
  void spread(const Stmt& s, bool diverged);
  bool jumps_unevenly(const Stmt& body) const;

  std::set<const void*> varying_;  ///< Variables and local buffers.
};

/// The number of the thread that runs a statement, if that is a branch for one of them.
std::optional<int64_t> only_thread(const Stmt& s, const Var& thread);

/// Whether what some Parallel loop does depends on which thread runs which iteration.
bool tells_threads_apart(const Kernel& kernel);

}  // namespace tw
