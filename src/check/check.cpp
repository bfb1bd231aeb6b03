#include "check/check.h"

#include <algorithm>

#include "analysis/effects.h"
#include "analysis/leftovers.h"
#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

void check_reducers(const Stmt& loop) {
  const std::vector<Access> accesses = accesses_in(loop);
  for (const Access& access : accesses) {
    const auto otherwise = [&](const Access& other) {
      return other.buffer == access.buffer && !other.update;
    };
    if (access.update && access.buffer.in(Scope::Fragment) &&
        std::ranges::any_of(accesses, otherwise)) {
      throw CompileError(
          loop.loc(), "the reducer '", access.buffer->name,
          "' has no value until this loop has ended, so the loop cannot also read or set it");
    }
  }
}

void check_for_lost_updates(const Parallel& loop) {
  for (const Stmt& s : statements(loop.body)) {
    const auto* store = s.as<Store>();
    if (!store || store->buffer.in(Scope::Local)) continue;
    const Expr element = load(store->buffer, store->indices);
    if (!any_expr(store->value, [&](const Expr& e) { return equal(e, element); })) continue;
    for (size_t axis = 0; axis < loop.vars.size(); ++axis) {
      const Var& var = loop.vars[axis];
      const Taint varies(loop.body, [&](const Expr& e) { return e.same_as(var) || e.as<Load>(); });
      if (as_int(loop.extents[axis]).value_or(0) < 2 || varies.reaches(store->indices)) continue;
      throw CompileError(
          s.loc(), "the iterations ", var.name(), " = 0 and ", var.name(),
          " = 1 of a Parallel loop race to change the same element of '", store->buffer->name,
          "'; use T.reduce_sum or its kin, T.alloc_reducer, T.atomic_add, or a serial loop over ",
          var.name());
    }
  }
}

}  // namespace

void check_kernel(const Kernel& kernel) {
  for_each_stmt(kernel.body, [](const Stmt& s) {
    if (!s.as<Parallel>()) return;
    check_reducers(s);
    check_for_lost_updates(*s.as<Parallel>());
  });
  // A program that names its threads may well mean to combine their values itself.
  if (uses(kernel.body, kernel.thread) || any_stmt(kernel.body, is_lane_exchange) ||
      any_stmt(kernel.body, is_matrix_instruction))
    return;
  for (const Leftover& leftover : find_leftovers(kernel.body)) {
    if (leftover.is_passed_on) continue;
    throw CompileError(leftover.read_at, "each thread has its own '", leftover.local->name,
                       "', and the Parallel loop at line ", leftover.written_at.line(),
                       " left different values in them; use T.alloc_reducer to combine the "
                       "iterations' values, or T.alloc_fragment to keep one for each");
  }
}

}  // namespace tw
