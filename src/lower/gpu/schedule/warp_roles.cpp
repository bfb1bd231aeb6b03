#include "lower/gpu/schedule/warp_roles.h"

#include <algorithm>

#include "analysis/effects.h"
#include "analysis/simplify.h"
#include "analysis/slices.h"
#include "ir/traverse.h"
#include "lower/gpu/barriers.h"
#include "lower/gpu/expand_gemm.h"
#include "lower/gpu/gathers.h"
#include "lower/gpu/schedule/cache_hints.h"
#include "lower/gpu/schedule/waits.h"
#include "lower/gpu/tma.h"
#include "support/integer.h"

namespace tw {
namespace {

/// One role's place in a pipe.
struct Cursor {
  Buffer slot{"slot", DType::I32, Scope::Local, {1}};
  Buffer phase{"phase", DType::I32, Scope::Local, {1}};

  void start(Code& code) const {
    code.store(code.allocate(slot), {i32(0)}, i32(0));
    code.store(code.allocate(phase), {i32(0)}, i32(0));
  }

  void advance(Code& code, int depth) const {
    code.store(slot, {i32(0)}, value_of(slot) + 1);
    code.when(eq(value_of(slot), depth), [&] {
      code.store(slot, {i32(0)}, i32(0));
      code.store(phase, {i32(0)}, value_of(phase) ^ 1);
    });
  }
};

Buffer barriers(std::string name, int count) {
  return Buffer(BufferInfo{.name = std::move(name),
                           .dtype = DType::U64,
                           .scope = Scope::Shared,
                           .shape = {i32(count)},
                           .unguarded = true});
}

/// A pipe with its storage.
struct Channel {
  int depth;
  BufferMap slots{};
  Buffer full = barriers("full", depth), empty = barriers("empty", depth);
  Cursor writer{}, reader{};
  int64_t tma_bytes = 0;   ///< Of a slot.
  bool gathers = false;    ///< All the producer's threads fill some tile of it.
  bool multicast = false;  ///< The cluster's blocks write each other's slots.
  bool handled = false;    ///< Threads touch the tiles, and must fence before they let go of them.
};

/// A copy's place among those that fill one slot.
struct Site {
  const Channel* channel;
  Expr cache_policy;
};

class Splitter {
 public:
  Splitter(const Stmt& body, const Pipes& pipes, GpuContext& context)
      : pipes_(pipes), context_(context) {
    channels_.reserve(pipes.all.size());
    if (contains(body, Opcode::Observe)) gate_.emplace(Channel{1});
    for (const Pipe& pipe : pipes.all)
      open(channels_.emplace_back(Channel{pipe.depth}), pipe, body);

    const Stmt others =
        rewrite_stmts(body, [&](const Stmt& s) { return sites_.contains(s.id()) ? Stmt() : s; });
    for (const Buffer& tile : touched_by_threads(others)) {
      for (Channel& channel : channels_) channel.handled |= channel.slots.contains(tile);
    }
  }

  Roles split(const Stmt& body) {
    Roles roles;
    Code setup(context_.loc, context_.facts);
    Code producer(context_.loc, context_.facts);
    Code consumer(context_.loc, context_.facts);
    const Stmt slice = backward_slice(
        body, [&](const Stmt& s) { return is_for_producer(s); }, context_.facts);
    roles.producer.body = clone(simplify(produce(slice), context_.facts));
    if (pipes_.gathers()) {
      roles.producer.end =
          block({{context_.loc, Instruction{Opcode::CopyAsyncCommit}},
                 {context_.loc, Instruction{Opcode::CopyAsyncWait, {}, {.count = 0}}}});
    }
    roles.consumer.body =
        drop_allocations(consume(body), [&](const Buffer& b) { return pipes_.ranges.contains(b); });

    for (const Channel& channel : channels_) {
      for (const auto& [tile, slots] : channel.slots) {
        roles.consumer.body = add_leading_index(roles.consumer.body, tile, setup.allocate(slots),
                                                value_of(channel.reader.slot));
        if (pipes_.persistent()) roles.lasting.insert(slots);
      }
      roles.lasting.insert({setup.allocate(channel.full), setup.allocate(channel.empty)});
      channel.writer.start(producer);
      channel.reader.start(consumer);
    }
    if (gate_) {
      roles.consumer.body = open_gate(roles.consumer.body);
      roles.lasting.insert({setup.allocate(gate_->full), setup.allocate(gate_->empty)});
      gate_->writer.start(consumer);
      gate_->reader.start(producer);
    }
    setup.when(both(eq(context_.warp, 0), context_.leader), [&] {
      // A slot is free when every warp that could read it has said so.
      for (const Channel& channel : channels_)
        initialize(setup, channel,
                   context_.whole_warps() * (channel.multicast ? pipes_.cluster() : 1));
      if (gate_) initialize(setup, *gate_, 1);
      setup.run(Opcode::FenceBarrierInit);
    });

    roles.setup = setup.finish();
    roles.producer.start = producer.finish();
    roles.consumer.start = consumer.finish();
    return roles;
  }

 private:
  void open(Channel& channel, const Pipe& pipe, const Stmt& body) {
    for (const Buffer& tile : pipe.tiles) {
      channel.slots[tile] = versioned(tile, pipe.depth);
      const bool is_gathered = !pipes_.ranges.at(tile).front().copy.as<Copy>();
      channel.gathers |= is_gathered;
      channel.tma_bytes += is_gathered ? 0 : tile.storage_bytes();
      for (const LiveRange& range : pipes_.ranges.at(tile)) {
        sites_[range.copy.id()] = {
            &channel, is_gathered ? Expr() : cache_policy(range, body, pipes_, context_)};
        channel.multicast |= pipes_.multicast.contains(range.copy.id());
      }
    }
    for (const LiveRange& range : pipes_.ranges.at(pipe.tiles.front())) {
      waits_[range.first_use.id()].push_back(&channel);
      releases_[range.last_use.id()].push_back(&channel);
    }
  }

  void initialize(Code& code, const Channel& channel, int readers) const {
    const int writers =
        channel.gathers ? producer_threads(context_) + (channel.tma_bytes > 0 ? 1 : 0) : 1;
    code.unrolled("s", channel.depth, [&](const Var& slot) {
      code.run(Opcode::MbarrierInit, {address(channel.full, {slot}), i32(writers)});
      code.run(Opcode::MbarrierInit, {address(channel.empty, {slot}), i32(readers)});
    });
  }

  /// The gate is a channel the other way round, with nothing in its slot. It holds the producer at
  /// each Observe until the consumers have been there.
  Stmt open_gate(const Stmt& body) const {
    return rewrite_stmts(body, [&](const Stmt& s) {
      if (!is_instruction(s, Opcode::Observe)) return s;
      Code code(s.loc(), context_.facts);
      code.when(both(eq(context_.warp, 0), context_.leader), [&] {
        code.run(Opcode::MbarrierWait,
                 {address(gate_->empty, {i32(0)}), value_of(gate_->writer.phase) ^ 1});
        code.run(Opcode::MbarrierArrive, {address(gate_->full, {i32(0)})});
        gate_->writer.advance(code, 1);
      });
      return block({s, code.finish()});
    });
  }

  Stmt pass_gate(const SourceLoc& loc) const {
    Code code(loc, context_.facts);
    code.run(Opcode::MbarrierWait, {address(gate_->full, {i32(0)}), value_of(gate_->reader.phase)});
    code.run(Opcode::MbarrierArrive, {address(gate_->empty, {i32(0)})});
    code.run(Opcode::FenceProxyAsync, {}, {.count = 1});
    gate_->reader.advance(code, 1);
    return code.finish();
  }

  bool is_for_producer(const Stmt& s) const {
    return sites_.contains(s.id()) || is_instruction(s, Opcode::Observe);
  }

  /// Puts instructions in place of the copies of the producer's slice.
  Stmt produce(const Stmt& slice) {
    std::vector<Stmt> stmts = statements(slice);
    std::map<const Channel*, size_t> filled;
    for (Stmt& s : stmts) {
      if (!any_stmt(s, [&](const Stmt& part) { return is_for_producer(part); })) continue;
      if (const auto site = sites_.find(s.id()); site != sites_.end()) {
        s = fill(s, site->second, filled[site->second.channel]++);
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

  /// The first copy into a slot claims it, and the last moves on. Of a producer that gathers, only
  /// one thread drives TMA, and the others take no notice of pipes that have nothing else.
  Stmt fill(const Stmt& s, const Site& site, size_t earlier_copies) {
    const Channel& channel = *site.channel;
    const Expr slot = value_of(channel.writer.slot);
    const Expr full = address(channel.full, {slot});
    const InTeam producer(
        context_, pipes_.gathers() ? ThreadRange{context_.threads(), producer_threads(context_)}
                                   : context_.team);
    const Expr drives_tma =
        pipes_.gathers() ? both(eq(context_.warp, 0), context_.leader) : boolean(true);
    const Expr within = channel.gathers ? drives_tma : boolean(true);
    Code code(s.loc(), context_.facts);
    code.when(channel.gathers ? boolean(true) : drives_tma, [&] {
      if (earlier_copies % channel.slots.size() == 0) {
        code.run(Opcode::MbarrierWait,
                 {address(channel.empty, {slot}), value_of(channel.writer.phase) ^ 1});
        code.when(both(within, boolean(channel.tma_bytes > 0)), [&] {
          code.run(Opcode::MbarrierArriveExpect, {full, i32(channel.tma_bytes)});
        });
      }
      if (const auto* copy = s.as<Copy>()) {
        code.when(within,
                  [&] { load_boxes(code, *copy, site, pipes_.multicast.contains(s.id())); });
      } else {
        const Buffer tile = tile_filled_by(s);
        code.add(expand_gather(add_leading_index(s, tile, channel.slots.at(tile), slot), context_));
      }
      if ((earlier_copies + 1) % channel.slots.size() != 0) return;
      if (channel.gathers) code.run(Opcode::CopyAsyncArrive, {full});
      channel.writer.advance(code, channel.depth);
    });
    return code.finish();
  }

  /// With multicast, each block of the cluster fetches its share of the boxes for all.
  void load_boxes(Code& code, const Copy& copy, const Site& site, bool multicast) {
    const Channel& channel = *site.channel;
    const int parts = multicast ? pipes_.cluster() : 1;
    const Region& tile = copy.destination;
    const std::vector<int64_t> box = box_for(tile, parts).value();
    const Var map = make_tensor_map(copy.source, box, tile.buffer, context_);

    const int64_t share = product(tile.shape) / product(box) / parts;
    const Expr rank =
        multicast ? context_.kernel.blocks[pipes_.paired_axis.value()] % parts : i32(0);
    const Expr slot = value_of(channel.writer.slot);
    code.unrolled("box", share, [&](const Var& mine) {
      const std::vector<Expr> corner = corner_of_box(tile, box, rank * share + mine);
      std::vector<Expr> place = tile.at(corner);
      place.insert(place.begin(), slot);

      std::vector<Expr> operands{address(channel.slots.at(tile.buffer), place), map,
                                 address(channel.full, {slot})};
      if (multicast) operands.push_back(i32((1 << parts) - 1));
      if (site.cache_policy) operands.push_back(site.cache_policy);
      Instruction op = tma_instruction(multicast ? Opcode::TmaLoadMulticast : Opcode::TmaLoad,
                                       operands, copy.source, corner);
      op.modifiers.cache_hint = bool(site.cache_policy);
      code.add(op);
    });
  }

  Stmt consume(const Stmt& body) {
    std::vector<Stmt> result;
    for (const Stmt& s : statements(body)) {
      if (sites_.contains(s.id())) continue;
      Code code(s.loc(), context_.facts);
      wait_before(code, s);
      code.add(consume_inside(s));
      for (const Channel* channel : releases_[s.id()]) {
        if (channel->handled) {
          code.run(Opcode::FenceProxyAsync);
          code.run(Opcode::WarpSync);
        }
        release(code, *channel, value_of(channel->reader.slot));
        channel->reader.advance(code, channel->depth);
      }
      result.push_back(code.finish());
    }
    return block(result);
  }

  Stmt consume_inside(const Stmt& s) {
    if (!any_stmt(s, [&](const Stmt& part) { return sites_.contains(part.id()); })) return s;
    if (const auto* op = s.as<If>()) {
      return {s.loc(), If{op->condition, consume(op->then_body), consume(op->else_body)}};
    }
    const For& loop = *s.as<For>();
    if (can_carry_waits(loop)) return carry_waits(loop, s.loc());
    return {s.loc(), For{loop.var, loop.extent, consume(loop.body), LoopKind::Rolled, loop.stages}};
  }

  void wait_before(Code& code, const Stmt& s) {
    for (const Channel* channel : waits_[s.id()]) {
      code.run(Opcode::MbarrierWait, {address(channel->full, {value_of(channel->reader.slot)}),
                                      value_of(channel->reader.phase)});
      if (channel->gathers) code.run(Opcode::FenceProxyAsync);
    }
  }

  void release(Code& code, const Channel& channel, const Expr& slot) const {
    const Expr barrier = address(channel.empty, {slot});
    if (channel.multicast) {
      code.when(lt(context_.lane, pipes_.cluster()), [&] {
        code.run(Opcode::MbarrierArriveRemote, {barrier, context_.lane});
      });
    } else {
      code.when(context_.leader, [&] { code.run(Opcode::MbarrierArrive, {barrier}); });
    }
  }

  /// Whether nothing in a loop needs its GEMMs finished, and its pipes can spare a slot.
  bool can_carry_waits(const For& loop) {
    std::set<const Channel*> seen;
    return only_multiplies(loop) && std::ranges::all_of(statements(loop.body), [&](const Stmt& s) {
             for (const Channel* channel : releases_[s.id()]) {
               if (channel->depth < 2 || channel->handled || !seen.insert(channel).second)
                 return false;
             }
             return sites_.contains(s.id()) || !tile_filled_by(s);
           });
  }

  /// Each iteration starts its GEMMs, then waits for the previous iteration's and frees their
  /// slots, so the tensor cores always have the next instruction.
  Stmt carry_waits(For loop, const SourceLoc& loc) {
    Code code(loc, context_.facts);
    if (reads_memory(loop.extent)) loop.extent = code.let("count", loop.extent);
    std::vector<const Channel*> held;
    std::set<Buffer> accumulators;
    int gemms = 0;
    const auto release_previous = [&](const Expr& any) {
      code.when(any, [&] {
        for (const Channel* channel : held) {
          const Expr slot = value_of(channel->reader.slot);
          release(code, *channel, select(eq(slot, 0), i32(channel->depth), slot) - 1);
        }
      });
    };
    const Stmt body = code.capture([&] {
      for (const Stmt& s : statements(loop.body)) {
        if (!s.as<Gemm>() && !sites_.contains(s.id())) code.add(s);
        if (!s.as<Gemm>()) continue;
        Gemm gemm = *s.as<Gemm>();
        gemm.asynchronous = true;
        wait_before(code, s);
        code.add(Stmt(s.loc(), gemm));
        held.insert(held.end(), releases_[s.id()].begin(), releases_[s.id()].end());
        accumulators.insert(gemm.c.buffer);
        ++gemms;
      }
      code.run(Opcode::WgmmaWait, {}, {.count = gemms});
      release_previous(gt(loop.var, 0));
      for (const Channel* channel : held) channel->reader.advance(code, channel->depth);
    });

    for (const Buffer& accumulator : accumulators) pin(code, context_.registers(accumulator));
    code.add(For{loop.var, loop.extent, body, LoopKind::Rolled});
    code.run(Opcode::WgmmaWait, {}, {.count = 0});
    for (const Buffer& accumulator : accumulators) pin(code, context_.registers(accumulator));
    release_previous(gt(loop.extent, 0));
    return code.finish();
  }

  const Pipes& pipes_;
  GpuContext& context_;
  std::vector<Channel> channels_;
  std::optional<Channel> gate_;

  // By statement: the pipes' copies, and the first and last uses of a slot.
  std::map<const void*, Site> sites_;
  std::map<const void*, std::vector<const Channel*>> waits_, releases_;
};

}  // namespace

Roles split_roles(const Stmt& body, const Pipes& pipes, GpuContext& context) {
  if (pipes.empty()) return {{}, {}, {{}, body, {}}, {}};
  return Splitter(body, pipes, context).split(body);
}

}  // namespace tw
