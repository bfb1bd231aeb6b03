#pragma once

#include "graph/index.h"
#include "ops/call.h"

/// The cost model of a graph: a kernel takes its launch, and the longer of its traffic and its
/// arithmetic.
namespace tilewright::graph {

struct Rates {
  double bytes, instructions;  ///< In a second. An instruction counts for each of its lanes.
  double launch;               ///< In seconds.
  double narrow_flops, float32_flops;

  static Rates of(const ops::Processor& processor);

  double seconds(double traffic, double arithmetic) const {
    return launch + std::max(traffic / bytes, arithmetic / instructions);
  }
};

/// How many instructions it takes to compute these once.
double instructions_for(const Terms& roots);

}  // namespace tilewright::graph
