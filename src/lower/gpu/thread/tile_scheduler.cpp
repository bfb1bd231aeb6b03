#include "lower/gpu/thread/tile_scheduler.h"

#include <utility>

#include "ir/counters.h"
#include "lower/gpu/layout/conversions.h"

namespace tw {
namespace {

/// The words of a mailbox: two mbarriers and a tile's number.
enum Word : uint8_t { kFull, kEmpty, kTile, kWords };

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
      tiles_(std::move(tiles)),
      mailbox_(std::move(mailbox)),
      env_(env) {
  if (scheduling != TileScheduling::Dynamic) return;
  counter_ = Buffer(BufferInfo{.name = "tiles_taken",
                               .dtype = DType::I32,
                               .scope = Scope::Global,
                               .shape = {i32(1)},
                               .is_counter = true});
  host.add(Allocate{counter_});
  host.add(Let{has_counter_, is_present(counter_)});
}

void TileScheduler::run(Code& code, bool to_producer, const Play& play) const {
  if (scheduling_ == TileScheduling::Dynamic) return run_dynamically(code, to_producer, play);
  if (scheduling_ == TileScheduling::OneEach) return play(block_ / env_.kernel.splits);
  const Expr rounds = binary(BinaryOp::TruncDiv, tiles_ - 1 - block_, blocks_) + 1;
  code.loop("round", rounds, LoopKind::Rolled, [&](const Var& round) {
    const Var tile = code.let("tile", block_ + round * blocks_);
    env_.facts.define_index(tile, tiles_);
    play(tile);
  });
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
                   play(tile);
                   to_producer ? post() : collect();
                   code.store(phase, {i32(0)}, value_of(phase) ^ 1);
                 })});
}

}  // namespace tw
