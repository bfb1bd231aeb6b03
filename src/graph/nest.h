#pragma once

#include <array>

#include "graph/index.h"

/// The loops of one kernel, and what they store. The axes are in any order until a schedule is
/// made.
namespace tilewright::graph {

using BufferId = int;

/// If its offset has no reduced axes, it is made once for each point of the kept ones.
struct Store {
  enum Mode : uint8_t {
    Write,
    Add,   ///< Atomically.
    Fail,  ///< It has no buffer. The run fails unless the value is true.
  };

  BufferId buffer;
  Term offset, value;
  Term condition = number(tw::DType::Bool, 1);
  Mode mode = Write;

  auto operator<=>(const Store&) const = default;
};

struct Nest {
  Terms kept, reduced;  ///< Extents, from the outermost loop in.
  std::vector<Store> stores;

  auto operator<=>(const Nest&) const = default;

  Terms axes() const;
  Terms terms() const;
  Terms loads() const { return terms_in(terms(), Kind::Load); }
  Term points() const { return product_of(kept) * product_of(reduced); }

  void rewrite(Rewriter& rewriter);

  /// The same stores in other loops. `images` has what stands there for each of `axes()`.
  Nest within(const Terms& new_kept, const Terms& new_reduced, const Terms& images) const;
};

/// Without axes of extent 1, and with others split where that removes a division.
Nest refined(Nest nest);

/// With its axes in the order in which its largest access runs through memory.
Nest ordered(const Nest& nest, const Sizes& sizes);

/// With neighbouring axes made one where that adds no division.
Nest coalesced(Nest nest);

/// Whether that access runs fastest along a kept axis.
bool runs_along_kept(const Nest& nest, const Sizes& sizes);

/// A nest whose one store is a fold, as two: the first stores about so many partial results for
/// each to a buffer, and the second folds those.
std::array<Nest, 2> in_parts(const Nest& nest, int64_t parts, BufferId partial, const Sizes& sizes);

/// One nest for both, in which the second uses what the first stores without loading it. There is
/// none unless they go through some buffer together, and the second needs each value just where it
/// is made. With `keeps_loops`, the loops are those of the first.
std::optional<Nest> joined(const Nest& first, const Nest& second, bool keeps_loops,
                           const Sizes& sizes);

}  // namespace tilewright::graph
