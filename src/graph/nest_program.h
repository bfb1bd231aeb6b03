#pragma once

#include "graph/tiling.h"

namespace tilewright::graph {

/// The tile program of a nest. Its parameters are flat tensors, by whose places the nest knows its
/// buffers, and then the symbols.
struct NestProgram {
  struct Parameter {
    tw::DType dtype;
    Term span;

    auto operator<=>(const Parameter&) const = default;
  };

  std::string name;  ///< For a check, its error.
  Nest nest;
  NestTiling tiling;
  std::vector<Parameter> tensors;
  Terms symbols;
  bool has_guards;  ///< Its loads have their own, so the tensors need none.

  auto operator<=>(const NestProgram&) const = default;

  /// Indices are computed in that type.
  Function write(tw::DType index) const;
};

}  // namespace tilewright::graph
