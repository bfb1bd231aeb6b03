#include "builder/negative_indices.h"

#include <algorithm>
#include <set>

#include "analysis/linear.h"
#include "ir/traverse.h"

namespace tw {

Stmt count_from_ends(const Kernel& kernel) {
  std::set<const void*> counters{kernel.thread.id()};
  for (const Var& block : kernel.blocks) counters.insert(block.id());
  for_each<For>(kernel.body, [&](const For& loop) { counters.insert(loop.var.id()); });
  for_each<Parallel>(kernel.body, [&](const Parallel& loop) {
    for (const Var& var : loop.vars) counters.insert(var.id());
  });
  const auto counts_down = [&](const Expr& index) {
    const Linear sum = Linear::of(index);
    return sum.offset < 0 && !sum.overflowed && !sum.terms.empty() &&
           std::ranges::all_of(sum.terms, [&](const auto& term) {
             return term.second < 0 && counters.contains(term.first.id());
           });
  };
  const auto turned = [&]<class Access>(Access access) -> std::optional<Access> {
    if (std::ranges::none_of(access.indices, counts_down)) return std::nullopt;
    for (int axis = 0; axis < access.buffer.rank(); ++axis) {
      Expr& index = access.indices[axis];
      if (counts_down(index))
        index = index_binary(BinaryOp::Add, access.buffer->shape[axis], index);
    }
    return access;
  };
  const Stmt loaded = rewrite_exprs(kernel.body, [&](const Expr& e) {
    const auto op = e.as<Load>() ? turned(*e.as<Load>()) : std::nullopt;
    return op ? load(op->buffer, op->indices) : e;
  });
  return rewrite_stmts(loaded, [&](const Stmt& s) -> Stmt {
    if (const auto op = s.as<Store>() ? turned(*s.as<Store>()) : std::nullopt)
      return {s.loc(), *op};
    const auto op = s.as<Update>() ? turned(*s.as<Update>()) : std::nullopt;
    return op ? Stmt(s.loc(), *op) : s;
  });
}

}  // namespace tw
