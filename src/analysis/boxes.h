#pragma once

#include <optional>

#include "analysis/facts.h"
#include "ir/stmt.h"

/// Seeing a Parallel's accesses as boxes.
namespace tw {

/// Whether an expression is small enough to put in place of its name. Names that use each other
/// twice over would otherwise grow without bound.
bool is_short(const Expr& e, int most_operations = 256);

/// A loop's body as one store, if it only names values and chooses between them.
std::optional<Store> as_one_store(const Stmt& body);

/// The box that an access goes through as the loop's variables do, each along an axis of its own
/// and in order. The loop's extents are constant.
std::optional<Region> box_of(const Parallel& loop, const Buffer& buffer,
                             const std::vector<Expr>& indices);

/// Whether an access goes to each element of a tile once, as the loop's variables go their way.
bool covers(const Parallel& loop, const Buffer& tile, const std::vector<Expr>& indices,
            const Facts& facts);

/// Whether an access outside a tensor is harmless.
inline bool has_bounds(const Buffer& tensor) {
  return tensor.in(Scope::Global) && !tensor->unguarded && !tensor->is_all_memory &&
         tensor->role == TeamRole::None;
}

/// `test` without the parts that hold wherever `indices` are within the tensor.
Expr beyond_bounds(const Expr& test, const Buffer& tensor, const std::vector<Expr>& indices);

/// Whether all the bits of a constant are zero.
bool is_zero(const Expr& e);

}  // namespace tw
