#pragma once

#include <functional>

#include "analysis/effects.h"
#include "lower/env.h"

namespace tw {

/// What a pass may consult on a GPU. It is seen from one role: at first all the user's threads,
/// after which come any that the compiler adds.
struct GpuEnv : Env {
  GpuEnv(const Env& env, const GpuTarget& target);

  const GpuTarget& target;
  ThreadRange role{0, kernel.threads};
  Expr warp = kernel.warp, thread;  ///< These count within the role.
  Var lane = kernel.lane, leader = kernel.leader;

  GpuEnv within(ThreadRange other) const;

  int threads() const { return role.count; }
  int whole_warps() const { return threads() / target.warp_size; }
  bool has_partial_warp() const { return threads() % target.warp_size != 0; }
  bool has_whole_warpgroups() const;
  /// Whether the role is one warp of several, which has few registers.
  bool is_helper() const { return threads() == target.warp_size && kernel.threads > threads(); }
  double most_tiles() const;  ///< That the grid can have.
  bool can_use_tma() const { return target.has_tma && options.tma && !has_partial_warp(); }
  /// The variables that tell threads apart.
  std::vector<Var> thread_names() const { return {kernel.thread, kernel.warp, lane, leader}; }
};

/// Like `rewrite_stmts`, but `f` sees each statement from its role, and an Async as a whole.
Stmt rewrite_in_roles(const Stmt& body, const GpuEnv& env,
                      const std::function<Stmt(const Stmt&, const GpuEnv&)>& f);

}  // namespace tw
