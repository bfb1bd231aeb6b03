#pragma once

#include "analysis/dependence_graph.h"
#include "lower/gpu/gpu_env.h"

/// What it takes for several blocks to share the loop in which a tile's GEMMs accumulate.
namespace tw {

/// Accumulators move between blocks in vectors of so many registers.
inline constexpr int kRegistersPerMove = 4;

/// The first of a block's statements that holds a GEMM; or their number.
int main_loop_in(const std::vector<Stmt>& stmts);

/// Why several blocks cannot each run the nodes before `end`: those would be seen outside them.
std::optional<Declined> obstacle_to_repeating(const DependenceGraph& graph, int end);

/// The accumulators of the node `loop`, if those are all that one iteration passes to another
/// or to the epilogue, and nothing is seen outside the block before the loop ends.
Choice<std::vector<Buffer>> find_accumulators(const DependenceGraph& outer, int loop,
                                              const GpuEnv& env);

}  // namespace tw
