#pragma once

#include "graph/demand.h"
#include "graph/plan.h"

/// How the nodes of a graph lie in memory.
namespace tilewright::graph {

/// The axes of a shape, the slowest first, as an offset moves along them; or none if it stays put
/// along one.
std::vector<int> order_along(const Term& offset, const Terms& shape, const Sizes& sizes);

/// Dense strides in the `usual` order, unless another spares more operations a copy. With
/// `has_dense_rows`, the last axis stays the fastest.
Terms strides_for(const Terms& shape, const std::vector<int>& usual,
                  const std::vector<Demand::AsOperand>& operands, bool has_dense_rows);

/// The operand as a view of a buffer that has these strides, if it is one that its operation takes.
std::optional<View> view_for(const Demand::AsOperand& operand, BufferId buffer,
                             const Terms& strides);

}  // namespace tilewright::graph
