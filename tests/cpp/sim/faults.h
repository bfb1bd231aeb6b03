#pragma once

#include <gmock/gmock.h>

#include "sim/rig.h"

namespace tw::sim {

inline constexpr int kSeeds = 8;

/// Under every seed, the program must fault with a text that `pattern` matches from its start.
inline void expect_fault(const Rig& rig, const std::string& pattern) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    EXPECT_THAT(rig.fault(seed), testing::ContainsRegex("^" + pattern)) << "seed " << seed;
  }
}

inline void expect_clean(const Rig& rig) {
  for (int seed = 0; seed < kSeeds; ++seed) EXPECT_EQ(rig.fault(seed), "") << "seed " << seed;
}

/// The program `body(remedy)` is right, and faults like that without its remedy.
inline void expect_needed(Rig& rig, const Stmts& remedy, const std::function<Stmts(Stmt)>& body,
                          const std::string& pattern) {
  rig.body = body(block(remedy));
  expect_clean(rig);
  rig.body = body({});
  expect_fault(rig, pattern);
}

}  // namespace tw::sim
