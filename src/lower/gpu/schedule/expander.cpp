#include "lower/gpu/schedule/expander.h"

#include <algorithm>

#include "analysis/simplify.h"
#include "analysis/slices.h"
#include "ir/traverse.h"
#include "lower/code.h"
#include "lower/gpu/memory/barriers.h"
#include "lower/gpu/schedule/async_copies.h"
#include "lower/gpu/schedule/cache_hints.h"
#include "lower/gpu/schedule/producer.h"
#include "lower/gpu/schedule/roles.h"
#include "lower/gpu/schedule/waits.h"
#include "lower/gpu/thread/tile_scheduler.h"

namespace tw {
namespace {

using enum Handover::Step;

/// A Pipe with its tiles, and each role's place in it.
struct Ends {
  Pipe pipe;
  std::vector<Buffer> tiles{};
  Buffer writer{"slot", DType::I32, Scope::Local, {1}};
  Buffer reader{"slot", DType::I32, Scope::Local, {1}};
  bool needs_fence =
      false;  ///< Threads touch the tiles, and must fence before they let go of them.

  Handover write(Handover::Step step) const { return {step, pipe.barriers, writer}; }
  Handover read(Handover::Step step) const { return {step, pipe.barriers, reader}; }
};

/// The tile whose live range a statement starts, and that range.
std::pair<Buffer, const LiveRange*> started_by(const Stmt& s, const LiveRanges& ranges) {
  for (const auto& [tile, all] : ranges) {
    for (const LiveRange& range : all) {
      if (range.copy.same_as(s)) return {tile, &range};
    }
  }
  return {};
}

class Expander final : Mutator {
 public:
  Expander(const Stmt& body, const Schedule& schedule, const GpuEnv& env)
      : body_(body), schedule_(schedule), env_(env) {
    if (!schedule.has_producer()) return;
    const int threads = env.threads() + producer_threads(env);
    env.facts.define_index(env.kernel.warp, i32(threads / env.target.warp_size));
    gate_.pipe.barriers = schedule.gate;
    const std::set<Buffer> handled = touched_by_threads(
        rewrite_stmts(body, [&](const Stmt& s) { return is_produced(s) ? Stmt() : s; }));
    for (const Schedule::Group& group : schedule.groups) pipes_.push_back(connect(group, handled));
  }

  Stmt expand(const TileOrder& order) {
    Code code(env_.loc, env_.facts);
    set_up(code);
    const auto play = [&](const Stmt& body, bool is_producer) {
      for (const Ends& ends : pipes_)
        count_from_zero(code, is_producer ? ends.writer : ends.reader);
      if (schedule_.gate) count_from_zero(code, is_producer ? gate_.reader : gate_.writer);
      code.add(TileLoop{schedule_.scheduling, order, body, is_producer, schedule_.mailbox});
      // A block's barriers must outlive its partner's last arrival on them.
      for (const Ends& ends : pipes_) {
        if (!is_producer || ends.pipe.blocks == 1) continue;
        code.when(gathers_ && !ends.pipe.gathers ? drives_tma(env_) : boolean(true),
                  [&] { code.add(ends.write(Drain)); });
      }
    };
    if (schedule_.has_producer()) {
      code.add(WarpRole{{env_.threads(), producer_threads(env_)}, code.capture([&] {
                          if (!gathers_)
                            return code.when(drives_tma(env_), [&] { play(producer(), true); });
                          play(producer(), true);
                          code.run(Opcode::CopyAsyncCommit);
                          code.run(Opcode::CopyAsyncWait, {}, {.count = 0});
                        })});
    }
    code.add(WarpRole{{0, env_.threads()}, code.capture([&] { play(consumer(), false); })});
    return schedule_.placement.apply(code.finish());
  }

 private:
  bool is_produced(const Stmt& s) const { return started_by(s, schedule_.by_producer).second; }
  bool is_for_producer(const Stmt& s) const {
    return is_produced(s) || is_instruction(s, Opcode::Observe);
  }

  Ends connect(const Schedule::Group& group, const std::set<Buffer>& handled) const {
    Ends ends{{group.barriers}, group.tiles};
    Pipe& pipe = ends.pipe;
    for (const Buffer& tile : group.tiles) {
      const std::vector<LiveRange>& ranges = schedule_.by_producer.at(tile);
      const bool is_gathered = ranges.front().is_gathered();
      pipe.gathers |= is_gathered;
      pipe.tma_bytes += is_gathered ? 0 : tile.storage_bytes();
      if (std::ranges::any_of(ranges, &LiveRange::is_multicast)) pipe.blocks = 2;
      ends.needs_fence |= handled.contains(tile);
    }
    if (pipe.gathers) pipe.writers = producer_threads(env_) + (pipe.tma_bytes > 0 ? 1 : 0);
    pipe.readers = env_.whole_warps() * pipe.blocks;
    return ends;
  }

  void set_up(Code& code) const {
    for (const auto& [tile, slots] : schedule_.versions) code.allocate(slots);
    const auto open = [&](const Pipe& pipe) { code.allocate(pipe.barriers), code.add(pipe); };
    for (const Ends& ends : pipes_) open(ends.pipe);
    if (schedule_.gate) open(gate_.pipe);
    if (schedule_.mailbox) open_mailbox(code, schedule_.mailbox, env_);
    if (schedule_.has_producer())
      code.when(both(eq(env_.warp, 0), env_.leader), [&] { code.run(Opcode::FenceBarrierInit); });
    if (schedule_.paired_axis || env_.kernel.splits > 1) {
      // An arrival that releases would cost a fence for the whole device.
      code.run(Opcode::ClusterArrive, {}, {.count = 1});
      code.run(Opcode::ClusterWait);
    } else if (schedule_.has_producer()) {
      code.run(Opcode::BarrierSync, {i32(0), i32(env_.threads() + producer_threads(env_))});
    }
  }

  static void count_from_zero(Code& code, const Buffer& slot) {
    code.store(code.allocate(slot), {i32(0)}, i32(0));
  }

  // The producer.

  Stmt producer() const {
    const auto is_wanted = [&](const Stmt& s) { return is_for_producer(s); };
    return clone(simplify(produce(backward_slice(body_, is_wanted, env_.facts)), env_.facts));
  }

  Stmt produce(const Stmt& slice) const {
    std::vector<Stmt> stmts = statements(slice);
    std::vector<size_t> filled(pipes_.size());
    for (Stmt& s : stmts) {
      if (!any_stmt(s, [&](const Stmt& part) { return is_for_producer(part); })) continue;
      if (const auto start = started_by(s, schedule_.by_producer); start.second) {
        const auto ends = std::ranges::find_if(pipes_, [&](const Ends& each) {
          return std::ranges::count(each.tiles, start.first) > 0;
        });
        s = fill(start.first, *start.second, *ends, filled[ends - pipes_.begin()]++);
      } else if (const auto* loop = s.as<For>()) {
        s = {s.loc(), For{loop->var, loop->extent, produce(loop->body), LoopKind::Rolled}};
      } else if (const auto* branch = s.as<If>()) {
        s = {s.loc(),
             If{branch->condition, produce(branch->then_body), produce(branch->else_body)}};
      } else {
        s = pass_gate(s.loc());
      }
    }
    return block(stmts);
  }

  /// The first copy into a slot acquires it, and the last commits it. Of a producer that gathers,
  /// only one thread drives TMA, and the others take no notice of pipes that have nothing else.
  Stmt fill(const Buffer& tile, const LiveRange& range, const Ends& ends, size_t earlier) const {
    const Expr slot = value_of(ends.writer);
    const auto by_driver_if = [&](bool holds) { return holds ? drives_tma(env_) : boolean(true); };
    Code code(range.copy.loc(), env_.facts);
    code.when(by_driver_if(gathers_ && !ends.pipe.gathers), [&] {
      if (earlier % ends.tiles.size() == 0) code.add(ends.write(Acquire));
      code.when(by_driver_if(ends.pipe.gathers && !range.is_gathered()), [&] {
        const Stmt load = start(range, address(ends.pipe.barriers, {i32(0), slot}));
        code.add(add_leading_index(load, tile, schedule_.versions.at(tile), slot));
      });
      if ((earlier + 1) % ends.tiles.size() != 0) return;
      code.add(ends.write(Commit));
      code.add(ends.write(Advance));
    });
    return code.finish();
  }

  Stmt start(const LiveRange& range, const Expr& barrier) const {
    const SourceLoc loc = range.copy.loc();
    if (range.is_gathered()) return {loc, Async{range.copy}};
    std::optional<TmaGather> gather = range.by_tma;
    Copy copy = gather ? gather->copy : *range.copy.as<Copy>();
    copy.barrier = barrier;
    if (range.is_multicast)
      copy.multicast_rank = env_.kernel.blocks[schedule_.paired_axis.value()] % 2;
    if (!gather) {
      copy.cache_policy = cache_policy(range, body_, schedule_.paired_axis, env_);
      return {loc, Async{{loc, copy}}};
    }
    Code code(loc, env_.facts);
    gather->copy = copy;
    load_gather(code, *gather, env_.facts);
    return code.finish();
  }

  Stmt pass_gate(const SourceLoc& loc) const {
    Code code(loc, env_.facts);
    for (const Handover::Step step : {Wait, Release, Advance}) code.add(gate_.read(step));
    code.run(Opcode::FenceProxyAsync, {}, {.count = 1});
    return code.finish();
  }

  // The consumer.

  Stmt consumer() {
    if (schedule_.versions.empty()) return body_;
    Stmt s = drop_allocations(mutate(body_),
                              [&](const Buffer& b) { return schedule_.versions.contains(b); });
    s = carry_waits(s, env_);
    for (const Ends& ends : pipes_) {
      for (const Buffer& tile : ends.tiles)
        s = add_leading_index(s, tile, schedule_.versions.at(tile), value_of(ends.reader));
    }
    return start_copies_early(s, schedule_, env_);
  }

  Expr mutate(const Expr& e) override { return e; }

  Stmt mutate(const Stmt& s) override {
    if (is_produced(s)) return {};
    const auto is = [&](Stmt LiveRange::*use, const Ends& ends) {
      return std::ranges::any_of(schedule_.by_producer.at(ends.tiles.front()),
                                 [&](const LiveRange& range) { return s.same_as(range.*use); });
    };
    Code code(s.loc(), env_.facts);
    for (const Ends& ends : pipes_) {
      if (is(&LiveRange::first_use, ends)) code.add(ends.read(Wait));
    }
    code.add(consume(s));
    if (schedule_.gate && is_instruction(s, Opcode::Observe)) {
      code.when(both(eq(env_.warp, 0), env_.leader), [&] {
        for (const Handover::Step step : {Acquire, Commit, Advance}) code.add(gate_.write(step));
      });
    }
    for (const Ends& ends : pipes_) {
      if (!is(&LiveRange::last_use, ends)) continue;
      if (ends.needs_fence) code.run(Opcode::FenceProxyAsync), code.run(Opcode::WarpSync);
      code.add(ends.read(Release));
      code.add(ends.read(Advance));
    }
    return code.finish();
  }

  Stmt consume(const Stmt& s) {
    if (started_by(s, schedule_.by_threads).second) return {s.loc(), Async{s}};
    const auto* loop = s.as<For>();
    if (!loop || !any_stmt(s, [&](const Stmt& part) { return is_produced(part); }))
      return mutate_children(s);
    return {s.loc(),
            For{loop->var, loop->extent, mutate(loop->body), LoopKind::Rolled, loop->stages}};
  }

  const Stmt& body_;
  const Schedule& schedule_;
  const GpuEnv& env_;
  bool gathers_ = gathers(schedule_.by_producer);
  std::vector<Ends> pipes_;
  Ends gate_;
};

}  // namespace

Stmt expand_schedule(const Stmt& body, const Schedule& schedule, const TileOrder& order,
                     const GpuEnv& env) {
  return Expander(body, schedule, env).expand(order);
}

}  // namespace tw
