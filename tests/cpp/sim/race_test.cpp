#include "sim/faults.h"

namespace tw::sim {
namespace {

/// A race on `element` between those two lines, in either order.
std::string race(const std::string& element, int a, int b, const std::string& reason) {
  const auto ordered = [&](int later, int earlier) {
    return cat("kernel.py:", later, ": race on ", element, ": .* at kernel.py:", later,
               " follows .* at kernel.py:", earlier, "; ", reason);
  };
  return cat('(', ordered(a, b), '|', ordered(b, a), ')');
}

struct SimRace : testing::Test, Rig {
  SimRace() : Rig(128) {}

  Stmt by(int number, const Stmts& stmts) const { return when(eq(thread, number), stmts); }
  Stmt read(const Expr& index) const { return line(20, put(r, 0, get(s, index))); }
  Stmt write(const Expr& index) const { return line(10, put(s, index, thread)); }

  Stmt start_barrier() const {
    return tw::block(
        {by(0, {op(MbarrierInit, {at(bar), i32(1)}), op(FenceBarrierInit)}), everyone});
  }
  Stmt load_tile() const {
    return by(0, {op(MbarrierArriveExpect, {at(bar), i32(s.storage_bytes())}),
                  line(30, op(TmaLoad, {at(s), tile_map, at(bar), i32(0), i32(0)}, {2}))});
  }
  Stmt store_tile() const {
    return by(0, {line(40, op(TmaStore, {at(s), tile_map, i32(0), i32(0)}, {2})), op(TmaCommit)});
  }
  Stmt wgmma(int columns = 8) const {
    const Expr operand = descriptor(at(s), 16, 1024, 128);
    return line(50, op(Wgmma, {at(acc), operand, operand, i32(0)}, {columns, F32}));
  }

  Buffer g = tensor("G", F32, {64, 32});
  Var tile_map = map(g, {32, 64}, 128);
  Buffer s = shared("S", F32, 2048);
  Buffer bar = shared("bar", U64, 1);
  Buffer r = local("r", F32, 4);
  Buffer acc = local("acc", F32, 8);
  Stmt everyone = sync(0, 128);
  Stmt arrived = op(MbarrierWait, {at(bar), i32(0)});
  Stmt fence = op(WgmmaFence);
  Stmt finish = tw::block({op(WgmmaCommit), op(WgmmaWait)});
};

TEST_F(SimRace, TheReportNamesBothAccesses) {
  body = {by(3, {write(i32(7))}), by(5, {read(i32(7))})};
  EXPECT_EQ(fault(),
            "kernel.py:20: race on S[7]: a read by thread 5 of block 0 at kernel.py:20 follows a "
            "write by thread 3 of block 0 at kernel.py:10; no barrier orders them, so put one "
            "between them, or give each thread its own elements");
}

TEST_F(SimRace, BetweenWarps) {
  expect_needed(
      *this, {everyone},
      [&](const Stmt& x) -> Stmts {
        return {write(thread), x, read(thread ^ 64)};
      },
      race("S.[0-9]+.", 10, 20, "no barrier"));
}

TEST_F(SimRace, BetweenLanes) {
  expect_needed(
      *this, {op(WarpSync)},
      [&](const Stmt& x) -> Stmts {
        return {write(thread), x, read(thread ^ 1)};
      },
      race("S.[0-9]+.", 10, 20, "no barrier"));
}

TEST_F(SimRace, AShuffleOrdersNothing) {
  body = {write(thread), op(Shuffle, {at(r), at(r), thread}), read(thread ^ 1)};
  expect_fault(*this, race("S.[0-9]+.", 10, 20, "no barrier"));
}

TEST_F(SimRace, TwoLanesOfOneStore) {
  body = {write(thread / 2)};
  expect_fault(*this, race("S.[0-9]+.", 10, 10, "no barrier"));
}

TEST_F(SimRace, AnyNumberOfThreadsMaySetAFlag) {
  grid = 6;
  body = {put(s, 0, i32(1)), read(i32(0)), put(g, 0, i32(1)), put(r, 0, get(g, 0))};
  expect_clean(*this);
  body = {line(10, put(g, 0, block))};
  expect_fault(*this, race("G.0, 0.", 10, 10, "nothing orders different blocks"));
}

TEST_F(SimRace, EveryoneWhoSetsAFlagMustFollowItsClearing) {
  const auto program = [&](const Stmt& x) -> Stmts {
    return {by(0, {line(10, put(s, 0, i32(0)))}), x,
            when(eq(thread % 32, 0), {line(20, put(s, 0, i32(1)))})};
  };
  expect_needed(*this, {everyone}, program, race("S.0.", 10, 20, "no barrier"));
}

TEST_F(SimRace, AFlagIsReadAfterSomeoneHasSetIt) {
  const auto program = [&](const Stmt& x) -> Stmts {
    return {when(lt(thread, 96), {line(10, put(s, 0, i32(1)))}), when(ge(thread, 64), {x}),
            by(96, {read(i32(0))})};
  };
  expect_needed(*this, {sync(1, 64)}, program, race("S.0.", 10, 20, "no barrier"));
}

TEST_F(SimRace, EveryReaderIsRemembered) {
  // Only the first three warps meet the writer.
  const auto program = [&](const Stmt& x) -> Stmts {
    return {read(i32(0)), x, when(lt(thread, 96), {sync(1, 96)}), by(0, {write(i32(0))})};
  };
  expect_needed(*this, {everyone}, program, race("S.0.", 10, 20, "no barrier"));
}

TEST_F(SimRace, OrderIsTransitive) {
  const auto program = [&](const Stmt& x) -> Stmts {
    return {by(0, {write(i32(0))}), when(lt(thread, 64), {x}),
            when(both(ge(thread, 32), lt(thread, 96)), {sync(2, 64)}), by(64, {read(i32(0))})};
  };
  expect_needed(*this, {sync(1, 64)}, program, race("S.0.", 10, 20, "no barrier"));
}

TEST_F(SimRace, AnArrivalSpeaksForItsOwnLaneOnly) {
  const auto program = [&](const Stmt& x) -> Stmts {
    return {start_barrier(), by(1, {write(i32(0))}), x, by(0, {op(MbarrierArrive, {at(bar)})}),
            by(64, {arrived, read(i32(0))})};
  };
  expect_needed(*this, {op(WarpSync)}, program, race("S.0.", 10, 20, "no barrier"));
}

TEST_F(SimRace, NeighbouringBytesAreApart) {
  const Buffer flags = tensor("flags", U8, {256});
  grid = 2;
  body = {put(flags, thread * 2 + block, thread)};
  expect_clean(*this);
}

TEST_F(SimRace, BetweenBlocksLongAfterTheFirstHasGone) {
  grid = 40;
  body = {when(lt(block, 39), {line(20, put(r, 0, get(g, 70)))}),
          when(eq(block, 39), {by(0, {line(10, put(g, 70, thread))})})};
  expect_fault(*this, race("G.2, 6.", 10, 20, "nothing orders different blocks"));
}

TEST_F(SimRace, BuffersThatShareTheirPlace) {
  const Buffer t("T", I16, Scope::Shared, {256});
  allocations.emplace_back(SourceLoc(), Allocate{t, 0});
  body = {by(0, {write(i32(2))}), by(1, {line(20, put(r, 0, get(t, 5)))})};
  expect_fault(*this, "kernel.py:20: race on T.5.");
}

TEST_F(SimRace, ACopyLastsUntilTheWaitThatCoversIt) {
  const auto program = [&](const Stmt& x) -> Stmts {
    return {line(30, op(CopyAsync, {at(s, thread), at(g, thread), i32(4)}, {4})),
            op(CopyAsyncCommit),
            x,
            op(CopyAsyncWait, {}, {1}),
            everyone,
            read(thread)};
  };
  expect_needed(*this, {op(CopyAsyncCommit)}, program, race("S.[0-9]+.", 20, 30, "no wait"));
}

TEST_F(SimRace, AWaitAfterTheBarrierIsTooLate) {
  const auto program = [&](const Stmt& x) -> Stmts {
    return {line(30, op(CopyAsync, {at(s, thread), at(g, thread), i32(4)}, {4})),
            op(CopyAsyncCommit),
            everyone,
            op(CopyAsyncWait),
            x,
            read(thread ^ 1)};
  };
  expect_needed(*this, {everyone}, program, race("S.[0-9]+.", 20, 30, "no barrier"));
}

TEST_F(SimRace, ATmaLoadLastsUntilItsPhaseIsSeen) {
  const auto program = [&](const Stmt& x) -> Stmts {
    return {start_barrier(), load_tile(), everyone, x, read(thread), arrived};
  };
  expect_needed(*this, {arrived}, program, race("S.[0-9]+.", 20, 30, "no wait"));
}

TEST_F(SimRace, ATmaLoadNeedsAFenceAndABarrierAfterReads) {
  const auto program = [&](const Stmt& x) -> Stmts {
    return {start_barrier(), read(thread), op(FenceProxyAsync), x, load_tile(), arrived};
  };
  const auto with_barrier = [&](const Stmt& x) -> Stmts {
    return {start_barrier(), read(thread), x, everyone, load_tile(), arrived};
  };
  expect_needed(*this, {op(FenceProxyAsync)}, with_barrier,
                race("S.[0-9]+.", 20, 30, ".*proxy fence"));
  expect_needed(*this, {everyone}, program, race("S.[0-9]+.", 20, 30, "no (barrier|wait)"));
}

TEST_F(SimRace, ATmaLoadNeedsAFenceAfterWrites) {
  const auto program = [&](const Stmt& x) -> Stmts {
    return {write(thread), x, start_barrier(), load_tile(), arrived};
  };
  expect_needed(*this, {op(FenceProxyAsync)}, program, race("S.0.", 10, 30, ".*proxy fence"));
}

TEST_F(SimRace, TheWriterMustFenceBeforeTheBarrier) {
  const auto program = [&](const Stmt& x) -> Stmts {
    return {op(FenceProxyAsync), write(thread),  x, everyone, op(FenceProxyAsync),
            store_tile(),        op(TmaWaitRead)};
  };
  expect_needed(*this, {op(FenceProxyAsync)}, program, race("S.1.", 10, 40, ".*proxy fence"));
}

TEST_F(SimRace, ACopyMustBeFinishedBeforeItIsFenced) {
  const auto program = [&](const Stmt& x) -> Stmts {
    return {line(30, op(CopyAsync, {at(s, thread), at(g, thread), i32(4)}, {4})),
            op(CopyAsyncCommit),
            op(FenceProxyAsync),
            op(CopyAsyncWait),
            x,
            everyone,
            fence,
            wgmma(),
            finish};
  };
  expect_needed(*this, {op(FenceProxyAsync)}, program, race("S.0.", 30, 50, ".*proxy fence"));
}

TEST_F(SimRace, ATmaStoreReadsUntilItsWait) {
  const auto program = [&](const Stmt& x) -> Stmts {
    return {store_tile(), x, everyone, write(thread), op(TmaWait)};
  };
  expect_needed(*this, {op(TmaWaitRead)}, program, race("S.[0-9]+.", 10, 40, "no (wait|barrier)"));
}

TEST_F(SimRace, ATmaStoreWritesUntilTheFullWait) {
  const auto program = [&](const Stmt& x) -> Stmts {
    return {store_tile(), op(TmaWaitRead), x, by(0, {line(20, put(r, 0, get(g, 33)))})};
  };
  expect_needed(*this, {op(TmaWait)}, program, race("G.1, 1.", 20, 40, "no wait"));
}

TEST_F(SimRace, AWgmmaReadsUntilItsWait) {
  const auto program = [&](const Stmt& x) -> Stmts {
    return {fence, wgmma(), x, everyone, by(0, {write(i32(0))}), finish};
  };
  expect_needed(*this, {finish}, program, race("S.0.", 10, 50, "no (wait|barrier)"));
}

TEST_F(SimRace, AWgmmaOwnsItsAccumulator) {
  const auto program = [&](const Stmt& x) -> Stmts {
    return {fence, wgmma(), x, line(20, put(r, 0, get(acc, 3))), finish};
  };
  expect_needed(*this, {finish}, program,
                "kernel.py:20: race on acc.3.: it is read while the wgmma at kernel.py:50");
}

TEST_F(SimRace, AWgmmaOwnsItsRegisterOperand) {
  const Stmt from_registers = line(
      50, op(WgmmaRegisters, {at(acc), at(r), descriptor(at(s), 16, 1024, 128), i32(0)}, {8, F32}));
  const auto program = [&](const Stmt& x) -> Stmts {
    return {fence, from_registers, op(WgmmaCommit), op(WgmmaWait, {}, {1}),
            x,     read(i32(0)),   finish};
  };
  expect_needed(*this, {op(WgmmaWait)}, program,
                "kernel.py:20: race on r.0.: it is written while the wgmma at kernel.py:50");
}

TEST_F(SimRace, OnlyWgmmasOfOneShapeChain) {
  const auto program = [&](const Stmt& x) -> Stmts {
    return {fence, wgmma(8), wgmma(8), x, wgmma(16), finish};
  };
  expect_needed(*this, {finish}, program, "kernel.py:50: race on acc.0.: .* another role or shape");
}

TEST_F(SimRace, AWgmmaNeedsAFenceAfterWritesToItsRegisters) {
  const auto program = [&](const Stmt& x) -> Stmts {
    return {fence, line(10, put(acc, 2, i32(0))), x, wgmma(), finish};
  };
  expect_needed(
      *this, {fence}, program,
      "kernel.py:50: wgmma needs a wgmma fence after the write to acc.2. at kernel.py:10");
}

TEST_F(SimRace, ABlockMustOutliveItsStores) {
  expect_needed(
      *this, {op(TmaWaitRead)},
      [&](const Stmt& x) -> Stmts {
        return {store_tile(), x};
      },
      "kernel.py:40: block 0 exits while S.[0-9]+. is in use: .* a TMA store's read by thread 0");
}

TEST_F(SimRace, ABlockMustOutliveItsLoads) {
  expect_needed(
      *this, {arrived},
      [&](const Stmt& x) -> Stmts {
        return {start_barrier(), load_tile(), x};
      },
      "kernel.py:30: block 0 exits while .* is in use: it has not waited for a TMA load");
}

TEST_F(SimRace, ABlockMustOutliveRemoteArrivals) {
  grid = launch.cluster = 2;
  const auto program = [&](const Stmt& x) -> Stmts {
    return {start_barrier(), op(ClusterSync),
            by(0, {line(60, op(MbarrierArriveRemote, {at(bar), block ^ 1}))}), x};
  };
  expect_needed(*this, {op(ClusterSync)}, program, "kernel.py:60: block [01] exits while");
}

TEST_F(SimRace, AnMbarrierIsPublishedLikeData) {
  const auto program = [&](const Stmt& x) -> Stmts {
    return {by(0, {line(10, op(MbarrierInit, {at(bar), i32(1)}))}), x,
            by(1, {line(20, op(MbarrierArrive, {at(bar)}))})};
  };
  expect_needed(*this, {everyone}, program, race("bar.0.", 10, 20, "no barrier"));
}

TEST_F(SimRace, TmaSeesAnMbarrierOnlyAfterAFence) {
  const auto program = [&](const Stmt& x) -> Stmts {
    return {by(0, {line(10, op(MbarrierInit, {at(bar), i32(1)})), x}), everyone, load_tile(),
            arrived};
  };
  expect_needed(*this, {op(FenceBarrierInit)}, program,
                race("bar.0.", 10, 30, "the initialisation needs a fence"));
}

/// One thread writes G[0] and raises a flag, for which another waits before it reads.
struct SimMessage : SimRace {
  Stmt atomic(int index, UpdateKind kind) const {
    return {{}, Update{flags, {i32(index)}, i32(1), BinaryOp::Add, seen, kind}};
  }
  Stmt raise(int index) const { return atomic(index, UpdateKind::Combine); }
  Stmt await(int index) const {
    return tw::block(
        {put(seen, 0, i32(0)),
         {{"kernel.py", 70}, While{eq(get(seen, 0), 0), atomic(index, UpdateKind::Read)}}});
  }
  Stmt in_block(int number, const Stmts& stmts) const { return when(eq(block, number), stmts); }

  Buffer flags = tensor("flags", I32, {2});
  Buffer seen = local("seen", I32, 1);
  Stmt send = line(10, put(g, 0, thread));
  Stmt receive = line(20, put(r, 0, get(g, 0)));
  Stmt memory_fence = op(FenceMemory);
  std::string unordered = race("G.0, 0.", 10, 20, "nothing orders different blocks");
};

TEST_F(SimMessage, NeedsAFenceOnEachSide) {
  grid = 2;
  const auto program = [&](const Stmt& release, const Stmt& acquire) -> Stmts {
    return {memory_fence, in_block(1, {by(0, {send, release, raise(0), memory_fence})}),
            in_block(0, {by(0, {await(0), acquire, receive})})};
  };
  expect_needed(
      *this, {memory_fence}, [&](const Stmt& x) { return program(x, memory_fence); }, unordered);
  expect_needed(
      *this, {memory_fence}, [&](const Stmt& x) { return program(memory_fence, x); }, unordered);
}

TEST_F(SimMessage, IsPassedOnByBarriersAndByOtherBlocks) {
  grid = 3;
  const auto program = [&](const Stmt& x) -> Stmts {
    return {in_block(2, {by(99, {send}), x, by(0, {memory_fence, raise(0)})}),
            in_block(1, {by(7, {await(0), memory_fence, raise(1)})}),
            in_block(0, {by(0, {await(1), memory_fence}), everyone, receive})};
  };
  expect_needed(*this, {everyone}, program, unordered);
}

TEST_F(SimMessage, ALaneThatSpinsLetsTheOthersOn) {
  const auto program = [&](const Stmt& x) -> Stmts {
    return {by(0, {await(0), memory_fence, receive}), by(1, {send, memory_fence, x})};
  };
  expect_needed(
      *this, {raise(0)}, program,
      "kernel.py:70: deadlock\n  thread 0 of block 0 at kernel.py:70: the loop changes nothing");
}

}  // namespace
}  // namespace tw::sim
