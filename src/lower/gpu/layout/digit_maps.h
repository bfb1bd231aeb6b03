#pragma once

#include <optional>

#include "analysis/facts.h"
#include "layout/fragment_layout.h"

/// Following a layout's digits through indices such as `f[i, g * 32 + j]` and `f[i, j / 32]`.
namespace tw {

/// The layout in which a fragment of `shape` has each element that a loop's iteration names in the
/// thread that runs it. There is one if the digits of the thread's number become digits of the
/// indices, which nothing else in those changes.
std::optional<FragmentLayout> image_of(const FragmentLayout& loop, const std::vector<Var>& vars,
                                       const std::vector<Expr>& indices,
                                       const std::vector<int64_t>& shape, const Facts& outer);

/// A guess at the opposite, for a loop of `shape` whose every variable is a term of one index.
std::optional<FragmentLayout> preimage_of(const FragmentLayout& fragment,
                                          const std::vector<Var>& vars,
                                          const std::vector<Expr>& indices,
                                          const std::vector<int64_t>& shape);

}  // namespace tw
