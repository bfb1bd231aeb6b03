#include <gtest/gtest.h>

#include <set>

#include "ir/traverse.h"
#include "sim/gemms.h"

namespace tw::sim {
namespace {

void expect_right(const GemmRig& g, int seeds) {
  const Numbers expected = g.expected();
  for (int seed = 0; seed < seeds; ++seed) {
    EXPECT_EQ(g.simulate(seed).at(g.c).numbers(), expected) << "seed " << seed;
  }
}

/// Deletes each barrier, wait, commit, arrival and fence in turn, and returns those whose loss is
/// not reported under every one of a few seeds.
std::multiset<Opcode> dispensable(GemmRig g) {
  const std::set opcodes{BarrierSync,     ClusterSync,     FenceProxyAsync, FenceBarrierInit,
                         MbarrierInit,    MbarrierArrive,  MbarrierWait,    MbarrierArriveExpect,
                         CopyAsyncWait,   CopyAsyncCommit, TmaCommit,       MbarrierArriveRemote,
                         TmaWaitRead,     WgmmaFence,      WgmmaCommit,     WgmmaWait,
                         ReleaseRegisters};
  const Stmt whole = block(g.body);
  std::multiset<Opcode> result;
  for (int victim = 0;; ++victim) {
    int seen = 0;
    Opcode deleted{};
    g.body = {rewrite<Instruction>(whole, [&](const Instruction& i, const Stmt& s) {
      if (!opcodes.contains(i.opcode) || seen++ != victim) return s;
      deleted = i.opcode;
      return Stmt();
    })};
    if (seen <= victim) return result;
    if (g.fault(0).empty() || g.fault(1).empty()) result.insert(deleted);
  }
}

TEST(SimGemm, Hopper) { expect_right(hopper_gemm(256, 256, 256, 1), 1); }
TEST(SimGemm, Ampere) { expect_right(ampere_gemm(256, 256, 256), 1); }

TEST(SimGemm, RaggedAndPersistentUnderManySeeds) {
  expect_right(hopper_gemm(130, 260, 136, 1), 4);
  expect_right(hopper_gemm(130, 260, 136, 2), 4);
}

TEST(SimGemm, EverySynchronisationIsMissedWhenDeleted) {
  EXPECT_EQ(dispensable(ampere_gemm(64, 64, 128)), std::multiset<Opcode>());
  EXPECT_EQ(dispensable(hopper_gemm(8, 640, 136, 1)), std::multiset<Opcode>());
  EXPECT_EQ(dispensable(hopper_gemm(8, 384, 136, 2)), std::multiset<Opcode>());
}

}  // namespace
}  // namespace tw::sim
