#include <algorithm>

#include "analysis/boxes.h"
#include "analysis/effects.h"
#include "analysis/roles.h"
#include "analysis/simplify.h"
#include "analysis/uniformity.h"
#include "lower/canonical/canonical.h"

namespace tw {
namespace {

constexpr int64_t kMostWrittenOut = 8;

/// The first region if `test` holds, and else the second, if they differ only in their origins.
std::optional<Region> either_region(const Expr& test, Region a, const Region& b) {
  if (a.buffer != b.buffer || a.shape != b.shape || a.axes != b.axes) return std::nullopt;
  for (size_t axis = 0; axis < a.origin.size(); ++axis) {
    if (a.origin[axis].type() != b.origin[axis].type()) return std::nullopt;
    if (!equal(a.origin[axis], b.origin[axis]))
      a.origin[axis] = select(test, a.origin[axis], b.origin[axis]);
  }
  return a;
}

bool are_same(const Region& a, const Region& b) {
  return a.buffer == b.buffer && a.shape == b.shape && a.axes == b.axes &&
         equal(a.origin, b.origin);
}

Stmt either_operation(const Expr& test, const Stmt& a, const Stmt& b) {
  if (a.as<Copy>() && b.as<Copy>()) {
    const Copy& x = *a.as<Copy>();
    const Copy& y = *b.as<Copy>();
    const auto source = either_region(test, x.source, y.source);
    const bool joins = source && x.source.buffer.in(Scope::Global) &&
                       are_same(x.destination, y.destination) && !x.wish && !y.wish;
    return joins ? Stmt(a.loc(), Copy{*source, x.destination}) : Stmt();
  }
  if (!a.as<Gemm>() || !b.as<Gemm>()) return {};
  Gemm x = *a.as<Gemm>();
  const Gemm& y = *b.as<Gemm>();
  if (!are_same(x.a, y.a) || !are_same(x.b, y.b) || !are_same(x.c, y.c) ||
      x.transpose_a != y.transpose_a || x.transpose_b != y.transpose_b || x.is_sparse() ||
      y.is_sparse())
    return {};
  x.clear = either(both(test, x.clear), both(negation(test), y.clear));
  return {a.loc(), x};
}

/// A block's statements, with short formulas in place of their names.
std::vector<Stmt> without_names(const Stmt& body) {
  Substitution names;
  std::vector<Stmt> stmts;
  for (const Stmt& named : statements(body)) {
    const Stmt s = substitute(named, names);
    const auto* let = s.as<Let>();
    if (let && !reads_memory(let->value) && is_short(let->value)) {
      names[let->var] = let->value;
    } else {
      stmts.push_back(s);
    }
  }
  return stmts;
}

Stmt join_arms(const If& branch, const Stmt& s) {
  if (!branch.else_body) return s;
  const std::vector<Stmt> first = without_names(branch.then_body);
  const std::vector<Stmt> second = without_names(branch.else_body);
  if (first.size() != second.size()) return s;
  const Var name("choice", DType::Bool);
  const bool needs_name = reads_memory(branch.condition);
  std::vector<Stmt> joined{needs_name ? Stmt(s.loc(), Let{name, branch.condition}) : Stmt()};
  for (size_t i = 0; i < first.size(); ++i) {
    joined.push_back(either_operation(needs_name ? name : branch.condition, first[i], second[i]));
    if (!joined.back()) return s;
  }
  return block(joined);
}

Stmt write_out(const For& loop, const Stmt& s) {
  const int64_t extent = as_int(loop.extent).value_or(INT64_MAX);
  const auto multiplies = [&](const Stmt& part) {
    return part.as<Gemm>() || part.as<Let>() ||
           (part.as<Copy>() && loop.loop_kind == LoopKind::Unrolled);
  };
  if (extent > kMostWrittenOut || !std::ranges::all_of(statements(loop.body), multiplies)) return s;
  std::vector<Stmt> stmts;
  for (int64_t i = 0; i < extent; ++i)
    stmts.push_back(substitute(clone(loop.body), {{loop.var, constant(loop.var.type(), i)}}));
  return block(stmts);
}

/// Adding floats to a tensor tells nobody anything.
bool may_signal(const Stmt& s) {
  const auto* op = s.as<Update>();
  return op && !op->buffer.in(Scope::Fragment) &&
         (op->previous || op->kind != UpdateKind::Combine || !is_float(op->buffer->dtype));
}

/// Whether all that threads pass each other goes through plain loads and stores.
bool needs_no_own_barriers(const Stmt& body) {
  const auto is_seen_to = [](const Buffer& b) {
    return !b->ordered_by_hand && !b->escapes && !b->is_pinned && !b->is_all_memory;
  };
  return std::ranges::all_of(effects_of(body).touched(), is_seen_to) &&
         !any_stmt(body, [](const Stmt& s) {
           return s.as<Call>() || s.as<Print>() || (s.as<Instruction>() && !is_plain_barrier(s)) ||
                  may_signal(s);
         });
}

}  // namespace

Stmt straighten_loops(const Stmt& body, const Env& env) {
  if (!contains<Gemm>(body) || contains<WarpRole>(body) || !env.options.automatic_barriers ||
      is_scheduled_by_hand(body))
    return body;
  const Uniformity uniformity(body, {env.kernel.thread});
  const auto is_joint = [](const Stmt& s) { return is_collective(s) || is_plain_barrier(s); };
  if (any_stmt(block(uniformity.per_thread_parts(body)), is_joint)) return body;
  const bool drops_barriers = needs_no_own_barriers(body);
  return rewrite<For>(body, [&](For loop, const Stmt& s) {
    if (loop.stages == 0 || !contains<Gemm>(s)) return s;
    loop.body = rewrite_stmts(loop.body, [&](const Stmt& part) {
      if (const auto* inner = part.as<For>()) return write_out(*inner, part);
      if (const auto* branch = part.as<If>()) return join_arms(*branch, part);
      return drops_barriers && is_plain_barrier(part) ? Stmt() : part;
    });
    return Stmt(s.loc(), loop);
  });
}

}  // namespace tw
