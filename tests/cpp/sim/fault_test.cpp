#include <cmath>

#include "sim/faults.h"

namespace tw::sim {
namespace {

struct SimFault : testing::Test, Rig {
  SimFault() : Rig(128) {}

  Stmt first(const Stmts& stmts) const { return when(eq(thread, 0), stmts); }

  /// A load of a box of G that is sound but for what the arguments say.
  void load_box(const Var& map, int64_t offset, int column, int bytes) {
    body = {first({op(MbarrierInit, {at(bar), i32(1)}), op(FenceBarrierInit),
                   op(MbarrierArriveExpect, {at(bar), i32(bytes)}),
                   line(7, op(TmaLoad, {at(s, offset), map, at(bar), i32(column), i32(0)}, {2})),
                   line(8, op(MbarrierWait, {at(bar), i32(0)}))})};
  }

  Buffer g = tensor("G", F32, {4, 32});
  Buffer s = shared("S", F32, 512);
  Buffer bar = shared("bar", U64, 1);
  Buffer r = local("r", F32, 8);
};

TEST_F(SimFault, OutOfBounds) {
  body = {line(7, put(g, thread + 1, thread))};
  expect_fault(
      *this,
      "kernel.py:7: out of bounds: G.4, 0., but G spans 128 elements; .* .thread 127 of block 0.");
  body = {line(7, put(r, 0, get(s, thread - 1)))};
  expect_fault(*this,
               "kernel.py:7: out of bounds: S.-1., but S has the shape .512.; .* .thread 0 ");
  body = {line(7, put(r, 6, get(s, 0, 4)))};
  expect_fault(*this, "kernel.py:7: out of bounds: 4 elements from r.6.");
  body = {line(7, put(r, 0, get(g, i64(int64_t{1} << 62))))};
  expect_fault(*this, "kernel.py:7: out of bounds: G");
  body = {line(7, op(LoadMatrix, {at(r), at(s) + 4096}, {4}))};
  expect_fault(*this, "kernel.py:7: out of bounds: 4 elements from S.1024.");
  body = {line(7, op(LoadMatrix, {at(r), cast(U32, thread) + 5120}, {4}))};
  expect_fault(*this, "kernel.py:7: out of bounds: 16 bytes at byte 4[0-9]+ of shared memory");
  body = {first({line(7, op(CopyAsync, {at(s), at(g, 128), i32(16)}, {16}))})};
  expect_fault(*this, "kernel.py:7: out of bounds: 4 elements from G.4, 0.");
}

TEST_F(SimFault, GuardsAreLazy) {
  const Expr inside = lt(thread, 64);
  const Expr value = get(g, thread + 64);
  body = {when(both(inside, eq(value, 0)), {put(r, 0, i32(1))}),
          when(either(negation(inside), eq(value, 0)), {put(r, 0, i32(1))}),
          put(r, 0, select(eq(thread, 0), thread, 7 / thread))};
  expect_clean(*this);
}

TEST_F(SimFault, Misaligned) {
  body = {line(7, put(r, 0, get(g, 34, 4)))};
  expect_fault(*this, "kernel.py:7: misaligned access: 16 bytes at G.1, 2.");
  body = {first({line(7, put(s, 1, get(r, 0, 2)))})};
  expect_fault(*this, "kernel.py:7: misaligned access: 8 bytes at S.1.");
  body = {line(7, put(r, 2, get(s, 0, 4)))};
  expect_fault(*this, "kernel.py:7: misaligned access: 16 bytes at r.2.");
  body = {line(7, op(LoadMatrix, {at(r), at(s, 2)}, {1}))};
  expect_fault(*this, "kernel.py:7: misaligned access: 16 bytes at S.2.");
}

TEST_F(SimFault, DivisionByZero) {
  body = {line(7, put(r, 0, 7 % (thread - 70)))};
  expect_fault(*this, "kernel.py:7: division by zero .thread 70 of block 0.");
}

TEST_F(SimFault, FreshMemoryIsPoisoned) {
  body = {first({put(g, 0, get(s, 5)), put(r, 0, i32(1)), put(g, 1, get(r, 1))})};
  const Tensor result = simulate().at(g);
  EXPECT_TRUE(std::isnan(result.number(0)));
  EXPECT_TRUE(std::isnan(result.number(1)));
}

TEST_F(SimFault, AllocatingAgainPoisonsLocalsButNotSharedMemory) {
  const Buffer tile("tile", F32, Scope::Shared, {1});
  const Buffer own("own", F32, Scope::Local, {1});
  body = {first({loop(2, [&](const Expr& i) -> Stmts {
    return {Stmt({}, Allocate{tile, 0}), Stmt({}, Allocate{own}),
            when(eq(i, 0), {put(tile, 0, i32(5)), put(own, 0, i32(5))},
                 {put(g, 0, get(tile, 0)), put(g, 1, get(own, 0))})};
  })})};
  const Tensor result = simulate().at(g);
  EXPECT_EQ(result.number(0), 5);
  EXPECT_TRUE(std::isnan(result.number(1)));
}

TEST_F(SimFault, ADeadlockSaysWhoWaitsForWhat) {
  body = {first({op(MbarrierInit, {at(bar), i32(3)}), op(MbarrierArrive, {at(bar)})}), sync(0, 128),
          when(lt(thread, 64), {line(7, op(MbarrierWait, {at(bar), i32(0)}))}),
          line(9, sync(0, 128))};
  EXPECT_EQ(
      fault(),
      "kernel.py:7: deadlock\n"
      "  threads 0-63 of block 0 at kernel.py:7: phase 0 of the mbarrier bar[0] lacks 2 of 3 "
      "arrivals and 0 bytes\n"
      "  threads 64-127 of block 0 at kernel.py:9: barrier 0 has 64 of 128 threads\n"
      "  check the wait's parity, and the mbarrier's count against the arrivals at kernel.py:1");
}

TEST_F(SimFault, ALoopThatCountsIsNoHang) {
  body = {put(r, 0, i32(0)), {{}, While{lt(get(r, 0), 300), put(r, 0, get(r, 0) + 1)}}};
  expect_clean(*this);
}

TEST_F(SimFault, ByteCountsMustAddUp) {
  const Var box = map(g, {32, 8});
  load_box(box, 0, 0, 1024);
  expect_clean(*this);
  load_box(box, 0, 0, 512);  // The box is clipped, but counts in full.
  expect_fault(*this, "kernel.py:8: deadlock.* lacks 0 of 1 arrivals and -512 bytes");
}

TEST_F(SimFault, TheRulesOfTma) {
  const auto expect_refusal = [&](const Var& box, int64_t offset, int column, const char* text) {
    load_box(box, offset, column, 0);
    expect_fault(*this, cat("kernel.py:7: .*", text));
  };
  expect_refusal(map(g, {4, 1}), 16, 0, "S.16. must start on a multiple of 128 bytes");
  expect_refusal(map(g, {32, 1}, 128), 128, 0, "must start on a multiple of 1024 bytes");
  expect_refusal(map(g, {4, 1}), 0, 2, "starts at column 2 of G");
  expect_refusal(map(g, {3, 1}), 0, 0, "a row of its box has 12 bytes, not a multiple of 16");
  expect_refusal(map(g, {32, 1}, 64), 0, 0, "128 bytes, but its swizzle 64");
  expect_refusal(map(g, {4, 257}), 0, 0, "a side of its box is 257");
  expect_refusal(map(tensor("odd", F32, {4, 5}), {4, 1}), 0, 0, "odd is invalid: a stride is 20");
  body = {first({line(7, op(TmaStore, {at(s), map(g, {4, 1}), i32(0), i32(-1)}, {2}))})};
  expect_fault(*this, "kernel.py:7: out of bounds: a TMA store at a negative coordinate");
}

TEST_F(SimFault, AnMbarrierMustBeSound) {
  const Stmt init = op(MbarrierInit, {at(bar), i32(1)});
  const Stmt arrive = line(7, op(MbarrierArrive, {at(bar)}));
  body = {first({arrive})};
  expect_fault(*this, "kernel.py:7: the mbarrier bar.0. of block 0 is not initialised");
  body = {first({init, put(bar, 0, i32(0)), arrive})};
  expect_fault(*this, "kernel.py:7: the mbarrier bar.0. of block 0 has been overwritten");
  body = {first({init, op(MbarrierArriveExpect, {at(bar), i32(16)}), arrive})};
  expect_fault(*this, "kernel.py:7: too many arrivals at bar.0.");
  body = {first({init, line(7, op(MbarrierArriveRemote, {at(bar), i32(1)}))})};
  expect_fault(*this, "kernel.py:7: a cluster of 1 has no block of rank 1");
}

TEST_F(SimFault, NamedBarriersMustAgree) {
  body = {when(lt(thread, 32), {line(7, sync(1, 96))}, {line(7, sync(1, 128))})};
  expect_fault(*this, "kernel.py:7: barrier 1 counts (96|128) threads here, but (128|96) at");
  body = {line(7, sync(1, 40))};
  expect_fault(*this, "kernel.py:7: barrier 1 must count whole warps");
  body = {line(7, sync(16, 128))};
  expect_fault(*this, "kernel.py:7: there is no barrier 16");
}

TEST_F(SimFault, CollectivesNeedEveryLane) {
  body = {when(ne(thread, 40), {op(WarpSync)})};  // It does not wait for lanes that have exited.
  expect_clean(*this);
  for (const Stmt& collective : {sync(0, 128), op(LoadMatrix, {at(r), at(s)}, {1})}) {
    body = {when(ne(thread, 40), {line(7, collective)})};
    expect_fault(*this, "kernel.py:7: .* needs the whole warp, but 1 of its lanes went past it");
  }
  launch.threads = 48;
  body = {line(7, op(Mma, {at(r), at(r), at(r)}, {0, F16}))};
  expect_fault(*this, "kernel.py:7: .* needs a warp of 32 lanes .threads 32-47 ");
}

TEST_F(SimFault, AWarpgroupActsAsOne) {
  body = {when(lt(thread, 96), {line(7, op(WgmmaFence))})};
  expect_fault(*this, "kernel.py:7: .* needs a whole warpgroup, but only 3 of its warps ran it");
  const Expr operand = descriptor(at(s), 16, 0, 16);
  body = {op(WgmmaFence),
          line(7, op(Wgmma, {at(r), operand, operand + cast(U64, thread / 32), i32(0)}, {8, F16}))};
  expect_fault(*this, "kernel.py:7: the warps of a warpgroup disagree on the operands");
}

TEST_F(SimFault, TheRegisterBudgetMustAddUp) {
  launch.threads = 384;
  launch.blocks_per_sm = 1;
  const auto split = [&](int producer, int consumer) {
    body = {when(lt(thread, 128), {op(ReleaseRegisters, {}, {producer})},
                 {line(7, op(AcquireRegisters, {}, {consumer}))})};
  };
  split(40, 232);
  expect_clean(*this);
  split(40, 240);
  expect_fault(*this, "kernel.py:7: deadlock.* wants 240 registers a thread, up from 168");
  split(24, 160);
  expect_fault(*this, "kernel.py:7: setmaxnreg cannot raise 168 registers to 160");
}

TEST_F(SimFault, TheTargetMustHaveWhatIsUsed) {
  target = GpuTarget::named("sm_80");
  body = {line(7, op(FenceProxyAsync))};
  expect_fault(*this, "kernel.py:7: sm_80 has no instruction");
  launch.shared_bytes = 200'000;
  expect_fault(*this, "kernel.py:1: cannot launch kernel: it needs 200000 bytes of shared memory");
}

}  // namespace
}  // namespace tw::sim
