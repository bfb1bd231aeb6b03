#pragma once

#include "graph/nest.h"

namespace tilewright::graph {

/// A formula reads outside a node only where a test of indices discards the value, as for padding.
/// This gives each load that might a second operand: whether it is needed. `spans` are those of the
/// buffers. It fails if such a test needs a load, or columns that the load does not have.
std::optional<Nest> with_guards(Nest nest, const Terms& spans);

}  // namespace tilewright::graph
