#pragma once

#include "lower/env.h"

namespace tw {

/// Replaces each Parallel by a nest of loops whose innermost is marked for the C compiler to
/// vectorise. A loop that goes across the panels of a tile is cut at their edges.
Stmt expand_to_vector_loops(const Stmt& body, const Env& env);

/// Gives each vector loop a second version without the tests that hold throughout it, such as those
/// of a tensor's bounds away from its edges, cuts the first version at such an edge, and reads
/// before it what it would read again and again; or unmarks a loop whose iterations share a
/// variable.
Stmt specialize_vector_loops(const Stmt& body, const Env& env);

}  // namespace tw
