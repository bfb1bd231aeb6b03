#pragma once

#include <map>

#include "analysis/dependence_graph.h"
#include "lower/code.h"
#include "lower/context.h"

namespace tw {

/// What the passes over one GPU kernel share. Threads are numbered from 0 to `threads()` within the
/// current team, which is all the user's threads unless a pass has entered another. Any threads
/// that the compiler adds come after those.
struct GpuContext : Context {
  const GpuTarget& target;

  ThreadRange team{0, kernel.threads};
  Var warp{"warp"};  ///< Known to the assembler to be the same in all lanes.
  Var lane{"lane"};
  Var leader{"leader", DType::Bool};  ///< True in one lane of each warp.
  Expr thread{};                      ///< The thread's number, in terms of the above if that helps.
  int entry_registers = 0;  ///< What each thread starts with, once the launch's shape is known.

  /// The blocks of a cluster that split-K gives each tile to, and this one's number among them.
  int splits = 1;
  Var split{"split"};

  int threads() const { return team.count; }
  int whole_warps() const { return threads() / target.warp_size; }
  bool has_partial_warp() const { return threads() % target.warp_size != 0; }
  bool has_whole_warpgroups() const;
  double most_tiles() const;  ///< That the grid can have.
  bool can_use_tma() const { return target.has_tma && options.tma && !has_partial_warp(); }

  /// The local array in which each thread keeps its part of a fragment.
  const Buffer& registers(const Buffer& fragment);

  /// That of a block, in which a fragment and the registers that hold it are one buffer.
  DependenceGraph graph_of(const Stmt& body) const;

  std::map<Buffer, Buffer> register_arrays{};
  std::map<ThreadRange, Var> team_warps{};  ///< What `warp` is in each team that has been entered.
};

/// Makes a team the current one for as long as it lives.
class InTeam {
 public:
  InTeam(GpuContext& context, ThreadRange team);
  ~InTeam();
  InTeam(const InTeam&) = delete;
  InTeam& operator=(const InTeam&) = delete;

 private:
  GpuContext& context_;
  ThreadRange team_;
  Var warp_;
  Expr thread_;
};

/// Like `rewrite_stmts`, with each statement's team the current one while `f` has it.
Stmt rewrite_in_teams(const Stmt& body, GpuContext& context,
                      const std::function<Stmt(const Stmt&)>& f);

}  // namespace tw
