#pragma once

#include <set>

#include "graph/cost.h"
#include "graph/graph.h"
#include "graph/nest.h"

/// A graph as kernels and the memory between them.
namespace tilewright::graph {

struct Storage {
  enum Owner : uint8_t { Temporary, Input, Output };

  tw::DType dtype;
  Terms shape, strides;
  Owner owner = Temporary;
  bool is_fence = false;  ///< No kernel may both store and load it.

  Term elements() const { return product_of(shape); }
  /// From its first element to after its last.
  Term span() const;
};

struct View {
  BufferId buffer;
  Term offset;
  Terms shape, strides;
};

/// What an epilogue loads to get the sum of its product.
inline constexpr BufferId kProduct = -1;

/// A nest; or an operation, which has either results or a nest as its epilogue.
struct Step {
  Nest nest{};
  std::vector<std::string> labels{};
  bool stands_alone = false;
  const Operation* operation = nullptr;
  std::vector<View> operands{}, results{};

  std::set<BufferId> reads() const;
  std::set<BufferId> writes() const;
};

/// Until copies are elided, a buffer is written by one step, and then only by scatters.
struct Plan {
  std::vector<Storage> buffers;
  std::vector<BufferId> inputs, outputs;
  std::vector<Step> steps;
};

/// Chooses which nodes are stored, and how they lie. Each of those gets its own steps.
Plan stage(const Graph& graph, const ops::Processor& processor);

/// Joins steps where it can, and drops the stores that nothing then needs.
void fuse(Plan& plan, const Sizes& sizes);

/// Where a temporary is only to be copied, it is made in the copy's place. So inputs are updated,
/// and scatters are made, in place.
void elide_copies(Plan& plan);

}  // namespace tilewright::graph
