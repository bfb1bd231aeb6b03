#include "lower/gpu/memory/barriers.h"

#include <algorithm>
#include <utility>

#include "analysis/handshakes.h"
#include "analysis/roles.h"
#include "analysis/simplify.h"
#include "analysis/uniformity.h"
#include "ir/traverse.h"
#include "lower/elementwise.h"
#include "lower/gpu/layout/plan_gemms.h"
#include "lower/gpu/memory/tile_stores.h"
#include "lower/gpu/memory/touches.h"
#include "lower/gpu/schedule/roles.h"
#include "lower/place.h"

namespace tw {
namespace {

bool is_bulk_load(const Stmt& s) {
  return (started<Copy>(s) && started<Copy>(s)->barrier) || is_instruction(s, Opcode::TmaLoad) ||
         is_instruction(s, Opcode::CopyRemote);
}

bool is_signal(const Stmt& s) {
  using enum Handover::Step;
  return is_step(s, Commit) || is_step(s, Release) || is_step(s, ReleasePrevious) ||
         is_instruction(s, Opcode::MbarrierArrive) ||
         is_instruction(s, Opcode::MbarrierArriveExpect) ||
         is_instruction(s, Opcode::CopyAsyncArrive) || is_instruction(s, Opcode::BarrierArrive) ||
         is_instruction(s, Opcode::BarrierSync) || is_instruction(s, Opcode::ClusterSync) ||
         is_instruction(s, Opcode::ClusterArrive) ||
         is_instruction(s, Opcode::MbarrierArriveRemote) || is_instruction(s, Opcode::FenceMemory);
}

/// Whether a branch does no work that a barrier before it could hold up.
bool only_starts_filling(const Stmt& branch) {
  const Stmt rest =
      rewrite_stmts(branch, [](const Stmt& s) { return starts_filling(s) ? Stmt() : s; });
  return !any_stmt(rest, [](const Stmt& s) {
    return s.as<Gemm>() || s.as<Await>() || s.as<Handover>() || s.as<Instruction>() ||
           s.as<Parallel>();
  });
}

/// wgmma goes to memory by the same way as TMA, so no fence need stand between those.
enum class Proxy : uint8_t { Generic, Async };

/// What the threads of a role may have done that others do not know of yet.
struct Backlog {
  Touches within;  ///< Since the role's last barrier.
  Touches beyond;  ///< Since the last barrier of a larger role.
  bool unfenced = false;

  void add(const Backlog& other) {
    tw::add(within, other.within);
    tw::add(beyond, other.beyond);
    unfenced |= other.unfenced;
  }
  size_t size() const { return within.size() + beyond.size() + (unfenced ? 1 : 0); }
};

using Backlogs = std::map<ThreadRange, Backlog>;

/// Returns whether that was news.
bool merge(Backlogs& into, const Backlogs& from) {
  bool grew = false;
  for (const auto& [role, backlog] : from) {
    const size_t before = into[role].size();
    into[role].add(backlog);
    grew |= into[role].size() > before;
  }
  return grew;
}

/// Barriers that the whole block comes to together say nothing of the order of its roles.
bool parts_have_barriers(const Stmt& body) {
  return any_stmt(body, [](const Stmt& s) {
    return ((s.as<WarpRole>() || s.as<If>()) && has_own_barriers(s)) ||
           (s.as<WarpRole>() && !polled_by(s).empty());
  });
}

class Inserter {
 public:
  Inserter(const Stmt& body, const Placement& placement, const GpuEnv& env)
      : placement_(placement),
        env_(env),
        uniformity_(body, env.thread_names()),
        owners_(body, env),
        roles_order_themselves_(parts_have_barriers(body)),
        has_finer_order_(any_stmt(body, [](const Stmt& s) {
          return s.as<WarpRole>() || is_instruction(s, Opcode::WarpSync) ||
                 (is_signal(s) && !is_plain_barrier(s));
        })) {
    for_each<Gemm>(body, [&](const Gemm& gemm) {
      if (atom_of(gemm).is_asynchronous) seen_by_tmas_.insert({gemm.a.buffer, gemm.b.buffer});
    });
    const std::set<Buffer> handled = touched_by_threads(body);
    for_each_stmt(body, [&](const Stmt& s) {
      if (is_wgmma(s)) seen_by_tmas_.merge(effects_of(s).reads);
      if (!is_bulk_load(s)) return;
      for (const Buffer& tile : effects_of(s).writes) {
        if (tile->holds_barriers) continue;
        seen_by_tmas_.insert(tile);
        if (handled.contains(tile)) refilled_.insert(tile);
      }
    });
    for_each_with_role(body, env.role, [&](const Stmt& s, ThreadRange role) {
      if (is_wgmma(s) || started<Gemm>(s)) add(running_[role], finished_by(s));
      if (s.as<Copy>() && is_tile_store(s, env.within(role)))
        seen_by_tmas_.insert(s.as<Copy>()->source.buffer);
      if (starts_filling(s) && is_dealt(s)) dealt_fills_.merge(effects_of(s).writes);
    });
  }

  /// A body that may run again, with its end pending at its beginning. `carries` picks the buffers
  /// for which that matters.
  Stmt repeated(const Stmt& body, bool (*carries)(const Buffer&)) {
    if (jumps_out(body)) {
      Touches all;
      for (const Touch& touch : finished_by(body))
        all.insert({touch.buffer, touch.writes, touch.is_dealt});
      for (const auto& [role, effects] : effects_by_role(without_instructions(body), role_)) {
        Touches own = touches_of(effects, false);
        for (const Touch& touch : touches_of(effects, true)) {
          if (all.contains(touch)) own.insert(touch);
        }
        note(role, own);
      }
    }
    Backlogs entry = pending_;
    while (true) {
      Stmt result = run(body);
      for (auto& [role, backlog] : pending_) {
        for (Touches* touches : {&backlog.within, &backlog.beyond})
          std::erase_if(*touches, [&](const Touch& touch) { return !carries(touch.buffer); });
      }
      const bool grew = merge(entry, pending_);
      pending_ = entry;
      if (!grew) return result;
    }
  }

  Stmt run(const Stmt& body) {
    std::vector<Stmt> result;
    const std::vector<Stmt> stmts = statements(body);
    for (size_t i = 0; i < stmts.size(); ++i) {
      Code code(stmts[i].loc(), env_.facts);
      // A later barrier would make a role wait for all those in between.
      for (size_t next = i; next < stmts.size() && stmts[next].as<WarpRole>(); ++next) {
        order_before(code, begun_by(stmts[next]), stmts[next].as<WarpRole>());
      }
      if (const size_t length = handshake_length(std::span(stmts).subspan(i), env_.kernel)) {
        per_thread(code, block(std::vector(&stmts[i], &stmts[i] + length)));
        i += length - 1;
      } else {
        step(code, stmts[i]);
      }
      result.push_back(code.finish());
    }
    return block(result);
  }

 private:
  Touches finished_by(const Stmt& s) { return touches_in(s, role_, env_, owners_); }

  Touches begun_by(const Stmt& s) {
    Touches touches = finished_by(s);
    for_each_stmt(s, [&](const Stmt& part) {
      if (is_instruction(part, Opcode::CopyAsync) || is_instruction(part, Opcode::TmaLoad) ||
          is_instruction(part, Opcode::CopyRemote))
        add(touches, touches_of(effects_of(part), false));
    });
    return touches;
  }

  void step(Code& code, const Stmt& s) {
    const auto any = [](const Buffer&) { return true; };
    if (const auto* op = s.as<Instruction>()) return instruction(code, s, *op);
    if (const auto* role = s.as<WarpRole>()) {
      order_before(code, begun_by(s), role);
      const ThreadRange outer = std::exchange(role_, role->threads);
      code.add(WarpRole{role->threads, run(role->body)});
      role_ = outer;
    } else if (uniformity_.is_per_thread(s) && !any_stmt(s, is_collective)) {
      per_thread(code, s);
    } else if (const auto* loop = s.as<For>()) {
      access(code, {s.loc(), For{loop->var, loop->extent, {}}});
      // Better once before a loop than in every iteration of it.
      order_before(code, begun_by(s));
      code.add(For{loop->var, loop->extent, repeated(loop->body, any), loop->loop_kind});
    } else if (const auto* repeat = s.as<While>()) {
      code.add(While{repeat->condition, repeated(repeat->body, any)});
    } else if (const auto* branch = s.as<If>()) {
      access(code, {s.loc(), If{branch->condition, {}}});
      if (only_starts_filling(s)) order_before(code, begun_by(s));
      const Backlogs before = pending_;
      const Stmt then_body = run(branch->then_body);
      const Backlogs after_then = std::exchange(pending_, before);
      code.add(If{branch->condition, then_body, run(branch->else_body)});
      merge(pending_, after_then);
    } else if (starts_filling(s)) {
      order_before(code, begun_by(s));
      if (overtakes_readers(s)) barrier(code);
      // It has read what says where to copy from.
      Effects done{effects_of(s).reads, {}};
      std::erase_if(done.reads,
                    [](const Buffer& b) { return !b.in(Scope::Shared) || b->holds_barriers; });
      note(role_, touches_of(done, is_dealt(s)));
      code.add(s);
    } else {
      access(code, s);
      code.add(s);
    }
  }

  void instruction(Code& code, const Stmt& s, const Instruction& op) {
    if (is_plain_barrier(s)) return barrier(code);
    access(code, s);
    if (is_signal(s)) fence(code);
    if (op.opcode == Opcode::ClusterSync && role_ == env_.role) pending_.clear();
    code.add(s);
    if (op.opcode == Opcode::FenceProxyAsync) pending_[role_].unfenced = false;
    for (const Buffer& tile : op.completes)
      note(role_, {{tile, true, dealt_fills_.contains(tile)}});
    // Other warps' GEMMs may be running still, whatever barriers have come since they began.
    if (op.opcode == Opcode::WgmmaWait) note(role_, running_[role_], Proxy::Async);
  }

  /// No barrier can be added within this.
  void per_thread(Code& code, const Stmt& s) {
    order_before(code, begun_by(s));
    if (any_stmt(s, is_signal)) fence(code);
    const Touches touches = finished_by(s);
    note(role_, touches);
    const Stmt own_fence(s.loc(), Instruction{Opcode::FenceProxyAsync});
    code.add(!feeds_async_proxy(touches) ? s : rewrite_stmts(s, [&](const Stmt& part) {
      return is_signal(part) ? block({own_fence, part}) : part;
    }));
  }

  void access(Code& code, const Stmt& s) {
    order_before(code, begun_by(s));
    const bool multiplies = is_warpgroup_gemm(s) || started<Gemm>(s) || s.as<Await>();
    note(role_, finished_by(s), multiplies ? Proxy::Async : Proxy::Generic);
  }

  bool feeds_async_proxy(const Touches& touches) const {
    return std::ranges::any_of(touches, [&](const Touch& touch) {
      return (touch.writes ? seen_by_tmas_ : refilled_).contains(touch.buffer);
    });
  }

  void note(ThreadRange role, const Touches& touches, Proxy proxy = Proxy::Generic) {
    pending_[role].add({touches, role.count == env_.kernel.threads ? Touches() : touches,
                        proxy == Proxy::Generic && feeds_async_proxy(touches)});
  }

  /// Adds a barrier of the current role if one is needed before it, or a role in it, does `next`.
  void order_before(Code& code, const Touches& next, const WarpRole* inner = nullptr) {
    const auto stands_in_the_way = [&](const auto& entry) {
      const auto& [role, backlog] = entry;
      if (!role_.holds(role)) return false;
      if (inner &&
          (inner->threads.holds(role) || (roles_order_themselves_ && !inner->threads.meets(role))))
        return false;
      return conflict(role == role_ ? backlog.within : backlog.beyond, next);
    };
    if (std::ranges::any_of(pending_, stands_in_the_way)) barrier(code);
  }

  /// Programs that place their own barriers leave this one out, and count on the copy's latency.
  bool overtakes_readers(const Stmt& fill) {
    const Copy* copy = started<Copy>(fill);
    if (!copy || !copy->wish || has_finer_order_) return false;
    Parallel loop = *simplify(as_loop(*copy, fill.loc(), env_.facts), env_.facts).as<Parallel>();
    loop.layout = copy->wish;
    for (const Touch& write : finished_by({fill.loc(), loop})) {
      const auto is_of_other_threads = [&](const Touch& read) {
        return !read.writes && read.buffer == write.buffer && read.part.meets(write.part) &&
               read.owner != Owners::kAnyThread && read.owner != write.owner;
      };
      if (write.owner != Owners::kAnyThread &&
          std::ranges::any_of(pending_[role_].within, is_of_other_threads))
        return true;
    }
    return false;
  }

  void fence(Code& code) {
    bool needed = false;
    for (auto& [role, backlog] : pending_) {
      if (role_.holds(role)) needed |= std::exchange(backlog.unfenced, false);
      // These threads fence only their own part of what a larger role wrote.
      needed |= role.holds(role_) && backlog.unfenced;
    }
    if (needed) code.run(Opcode::FenceProxyAsync);
  }

  void barrier(Code& code) {
    fence(code);
    code.run(Opcode::BarrierSync);
    Backlog rest;
    std::erase_if(pending_, [&](const auto& entry) {
      if (role_.holds(entry.first)) add(rest.beyond, entry.second.beyond);
      return role_.holds(entry.first);
    });
    if (role_.count < env_.kernel.threads) pending_[role_] = rest;
  }

  bool conflict(const Touches& these, const Touches& those) const {
    for (const Touch& x : these) {
      for (const Touch& y : those) {
        const Buffer& a = x.buffer;
        const Buffer& b = y.buffer;
        const bool stay_in_thread = a == b && x.owner == y.owner && x.owner != Owners::kAnyThread;
        const bool are_apart = a == b && !x.part.meets(y.part);
        if (!(x.writes || y.writes) || stay_in_thread || are_apart || are_left_to_program(x, y))
          continue;
        if (a.in(Scope::Shared) && b.in(Scope::Shared) ? placement_.overlap(a, b)
                                                       : env_.facts.may_alias(a, b))
          return true;
      }
    }
    return false;
  }

  bool are_left_to_program(const Touch& x, const Touch& y) const {
    const Buffer& buffer = x.buffer;
    const bool is_by_hand = buffer == y.buffer && buffer->ordered_by_hand;
    if (env_.options.automatic_barriers) return is_by_hand;
    const bool is_argument = buffer.in(Scope::Global) && !buffer->stands_in;
    return (is_by_hand || is_argument) && !x.is_dealt && !y.is_dealt;
  }

  const Placement& placement_;
  const GpuEnv& env_;
  ThreadRange role_ = env_.role;
  Uniformity uniformity_;
  Owners owners_;
  bool roles_order_themselves_;
  bool has_finer_order_;  ///< Than barriers of the whole block give.
  std::set<Buffer> seen_by_tmas_;
  std::set<Buffer> refilled_;  ///< The tiles that TMA fills and threads touch.
  std::set<Buffer>
      dealt_fills_;  ///< The tiles that threads of the compiler's choice start to fill.
  std::map<ThreadRange, Touches> running_;  ///< What asynchronous GEMMs read.
  Backlogs pending_;
};

}  // namespace

std::set<Buffer> touched_by_threads(const Stmt& body) {
  const Stmt rest = rewrite_stmts(body, [](const Stmt& s) {
    return is_warpgroup_gemm(s) || s.as<Await>() || is_wgmma(s) || is_bulk_load(s) ? Stmt() : s;
  });
  return effects_of(rest).touched();
}

Stmt insert_barriers(const Stmt& kernel, const GpuEnv& env) {
  const Placement placement = Placement::of(kernel);
  return rewrite_consumer(kernel, env, [&](TileLoop loop) {
    Inserter inserter(loop.body, placement, env);
    // Tiles of the grid are independent of each other in global memory.
    loop.body =
        loop.scheduling == TileScheduling::OneEach
            ? inserter.run(loop.body)
            : inserter.repeated(loop.body, [](const Buffer& b) { return b.in(Scope::Shared); });
    return Stmt(env.loc, loop);
  });
}

}  // namespace tw
