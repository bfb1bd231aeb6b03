#include "sim/faults.h"

namespace tw::sim {
namespace {

using testing::ContainsRegex;
using testing::StartsWith;

struct SimUndefined : testing::Test, Rig {
  SimUndefined() : Rig(32) {}

  Buffer g = tensor("G", I32, {32});
  Buffer s = shared("S", I32, 32);
  Buffer r = local("r", I32, 4);
};

TEST_F(SimUndefined, TheWarningNamesTheReadAndWhereItMattered) {
  body = {when(ne(thread, 5), {put(s, thread, thread)}), line(7, put(r, 0, get(s, thread) + 1)),
          line(9, put(g, thread, get(r, 0)))};
  EXPECT_EQ(warnings(),
            "kernel.py:7: uninitialised read: S[5] is read before anything is written to it, and "
            "the value reaches G[5] at kernel.py:9; give it a value first, with T.clear or T.fill "
            "for example\n");
}

TEST_F(SimUndefined, EachElementOfAVectorIsFollowedByItself) {
  const Buffer copy = local("copy", I32, 4);
  const auto keep = [&](int element) {
    body = {put(r, 2, thread), line(7, put(copy, 0, get(r, 0, 4))),
            put(g, thread, get(copy, element))};
    return warnings();
  };
  EXPECT_EQ(keep(2), "");
  EXPECT_THAT(keep(3), StartsWith("kernel.py:7: uninitialised read: r[3]"));
}

TEST_F(SimUndefined, AShuffleBringsTheOriginWithTheValue) {
  const auto take_from = [&](int lane) {
    body = {when(lt(thread, 16), {put(r, 0, thread)}),
            line(7, op(Shuffle, {at(r, 1), at(r), i32(lane)})), put(g, thread, get(r, 1))};
    return warnings();
  };
  EXPECT_EQ(take_from(15), "");
  EXPECT_THAT(take_from(16), StartsWith("kernel.py:7: uninitialised read: r[0]"));
}

TEST_F(SimUndefined, AVariableIsUndefinedLaneByLane) {
  const Var value("value");
  const auto keep_below = [&](int lanes) {
    body = {when(lt(thread, 16), {put(r, 0, thread)}), let(value, get(r, 0)),
            when(lt(thread, lanes), {put(g, thread, value)})};
    return warnings();
  };
  EXPECT_EQ(keep_below(16), "");
  EXPECT_THAT(keep_below(17), ContainsRegex("r.0. is read .* reaches G.16."));
}

TEST_F(SimUndefined, OnlyTheWholeOfASumCanOverflow) {
  const Buffer in = tensor("in", I32, {2}, {2e9, 1.9e9});
  body = {line(7, put(g, thread, get(in, 0) * 2 - get(in, 1)))};
  EXPECT_EQ(warnings(), "");
  EXPECT_EQ(simulate().at(g).number(0), 2.1e9);
  body = {line(7, put(g, thread, get(in, 0) + get(in, 1)))};
  EXPECT_THAT(warnings(), ContainsRegex("^kernel.py:7: int32 overflow: .* would be 3900000000"));
  EXPECT_EQ(simulate().at(g).number(0), 3.9e9 - 0x1p32);
}

TEST_F(SimUndefined, ACopyOfZerosIgnoresItsSource) {
  const auto copy = [&](int size) {
    body = {line(7, op(CopyAsync, {at(s, thread), at(g, get(r, 0) % 8), i32(size)}, {4}))};
    return warnings();
  };
  EXPECT_EQ(copy(0), "");
  EXPECT_THAT(copy(4), ContainsRegex("r.0. is read .* decides an address"));
}

}  // namespace
}  // namespace tw::sim
