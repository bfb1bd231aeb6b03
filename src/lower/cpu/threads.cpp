#include "lower/cpu/threads.h"

#include <utility>

#include "analysis/handshakes.h"
#include "analysis/roles.h"
#include "analysis/uniformity.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "ir/world.h"
#include "lower/code.h"
#include "lower/elementwise.h"

namespace tw {
namespace {

/// Programs that shuffle are written for warps of this size.
constexpr int kLanes = 32;

class ThreadLoops final : public Mutator {
 public:
  ThreadLoops(const Stmt& body, const Env& env)
      : env_(env),
        thread_(env.kernel.thread),
        role_{0, env.kernel.threads},
        uniformity_(body, {thread_}) {}

  using Mutator::mutate;
  Stmt mutate(const Stmt& s) override {
    Code code(s.loc(), env_.facts);
    if (const auto* op = s.as<Allocate>(); op && uniformity_.varies(op->buffer)) {
      arrays_[op->buffer] = code.allocate(for_each_thread(op->buffer));
    } else if (is_instruction(s, Opcode::Shuffle)) {
      shuffle(code, *s.as<Instruction>());
    } else if (is_lane_exchange(s)) {
      vote(code, *s.as<Instruction>());
    } else if (const auto* role = s.as<WarpRole>()) {
      const ThreadRange outer = std::exchange(role_, role->threads);
      code.add(mutate(role->body));
      role_ = outer;
    } else if (!uniformity_.is_per_thread(s)) {
      return s.as<Parallel>() ? s : mutate_children(s);
    } else if (const auto* let = s.as<Let>();
               let && !reads_memory(let->value) && is_small(let->value)) {
      values_[let->var] = substitute(let->value, values_);
    } else if (let) {
      const Buffer kept = code.local(let->var.name(), let->var.dtype(), env_.kernel.threads);
      in_each_thread(code, {s.loc(), Store{kept, {thread_}, let->value}});
      values_[let->var] = load(kept, {thread_});
    } else {
      in_each_thread(code, s);
    }
    return code.finish();
  }

 private:
  Buffer for_each_thread(const Buffer& local) const {
    std::vector<int64_t> shape = local.static_shape();
    shape.insert(shape.begin(), env_.kernel.threads);
    return sibling(local, Scope::Local, shape);
  }

  /// Whether a value is better computed again wherever it is used.
  bool is_small(const Expr& value) const {
    int nodes = 0;
    for_each_expr(substitute(value, values_), [&](const Expr&) { ++nodes; });
    return nodes <= 16;
  }

  void in_each_thread(Code& code, Stmt s) const {
    // An atomic operation leaves the old value in a variable, so that goes by way of a new one.
    s = rewrite<Update>(s, [&](Update op, const Stmt& self) {
      if (!op.previous || !arrays_.contains(op.previous)) return self;
      Code inner(self.loc(), env_.facts);
      const Buffer kept = std::exchange(op.previous, inner.local("previous", op.buffer->dtype));
      inner.store(op.previous, {i32(0)}, i32(0));
      inner.add(op);
      inner.store(kept, {i32(0)}, value_of(op.previous));
      return inner.finish();
    });
    for (const auto& [local, array] : arrays_) s = add_leading_index(s, local, array, thread_);
    code.loop("thread", i32(role_.count), LoopKind::Serial, [&](const Var& thread) {
      code.add(substitute(substitute(s, values_), {{thread_, thread + role_.first}}));
    });
  }

  void shuffle(Code& code, const Instruction& op) const {
    const Address& result = *op.operands[0].as<Address>();
    const Address& value = *op.operands[1].as<Address>();
    const Buffer offered = code.local("offered", value.buffer->dtype, env_.kernel.threads);
    const Expr source = thread_ / kLanes * kLanes + op.operands[2] % kLanes;
    in_each_thread(code, {env_.loc, Store{offered, {thread_}, load(value.buffer, value.indices)}});
    in_each_thread(code, {env_.loc, Store{result.buffer, result.indices, load(offered, {source})}});
  }

  /// Each thread has a bit for every lane whose value is its own, or for a ballot, is true.
  void vote(Code& code, const Instruction& op) const {
    const Address& result = *op.operands[0].as<Address>();
    const bool matches = op.opcode == Opcode::Match;
    const int64_t compared = matches ? (int64_t{1} << op.modifiers.count) - 1 : 1;
    const Expr own = op.opcode == Opcode::ActiveLanes ? i32(1) : op.operands[1];
    const Buffer offered = code.local("offered", DType::U32, round_up(env_.kernel.threads, kLanes));
    code.loop("lane", offered->shape[0], LoopKind::Serial,
              [&](const Var& lane) { code.store(offered, {lane}, i32(0)); });
    in_each_thread(
        code, {env_.loc,
               Store{offered, {thread_}, binary(BinaryOp::And, cast(DType::U32, own), compared)}});
    const Expr votes = load(result.buffer, result.indices);
    in_each_thread(code, code.capture([&] {
      code.loop("lane", i32(kLanes), LoopKind::Serial, [&](const Var& lane) {
        const Expr theirs = load(offered, {thread_ / kLanes * kLanes + lane});
        const Expr bit = matches ? cast(DType::U32, eq(theirs, load(offered, {thread_}))) : theirs;
        code.store(result.buffer, result.indices,
                   either(votes, binary(BinaryOp::Shl, bit, cast(DType::U32, lane))));
      });
    }));
  }

  const Env& env_;
  Var thread_;
  ThreadRange role_;
  Uniformity uniformity_;
  BufferMap arrays_;
  Substitution values_;
};

/// Copies and GEMMs finish at once here, so there is nothing to wait for.
Stmt drop_asynchrony(const Stmt& body, const Env& env) {
  return rewrite_stmts(body, [&](const Stmt& s) {
    if (const auto* start = s.as<Async>()) return start->operation;
    const auto* op = s.as<Instruction>();
    if (!op || is_lane_exchange(s) || orders_memory(s) || op->opcode == Opcode::Prefetch) return s;
    return op->opcode == Opcode::CopyAsync ? as_loop(*op, s.loc(), env.facts) : Stmt();
  });
}

bool waits_for_others(const Stmt& s) {
  return is_instruction(s, Opcode::MbarrierWait) ||
         (is_instruction(s, Opcode::BarrierSync) && !is_plain_barrier(s));
}

bool may_take_a_lock(const Stmt& s) {
  const auto* op = s.as<Update>();
  return op && op->previous && (op->kind == UpdateKind::Swap || op->kind == UpdateKind::Replace);
}

bool polls_shared_memory(const Stmt& s) {
  return s.as<While>() && any_stmt(s, [](const Stmt& inner) {
           const auto* op = inner.as<Update>();
           return op && op->previous && op->buffer.in(Scope::Shared) &&
                  op->kind != UpdateKind::Combine;
         });
}

std::optional<Remark> need_for_real_threads(const Kernel& kernel) {
  std::optional<Remark> need;
  const auto because = [&](const Stmt& s, const char* reason) {
    if (!need) need = {s.loc(), reason};
  };
  if (!kernel.cluster.empty()) because(kernel.body, "the blocks of a cluster run at once");
  if (const Stmt waiter = first_handshake(kernel))
    because(waiter, "threads may wait here for each other");
  const ThreadRange whole{0, kernel.threads};
  const Uniformity uniformity(kernel.body, {kernel.thread});
  for_each_with_role(kernel.body, whole, [&](const Stmt& s, ThreadRange threads) {
    if (is_matrix_instruction(s) || is_instruction(s, Opcode::TmaLoad))
      because(s, "this is an instruction of a GPU");
    if (is_instruction(s, Opcode::GridSync)) because(s, "blocks wait for each other");
    if (threads != whole && waits_for_others(s)) because(s, "parts of a block wait for each other");
    if (kernel.threads > 1 && polls_shared_memory(s))
      because(s, "threads may wait here for each other");
    if (s.as<Parallel>() && uniformity.observes_threads(s))
      because(s, "this loop depends on which thread runs which iteration");
  });
  for (const Stmt& region : uniformity.per_thread_parts(kernel.body)) {
    if (kernel.threads > 1 && region.as<While>() && any_stmt(region, may_take_a_lock))
      because(region, "threads may wait here for each other");
    for_each_stmt(region.as<Instruction>() ? Stmt() : region, [&](const Stmt& s) {
      if (is_collective(s) || s.as<WarpRole>() || waits_for_others(s) || is_plain_barrier(s) ||
          is_lane_exchange(s) || is_instruction(s, Opcode::WarpSync)) {
        because(s, "threads that have parted ways meet here");
      }
    });
  }
  // One copy of a variable serves all threads that agree on it, but not two roles.
  std::map<Buffer, ThreadRange> writers;
  for (const auto& [threads, effects] : effects_by_role(kernel.body, whole)) {
    for (const Buffer& buffer : effects.writes) {
      if (threads == whole || !buffer.in(Scope::Local) || uniformity.varies(buffer)) continue;
      if (!writers.try_emplace(buffer, threads).second)
        because(kernel.body, "two roles keep their own values in one variable");
    }
  }
  return need;
}

}  // namespace

std::optional<Remark> need_for_real_threads(const Function& function) {
  std::optional<Remark> need;
  for_each<Kernel>(function.body, [&](const Kernel& kernel) {
    if (!need) need = need_for_real_threads(kernel);
  });
  return need;
}

Stmt loop_over_threads(const Stmt& body, const Env& env) {
  const Stmt s = drop_asynchrony(body, env);
  return ThreadLoops(s, env).mutate(s);
}

}  // namespace tw
