#include "lower/gpu/waves.h"

#include <algorithm>
#include <utility>

#include "analysis/handshakes.h"
#include "analysis/roles.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "ir/world.h"

namespace tw {
namespace {

constexpr int kHalf = 32;

bool cuts_a_wave(const Stmt& s, const GpuEnv& env) {
  if (!s.as<WarpRole>()) return false;
  const ThreadRange threads = s.as<WarpRole>()->threads;
  const int lanes = env.target.warp_size;
  return threads.count > 1 && (threads.first % lanes != 0 ||
                               (threads.end() % lanes != 0 && threads.end() != env.threads()));
}

/// Whether threads share no work in this, and read nothing that another's plain store may leave.
bool needs_no_role(const Stmt& body) {
  const Effects effects = effects_of(body);
  const auto is_joint = [&](const Stmt& s) {
    const auto* store = s.as<Store>();
    const auto* update = s.as<Update>();
    const Buffer written = store ? store->buffer : update ? update->buffer : Buffer();
    const bool is_exchanged = written && effects.reads.contains(written) &&
                              (written.in(Scope::Shared) || (store && written.in(Scope::Global)));
    return is_exchanged || is_collective(s) || is_plain_barrier(s) || s.as<WarpRole>();
  };
  const auto is_fragment = [](const Buffer& buffer) { return buffer.in(Scope::Fragment); };
  return !any_stmt(body, is_joint) && std::ranges::none_of(effects.touched(), is_fragment);
}

std::string obstacle(const Stmt& s, const GpuEnv& env) {
  if (cuts_a_wave(s, env))
    return cat("give tile operations to part of a wave of ", env.target.warp_size, " threads");
  if (const auto* op = s.as<Instruction>()) {
    if (op->opcode == Opcode::BarrierArrive ||
        (op->opcode == Opcode::BarrierSync && !is_plain_barrier(s)))
      return "use numbered barriers, or one barrier in several arms of a branch";
    if (op->opcode == Opcode::GridSync) return "use T.sync_grid";
  }
  const auto is_directed = [](const Expr& e) {
    const auto* op = e.as<Rounded>();
    return op && op->rounding != Rounding::Nearest && op->rounding != Rounding::Roughly;
  };
  bool directs = false;
  for_each_expr(s.as<Block>() ? Stmt() : s, [&](const Expr& e) { directs |= is_directed(e); });
  if (directs) return "round otherwise than to nearest";
  if (const auto* op = s.as<Print>(); op && !op->fails) return "print";
  return is_communication(s) ? "communicate" : "";
}

bool takes_a_lock(const Stmt& s) {
  const auto* op = s.as<Update>();
  return op && op->previous &&
         (op->kind == UpdateKind::Replace ||
          (op->kind == UpdateKind::Swap && as_int(op->expected)));
}

/// A wave's threads move in step, so one that waits for another of them does so for ever.
void refuse_waits_within_waves(const Stmt& body, const GpuEnv& env) {
  const Taint by_thread(body, env.kernel.thread);
  const auto picks_one = [&](const Expr& e) {
    return e.as<Binary>() && e.as<Binary>()->op == BinaryOp::Eq && by_thread.reaches(e);
  };
  const auto refuse = [&](const Stmt& s) {
    throw CompileError(s.loc(), "a kernel for ", env.target.arch,
                       " cannot have the threads of a block wait for each other in a loop");
  };
  if (const Stmt waiter = first_handshake(env.kernel)) refuse(waiter);
  const Stmt of_many = rewrite_stmts(body, [&](const Stmt& s) {
    if (const auto* op = s.as<If>(); op && any_expr(op->condition, picks_one)) return op->else_body;
    return s.as<WarpRole>() && s.as<WarpRole>()->threads.count == 1 ? Stmt() : s;
  });
  for_each_stmt(of_many, [&](const Stmt& s) {
    if (s.as<While>() && env.threads() > 1 && any_stmt(s, takes_a_lock)) refuse(s);
  });
}

}  // namespace

Stmt fit_to_waves(const Stmt& body, const GpuEnv& env) {
  if (!env.target.is_amd) return body;
  refuse_waits_within_waves(body, env);
  const Expr first = env.kernel.thread % env.target.warp_size / kHalf * kHalf;
  return rewrite_stmts(body, [&](const Stmt& s) -> Stmt {
    if (const auto* role = s.as<WarpRole>(); cuts_a_wave(s, env) && needs_no_role(role->body)) {
      const Var& thread = env.kernel.thread;
      return {s.loc(), If{both(ge(thread, role->threads.first), lt(thread, role->threads.end())),
                          role->body}};
    }
    if (const std::string what = obstacle(s, env); !what.empty())
      throw CompileError(s.loc(), "a kernel for ", env.target.arch, " cannot ", what);
    if (!s.as<Instruction>()) return s;
    Instruction op = *s.as<Instruction>();
    if (!has_lane_mask(op)) {
      if (op.opcode != Opcode::Shuffle && op.opcode != Opcode::WarpSync) return s;
      op.modifiers.count = 1;
      op.operands.push_back(constant(DType::U32, UINT32_MAX));
    }
    op.operands.back() =
        binary(BinaryOp::Shl, cast(DType::U64, op.operands.back()), cast(DType::U64, first));
    if (op.opcode == Opcode::Shuffle) op.operands[2] = op.operands[2] + first;
    return {s.loc(), op};
  });
}

}  // namespace tw
