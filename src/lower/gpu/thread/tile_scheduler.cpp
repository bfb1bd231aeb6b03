#include "lower/gpu/thread/tile_scheduler.h"

#include <utility>

#include "ir/counters.h"
#include "lower/gpu/layout/conversions.h"

namespace tw {
namespace {

/// The words of a mailbox: two mbarriers and a tile's number.
enum Word : uint8_t { kFull, kEmpty, kTile, kWords };

/// Fewer gangs would share the work less evenly, and more would share less in L2.
constexpr int kGangs = 22;

Expr quotient(const Expr& a, const Expr& b) { return binary(BinaryOp::TruncDiv, a, max(b, 1)); }

Substitution whole(const TileShare& share) {
  if (!share.iterations) return {};
  return {{share.first, i32(0)}, {share.end, share.iterations}, {share.slot, i32(0)}};
}

}  // namespace

Buffer make_mailbox() { return {"mailbox", DType::U64, Scope::Shared, {kWords}}; }

void open_mailbox(Code& code, const Buffer& mailbox, const GpuEnv& env) {
  code.allocate(mailbox);
  code.when(both(eq(env.warp, 0), env.leader), [&] {
    code.run(Opcode::MbarrierInit, {address(mailbox, {i32(kFull)}), i32(1)});
    code.run(Opcode::MbarrierInit, {address(mailbox, {i32(kEmpty)}), i32(env.whole_warps())});
  });
}

TileScheduler::TileScheduler(TileScheduling scheduling, const Launch& launch, Expr tiles,
                             Buffer mailbox, Code& host, const GpuEnv& env)
    : scheduling_(scheduling),
      block_(launch.block),
      blocks_(launch.block_count),
      cluster_(launch.cluster),
      tiles_(std::move(tiles)),
      mailbox_(std::move(mailbox)),
      env_(env) {
  if (scheduling == TileScheduling::Dynamic) {
    counter_ = host.allocate(Buffer(BufferInfo{.name = "tiles_taken",
                                               .dtype = DType::I32,
                                               .scope = Scope::Global,
                                               .shape = {i32(1)},
                                               .is_counter = true}));
  } else {
    for_each<Allocate>(env.kernel.body, [&](const Allocate& op) {
      if (op.buffer->is_counter) counter_ = op.buffer;
    });
  }
  if (counter_) host.add(Let{has_counter_, is_present(counter_)});
}

void TileScheduler::run(Code& code, bool to_producer, const Play& play) const {
  if (scheduling_ == TileScheduling::Dynamic) return run_dynamically(code, to_producer, play);
  if (scheduling_ == TileScheduling::OneEach)
    return play(block_ / env_.kernel.splits, whole(env_.kernel.share));
  if (counter_) return run_streaming(code, play);
  const Expr rounds = quotient(tiles_ - 1 - block_, blocks_) + 1;
  code.loop("round", rounds, LoopKind::Rolled, [&](const Var& round) {
    const Var tile = code.let("tile", block_ + round * blocks_);
    env_.facts.define_index(tile, tiles_);
    play(tile, whole(env_.kernel.share));
  });
}

/// Neighbouring blocks form gangs, which stay in step on neighbouring tiles and so share their
/// operands in L2. The iterations of the last two waves lie in a row, of which each gang takes an
/// equal piece. It goes through that from the end: so it first begins the tiles that the next gang
/// finishes, and last finishes those that the one before began. No piece is shorter than a tile, so
/// nobody has long to wait; and only for a block that was started earlier.
void TileScheduler::run_streaming(Code& code, const Play& play) const {
  const TileShare& share = env_.kernel.share;
  const Expr& length = share.iterations;
  const auto variable = [&](const char* name, const Expr& value) {
    Buffer buffer = code.local(name, DType::I32);
    code.store(buffer, {i32(0)}, value);
    return buffer;
  };
  const Var gang = code.let("gang", max(blocks_ / (kGangs * cluster_), 1) * cluster_);
  const Buffer wave = variable("wave", i32(0));
  const Buffer waves = variable("waves", quotient(tiles_ - 1 - block_, blocks_) + 1);
  const Buffer from = variable("from", i32(0));
  const Buffer to = variable("to", i32(0));
  code.when(both(has_counter_, both(lt(blocks_, tiles_), le(blocks_, share.slots))), [&] {
    code.store(waves, {i32(0)}, quotient(tiles_, blocks_) - 1);
    const Var gangs = code.let("gangs", quotient(blocks_, gang));
    const Var mine = code.let("mine", quotient(block_, gang));
    const Expr left = tiles_ - value_of(waves) * blocks_;
    const Var all = code.let("iterations", (quotient(left - 1, gang) + 1) * length);
    code.store(from, {i32(0)}, quotient(min(mine, gangs) * all, gangs));
    code.store(to, {i32(0)}, quotient(min(mine + 1, gangs) * all, gangs));
  });

  const Expr is_whole = lt(value_of(wave), value_of(waves));
  const auto either_way = [&](const char* name, const Expr& if_whole, const Expr& if_cut) {
    return code.let(name, max(select(is_whole, if_whole, if_cut), 0));
  };
  const Stmt step = code.capture([&] {
    const Var last = either_way("last", i32(0), quotient(value_of(to) - 1, length));
    const Expr start = last * length;
    const Expr base = value_of(wave) * blocks_;
    const Var tile =
        either_way("tile", base + block_, base + (last - quotient(block_, gang)) * gang + block_);
    const Var first = either_way("first", i32(0), value_of(from) - start);
    const Var end = either_way("end", length, value_of(to) - start);
    const Var slot = code.let("relay", select(gt(first, 0), block_, block_ + gang));
    code.when(
        is_whole, [&] { code.store(wave, {i32(0)}, value_of(wave) + 1); },
        [&] { code.store(to, {i32(0)}, start); });
    code.when(lt(tile, tiles_), [&] {
      env_.facts.define_index(tile, tiles_);
      play(tile, {{share.first, first}, {share.end, end}, {share.slot, slot}});
    });
  });
  code.add(While{either(is_whole, lt(value_of(from), value_of(to))), step});
}

/// A block's first tile has its own number. After each tile it takes a ticket for another, so there
/// are as many tickets as tiles, and whoever takes the last can set the counter back. ir/counters.h
/// says what happens without a counter.
void TileScheduler::run_dynamically(Code& code, bool to_producer, const Play& play) const {
  const Buffer next = code.local("next_tile", DType::I32);
  const Buffer phase = code.local("mail_phase", DType::I32);
  const Expr full = address(mailbox_, {i32(kFull)});
  const Expr empty = address(mailbox_, {i32(kEmpty)});
  const Var passing = code.let(
      "passing", select(has_counter_, i32(0), min(tiles_ / kPartsWithoutCounter, blocks_ - 1)));
  const Expr lasting = blocks_ - passing;
  const auto take_ticket = [&] {
    code.add(Update{counter_, {i32(0)}, i32(1), BinaryOp::Add, next});
    code.when(eq(value_of(next), tiles_ - 1), [&] {
      code.add(Update{counter_, {i32(0)}, i32(0), BinaryOp::Add, {}, UpdateKind::Replace});
    });
    code.store(next, {i32(0)}, min(value_of(next), tiles_ - blocks_) + blocks_);
  };
  const auto post = [&] {
    code.when(has_counter_, take_ticket, [&] {
      const Expr goes_on =
          both(lt(block_, lasting), lt(value_of(next), tiles_ - passing - lasting));
      code.store(next, {i32(0)}, select(goes_on, value_of(next) + lasting, tiles_));
    });
    code.run(Opcode::MbarrierWait, {empty, value_of(phase) ^ 1});
    code.store(mailbox_, {i32(kTile)}, value_of(next));
    code.run(Opcode::MbarrierArrive, {full});
  };
  const auto collect = [&] {
    code.run(Opcode::MbarrierWait, {full, value_of(phase)});
    code.store(next, {i32(0)},
               shuffle(code, cast(DType::I32, load(mailbox_, {i32(kTile)})), i32(0)));
    code.run(Opcode::WarpSync);
    code.when(env_.leader, [&] { code.run(Opcode::MbarrierArrive, {empty}); });
  };

  code.store(next, {i32(0)}, select(lt(block_, lasting), block_, tiles_ - (blocks_ - block_)));
  code.store(phase, {i32(0)}, i32(0));
  code.add(While{lt(value_of(next), tiles_), code.capture([&] {
                   const Var tile = code.let("tile", value_of(next));
                   env_.facts.define_index(tile, tiles_);
                   play(tile, whole(env_.kernel.share));
                   to_producer ? post() : collect();
                   code.store(phase, {i32(0)}, value_of(phase) ^ 1);
                 })});
}

}  // namespace tw
