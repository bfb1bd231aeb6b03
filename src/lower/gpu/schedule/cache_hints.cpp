#include "lower/gpu/schedule/cache_hints.h"

#include <algorithm>

#include "analysis/effects.h"
#include "analysis/linear.h"
#include "analysis/simplify.h"
#include "ir/traverse.h"

namespace tw {
namespace {

constexpr int64_t kEvictNormally = 0x1000000000000000;
constexpr int64_t kEvictFirst = 0x12F0000000000000;

bool steps_with(const Expr& index, const Var& var) {
  const Linear sum = Linear::of(index);
  return sum.coefficient(var) != 0 || std::ranges::any_of(sum.terms, [&](const auto& term) {
           const auto* choice = term.first.template as<Select>();
           return choice && (steps_with(choice->if_true, var) || steps_with(choice->if_false, var));
         });
}

/// Whether a place takes a quotient of what is `tainted` and leaves out the remainder.
bool merges_values(const Region& source, const Taint& tainted, const Stmt& body) {
  const auto is_taken = [&](const Expr& part) {
    return Taint(body, [&](const Expr& e) { return equal(e, part); }).reaches(source.origin);
  };
  bool merges = false;
  for_each_expr(body, [&](const Expr& e) {
    const auto* op = e.as<Binary>();
    merges = merges || (op && op->op == BinaryOp::Div && tainted.reaches(op->a) && is_taken(e) &&
                        !is_taken(op->a % op->b));
  });
  return merges;
}

/// Whether each value of a variable is likely to give another place: an index steps with it, or
/// is looked up by it.
bool moves_with(const Region& source, const Var& var, const Stmt& body) {
  if (std::ranges::any_of(source.origin, [&](const Expr& index) { return steps_with(index, var); }))
    return true;
  const Taint by_var(body, var);
  const Taint by_table(body, [&](const Expr& e) { return e.as<Load>() && by_var.reaches(e); });
  return by_table.reaches(source.origin) && !merges_values(source, by_var, body);
}

}  // namespace

Expr cache_policy(const LiveRange& range, const Stmt& body, std::optional<int> paired_axis,
                  const GpuEnv& env) {
  const Region& source = range.copy.as<Copy>()->source;
  const auto holds_copy = [&](const Stmt& s) { return s.same_as(range.copy); };
  const auto reads_again = [&](const Stmt& s) {
    return s.as<For>() && !is_int(s.as<For>()->extent, 1) && any_stmt(s, holds_copy) &&
           !moves_with(source, s.as<For>()->var, body);
  };
  if (range.stages == 0 || any_stmt(body, reads_again)) return {};

  Expr once = boolean(true);
  for (int axis = 0; axis < std::ssize(env.kernel.grid); ++axis) {
    if (moves_with(source, env.kernel.blocks[axis], body)) continue;
    const bool shared = paired_axis == axis && range.is_multicast;
    once = both(once, le(env.kernel.grid[axis], shared ? 2 : 1));
  }
  if (can_prove(negation(once), env.facts)) return {};
  return select(once, constant(DType::U64, kEvictFirst), constant(DType::U64, kEvictNormally));
}

}  // namespace tw
