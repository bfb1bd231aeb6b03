#include "lower/gpu/thread/communication.h"

#include "analysis/effects.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "ir/world.h"

namespace tw {

Stmt hoist_observations(const Stmt& body, const GpuEnv& env) {
  if (!env.communicates) return body;
  const Taint by_data(body, [](const Expr& e) { return e.as<Load>() != nullptr; });
  return rewrite_stmts(body, [&](const Stmt& s) {
    const auto* loop = s.as<For>();
    const bool is_unpredictable =
        s.as<While>() || (s.as<If>() && by_data.reaches(s.as<If>()->condition)) ||
        (loop && (by_data.reaches(loop->extent) || jumps_out(loop->body)));
    if (!is_unpredictable || !contains(s, Opcode::Observe)) return s;
    const auto drop = [](const Stmt& part) {
      return is_instruction(part, Opcode::Observe) ? Stmt() : part;
    };
    return block({rewrite_stmts(s, drop), {s.loc(), Instruction{Opcode::Observe}}});
  });
}

Stmt expand_communication(const Stmt& body, const GpuEnv& env) {
  if (!env.communicates) return body;
  const Expr is_first_warp = lt(env.kernel.thread, env.target.warp_size);
  return rewrite_stmts(without_marks(body), [&](const Stmt& s) {
    if (const auto* op = s.as<Print>(); op && op->fails && !op->goes_on)
      return Stmt(s.loc(), Print{op->texts, {world().link}, true});
    const bool moves = is_instruction(s, Opcode::RemotePut) || is_instruction(s, Opcode::RemoteGet);
    return moves ? Stmt(s.loc(), If{is_first_warp, s}) : s;
  });
}

}  // namespace tw
