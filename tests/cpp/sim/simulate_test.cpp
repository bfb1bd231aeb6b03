#include <set>

#include "sim/faults.h"
#include "sim/undefined_tracker.h"

namespace tw::sim {
namespace {

/// y[i + shift] = x[i] for 32 values of i, in rows of `width`, on memory that the test provides.
std::string shifted_copy(Memory x_memory, Memory y_memory, int32_t shift) {
  const Var offset("offset");
  const Var width("width");
  const Buffer x("x", I32, Scope::Global, {64});
  const Buffer y(BufferInfo{"y", I32, Scope::Global, {i32(8), width}});
  Launch launch{"copy", {x, y, offset, width}, i64(1), Var("b"), Var("n"), Var("t"), {}, 32};
  launch.body = line(3, put(y, launch.thread + 8 + offset, get(x, launch.thread)));
  UndefinedTracker tracker;
  try {
    simulate(launch, 1, {x_memory, y_memory, Scalar{static_cast<uint32_t>(shift)}, Scalar{5}},
             GpuTarget::named("sm_80"), {}, tracker);
    return "";
  } catch (const KernelFault& fault) {
    return fault.what();
  }
}

TEST(Simulate, TensorsThatOverlapAreWatchedAsOne) {
  Tensor a(I32, 64);
  Tensor b(I32, 64);
  a.set_number(0, 9);
  EXPECT_EQ(shifted_copy(a.memory(), b.memory(), -1), "");
  EXPECT_EQ(b.number(7), 9);
  EXPECT_EQ(shifted_copy(a.memory(), a.memory(), -8), "");
  EXPECT_THAT(shifted_copy(a.memory(), a.memory(), -1),
              testing::StartsWith("kernel.py:3: race on y[1, 2]: a write by thread 0"));
}

TEST(Simulate, APersistentLaunchGetsTheResidentBlocks) {
  Rig rig(1, 10);
  const Buffer out = rig.tensor("out", I32, {10});
  rig.body = {put(out, rig.block, rig.blocks)};
  EXPECT_EQ(rig.simulate().at(out).numbers(), Numbers(10, 10));
  rig.launch.persistent = true;
  EXPECT_EQ(rig.simulate().at(out).numbers(), Numbers({4, 4, 4, 4, 0, 0, 0, 0, 0, 0}));
  rig.grid = 0;
  EXPECT_EQ(rig.simulate().at(out).numbers(), Numbers(10, 0));
}

TEST(Simulate, TheSeedDecidesTheOrderOfWarps) {
  Rig rig(128);
  rig.body = {put(rig.local("r", I32, 1), 0, rig.thread / (rig.thread % 32))};
  std::set<std::string> firsts;
  for (int seed = 0; seed < 32; ++seed) {
    firsts.insert(rig.fault(seed));
    EXPECT_EQ(rig.fault(seed), rig.fault(seed));
  }
  EXPECT_EQ(firsts.size(), 4);
}

TEST(Simulate, LanesWaitIndependently) {
  // A token passes from lane to lane, downwards, through one mbarrier each.
  Rig rig(32);
  const Buffer bars = rig.shared("bars", U64, 32);
  const Buffer count = rig.tensor("count", I32, {1});
  const Buffer out = rig.tensor("out", I32, {32});
  const Expr lane = rig.thread;
  rig.body = {op(MbarrierInit, {at(bars, lane), i32(1)}),
              op(WarpSync),
              op(MbarrierWait, {at(bars, lane), cast(I32, eq(lane, 31))}),
              put(out, lane, get(count, 0)),
              put(count, 0, get(count, 0) + 1),
              when(gt(lane, 0), {op(MbarrierArrive, {at(bars, lane - 1)})})};
  EXPECT_EQ(rig.simulate().at(out).numbers(), tabulate(32, [](int i) { return 31 - i; }));
}

TEST(Simulate, VectorsAreCastAndChosenElementByElement) {
  Rig rig(4);
  const Buffer in = rig.tensor("in", I8, {8}, {-1, 2, -3, 4, -5, 6, -7, 8});
  const Buffer out = rig.tensor("out", F32, {16});
  const Expr chosen =
      select(lt(rig.thread, 2), get(in, rig.thread * 4, 4), broadcast(cast(I8, rig.thread), 4));
  rig.body = {put(out, rig.thread * 4, chosen)};
  EXPECT_EQ(rig.simulate().at(out).numbers(),
            Numbers({-1, 2, -3, 4, -5, 6, -7, 8, 2, 2, 2, 2, 3, 3, 3, 3}));
}

TEST(Simulate, WavesOf64Lanes) {
  Rig rig(128);
  rig.target.warp_size = 64;
  const Buffer s = rig.shared("s", I32, 128);
  const Buffer r = rig.local("r", I32, 1);
  const Buffer out = rig.tensor("out", I32, {128});
  rig.body = {put(s, rig.thread, rig.thread), op(WarpSync), put(r, 0, get(s, rig.thread ^ 32)),
              op(Shuffle, {at(r), at(r), rig.thread ^ 63}), put(out, rig.thread, get(r, 0))};
  EXPECT_EQ(rig.simulate().at(out).numbers(), tabulate(128, [](int i) { return i ^ 31; }));
}

}  // namespace
}  // namespace tw::sim
