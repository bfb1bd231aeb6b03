#include "conformance/cases.h"
#include "support/integer.h"

namespace tw::sim {
namespace {

/// Each team of threads reverses its numbers through shared memory.
Experiment reverse(int threads, int team, Opcode opcode) {
  Experiment e(threads);
  const Buffer s = e.shared("s", I32, threads);
  const Buffer out = e.output(
      I32, tabulate(threads, [&](int i) { return i / team * team + team - 1 - i % team; }));
  const Expr id = team == threads ? i32(0) : e.thread / team + 1;
  e.body = {put(s, e.thread, e.thread),
            opcode == WarpSync ? op(WarpSync) : op(BarrierSync, {id, i32(round_up(team, 32))}),
            put(out, e.thread, get(s, e.thread / team * team + (team - 1) - e.thread % team))};
  return e;
}

Experiment shuffle() {
  Experiment e(64);
  const Buffer r = e.local("r", I32, 2);
  const Buffer out =
      e.output(I32, tabulate(64, [](int i) { return 100 + i / 32 * 32 + (5 * i + 3) % 32; }));
  e.body = {put(r, 0, e.thread + 100), op(Shuffle, {at(r, 1), at(r), e.thread * 5 + 3}),
            put(out, e.thread, get(r, 1))};
  return e;
}

/// The first warp holds the numbers from -37 to -6, and the second those from -5 to 26.
Experiment reduce(BinaryOp by, DType dtype, int first, int second) {
  Experiment e(64);
  const Buffer r = e.local("r", I32, 2);
  const Buffer out = e.output(I32, tabulate(64, [&](int i) { return i < 32 ? first : second; }));
  e.body = {put(r, 0, e.thread - 37),
            op(Reduce, {at(r, 1), at(r)}, {.count = static_cast<int>(by), .dtype = dtype}),
            put(out, e.thread, get(r, 1))};
  return e;
}

/// Hints beside it change nothing.
Experiment ballot() {
  Experiment e(64);
  const Buffer r = e.local("r", U32, 1);
  const Buffer out =
      e.output(U32, tabulate(64, [](int i) { return i < 32 ? 0xB6DB6DB6 : 0x6DB6DB6D; }));
  e.body = {op(Prefetch, {at(out, e.thread)}), op(Sleep, {}, {.count = 100}),
            op(Ballot, {at(r), e.thread % 3}), put(out, e.thread, get(r, 0))};
  return e;
}

/// Lanes need not run together, so only a thread's own bit is certain.
Experiment active_lanes() {
  Experiment e(64);
  const Buffer r = e.local("r", U32, 1);
  const Buffer out = e.output(U32, Numbers(64, 1));
  const Expr shifted = binary(BinaryOp::Shr, get(r, 0), cast(U32, e.thread % 32));
  e.body = {op(ActiveLanes, {at(r)}), put(out, e.thread, binary(BinaryOp::And, shifted, 1))};
  return e;
}

Experiment match(int bits) {
  Experiment e(64);
  const Buffer r = e.local("r", U32, 1);
  const Buffer out = e.output(U32, tabulate(64, [&](int i) {
                                uint32_t same = 0;
                                for (int lane = 0; lane < 32; ++lane) {
                                  const int other = i / 32 * 32 + lane;
                                  if ((i * i * 24 + i / 16) % (1 << bits) ==
                                      (other * other * 24 + other / 16) % (1 << bits))
                                    same |= 1U << lane;
                                }
                                return same;
                              }));
  e.body = {op(Match, {at(r), e.thread * e.thread * 24 + e.thread / 16}, {.count = bits}),
            put(out, e.thread, get(r, 0))};
  return e;
}

/// Counts the lanes that are elected once, and those that are elected twice.
Experiment elect() {
  Experiment e(64);
  const Buffer r = e.local("r", I32, 4);
  const Buffer out = e.output(I32, Numbers(64, 101));
  e.body = {op(Elect, {at(r)}),
            op(Elect, {at(r, 1)}),
            put(r, 0, get(r, 0) + get(r, 0) * get(r, 1) * 100),
            put(r, 2, i32(0)),
            loop(32,
                 [&](const Expr& lane) -> Stmts {
                   return {op(Shuffle, {at(r, 3), at(r), lane}), put(r, 2, get(r, 2) + get(r, 3))};
                 }),
            put(out, e.thread, get(r, 2))};
  return e;
}

/// The blocks of a pair swap values, while their second warps have exited.
Experiment cluster_barrier() {
  Experiment e(64, 4);
  e.launch.cluster = 2;
  const Buffer mail = e.output(I32, tabulate(128, [](int i) { return i; }));
  const Buffer out = e.output(I32, tabulate(128, [](int i) { return i ^ 32; }));
  const Expr i = e.block * 32 + e.thread;
  e.body = {
      when(lt(e.thread, 32), {put(mail, i, i), op(ClusterSync), put(out, i, get(mail, i ^ 32))})};
  return e;
}

/// One warp hands five rounds of values to another through a single slot.
Experiment phases() {
  Experiment e(64);
  const Buffer bars = e.shared("bars", U64, 2);
  const Buffer slot = e.shared("slot", I32, 32);
  const Buffer out = e.output(I32, tabulate(160, [](int i) { return i ^ 31; }));
  const Stmt produce = loop(5, [&](const Expr& i) -> Stmts {
    return {op(MbarrierWait, {at(bars, 1), i % 2 ^ 1}), put(slot, e.thread, i * 32 + e.thread),
            op(MbarrierArrive, {at(bars)})};
  });
  const Stmt consume = loop(5, [&](const Expr& i) -> Stmts {
    return {op(MbarrierWait, {at(bars), i % 2}),
            put(out, i * 32 + e.thread - 32, get(slot, 63 - e.thread)), op(WarpSync),
            when(eq(e.thread, 40), {op(MbarrierArrive, {at(bars, 1)})})};
  });
  e.body = {when(eq(e.thread, 0),
                 {op(MbarrierInit, {at(bars), i32(32)}), op(MbarrierInit, {at(bars, 1), i32(1)})}),
            sync(0, 64), when(lt(e.thread, 32), {produce}, {consume})};
  return e;
}

/// Each block's wait ends only if every block of the cluster has arrived at it once.
Experiment remote_arrival() {
  Experiment e(32, 8);
  e.launch.cluster = 4;
  const Buffer bar = e.shared("bar", U64, 1);
  const Buffer out = e.output(I32, tabulate(8, [](int i) { return i; }));
  e.body = {when(eq(e.thread, 0), {op(MbarrierInit, {at(bar), i32(4)}), op(FenceBarrierInit)}),
            op(ClusterSync), when(lt(e.thread, 4), {op(MbarrierArriveRemote, {at(bar), e.thread})}),
            op(MbarrierWait, {at(bar), i32(0)}),
            when(eq(e.thread, 0), {put(out, e.block, e.block)})};
  return e;
}

Experiment register_budget() {
  Experiment e(384);
  e.launch.blocks_per_sm = 1;
  const Buffer out = e.output(I32, tabulate(384, [](int i) { return i < 128 ? 24 : 240; }));
  e.body = {when(lt(e.thread, 128), {op(ReleaseRegisters, {}, {24}), put(out, e.thread, i32(24))},
                 {op(AcquireRegisters, {}, {240}), put(out, e.thread, i32(240))})};
  return e;
}

/// One warp leaves word for another, and does not wait for it.
Experiment arrive_without_waiting() {
  Experiment e(64);
  const Buffer s = e.shared("s", I32, 32);
  const Buffer out = e.output(I32, tabulate(32, [](int i) { return 31 - i; }));
  e.body = {when(lt(e.thread, 32),
                 {put(s, e.thread, e.thread), op(BarrierArrive, {i32(5), i32(64)})},
                 {sync(5, 64), put(out, e.thread - 32, get(s, 63 - e.thread))})};
  return e;
}

/// The upper lanes of a warp pass values among themselves.
Experiment some_lanes() {
  Experiment e(32);
  const Buffer s = e.shared("s", I32, 32);
  const Buffer r = e.local("r", I32, 1);
  const Buffer out = e.output(I32, tabulate(16, [](int i) { return 16 + (i ^ 3); }));
  const Expr mask = constant(U32, 0xFFFF0000);
  e.body = {when(
      ge(e.thread, 16),
      {put(s, e.thread, e.thread), op(WarpSync, {mask}, {1}), put(r, 0, get(s, e.thread ^ 1)),
       op(Shuffle, {at(r), at(r), e.thread ^ 2, mask}, {1}), put(out, e.thread - 16, get(r, 0))})};
  return e;
}

Experiment grid_barrier() {
  Experiment e(32, 7);
  e.launch.cooperative = true;
  const Buffer mail = e.output(I32, tabulate(7, [](int i) { return (i + 1) % 7; }));
  const Buffer out = e.output(I32, tabulate(7, [](int i) { return (i + 1) % 7; }));
  e.body = {
      when(eq(e.thread, 0), {put(mail, e.block, e.block), op(FenceMemory, {}, {1}), op(GridSync),
                             put(out, e.block, get(mail, (e.block + 1) % 7)), op(FenceMemory),
                             op(GridSync), put(mail, e.block, get(out, e.block))})};
  return e;
}

/// A phase that waits for one warp's cp.async and for a box, whose bytes are announced apart.
Experiment copies_on_an_mbarrier() {
  Experiment e(64);
  const Buffer in = e.tensor("in", I32, {64}, tabulate(64, [](int i) { return i; }));
  const Buffer s = e.shared("s", I32, 64);
  const Buffer bar = e.shared("bar", U64, 1);
  const Var map = e.map(in, {32});
  const Buffer out = e.output(I32, tabulate(64, [](int i) { return 63 - i; }));
  e.body = {when(eq(e.thread, 0), {op(MbarrierInit, {at(bar), i32(32)}), op(FenceBarrierInit)}),
            sync(0, 64),
            when(eq(e.thread, 0), {op(MbarrierExpect, {at(bar), i32(128)}),
                                   op(TmaLoad, {at(s, 32), map, at(bar), i32(32)}, {1})}),
            when(lt(e.thread, 32), {op(CopyAsync, {at(s, e.thread), at(in, e.thread), i32(4)}, {4}),
                                    op(CopyAsyncArrive, {at(bar)})}),
            op(MbarrierWait, {at(bar), i32(0)}, {1}),
            put(out, e.thread, get(s, 63 - e.thread))};
  return e;
}

}  // namespace

Cases synchronisation_cases() {
  return {{"block_barrier", [] { return reverse(256, 256, BarrierSync); }},
          {"block_barrier_of_48", [] { return reverse(48, 48, BarrierSync); }},
          {"named_barriers", [] { return reverse(192, 64, BarrierSync); }},
          {"warp_sync", [] { return reverse(64, 32, WarpSync); }},
          {"warp_sync_of_20", [] { return reverse(20, 20, WarpSync); }},
          {"shuffle", shuffle},
          {"reduce_sum", [] { return reduce(BinaryOp::Add, I32, -688, 336); }},
          {"reduce_min", [] { return reduce(BinaryOp::Min, I32, -37, -5); }},
          {"reduce_max", [] { return reduce(BinaryOp::Max, I32, -6, 26); }},
          {"reduce_unsigned_min", [] { return reduce(BinaryOp::Min, U32, -37, 0); }},
          {"reduce_unsigned_max", [] { return reduce(BinaryOp::Max, U32, -6, -1); }},
          {"reduce_and", [] { return reduce(BinaryOp::And, U32, -64, 0); }},
          {"reduce_or", [] { return reduce(BinaryOp::Or, U32, -1, -1); }},
          {"reduce_xor", [] { return reduce(BinaryOp::Xor, U32, 32, -32); }},
          {"ballot", ballot},
          {"active_lanes", active_lanes},
          {"match_5", [] { return match(5); }},
          {"match_8", [] { return match(8); }},
          {"some_lanes", some_lanes},
          {"arrive_without_waiting", arrive_without_waiting},
          {"grid_barrier", grid_barrier},
          {"copies_on_an_mbarrier", copies_on_an_mbarrier},
          {"elect", elect},
          {"cluster_barrier", cluster_barrier},
          {"mbarrier_phases", phases},
          {"mbarrier_remote_arrival", remote_arrival},
          {"setmaxnreg", register_budget}};
}

}  // namespace tw::sim
