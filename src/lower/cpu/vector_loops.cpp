#include "lower/cpu/vector_loops.h"

#include <algorithm>

#include "analysis/effects.h"
#include "analysis/linear.h"
#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "ir/world.h"
#include "lower/code.h"

namespace tw {
namespace {

/// The width of the panels that a variable goes across, or 0.
int64_t panel_width_along(const Var& var, const Stmt& body) {
  for (const Access& access : accesses_in(body)) {
    const auto& layout = access.buffer->panels;
    if (!layout || layout->panels == 1) continue;
    if (access.indices[access.indices.size() - (layout->transposed ? 2 : 1)].same_as(var))
      return layout->width;
  }
  return 0;
}

/// A loop that fills a tile of several panels goes down a few rows of one before it goes on to the
/// next. Its stores are then adjacent, and the rows come from memory side by side.
Parallel in_bands(Parallel loop) {
  constexpr int64_t kRows = 8;
  const auto* store = loop.body.as<Store>();
  if (!store || loop.vars.size() != 2) return loop;
  const auto& layout = store->buffer->panels;
  const int64_t rows = as_int(loop.extents[0]).value_or(1);
  const int64_t columns = as_int(loop.extents[1]).value_or(1);
  if (!layout || layout->transposed || layout->panels == 1 || rows % kRows != 0 ||
      columns % layout->width != 0 || !store->indices.back().same_as(loop.vars[1]))
    return loop;
  const Var band("band"), panel("panel"), row("row"), lane("lane");
  loop.body = substitute(loop.body, {{loop.vars[0], band * kRows + row},
                                     {loop.vars[1], panel * layout->width + lane}});
  loop.vars = {band, panel, row, lane};
  loop.extents = i32s({rows / kRows, columns / layout->width, kRows, layout->width});
  return loop;
}

void nest(Code& code, const Parallel& loop, size_t axis, const Stmt& body) {
  if (axis == loop.vars.size()) return code.add(clone(body));
  const Var& var = loop.vars[axis];
  const auto run = [&](const Expr& first, const Expr& count) {
    const bool innermost =
        std::all_of(loop.extents.begin() + static_cast<ptrdiff_t>(axis) + 1, loop.extents.end(),
                    [](const Expr& extent) { return is_int(extent, 1); });
    code.loop(var.name(), cast(DType::I32, count),
              innermost ? LoopKind::Vectorized : LoopKind::Serial, [&](const Var& i) {
                nest(code, loop, axis + 1, substitute(body, {{var, first + i}}));
              });
  };
  const auto extent = as_int(loop.extents[axis]);
  const int64_t width = extent ? panel_width_along(var, body) : 0;
  if (width == 0) return run(i32(0), loop.extents[axis]);
  code.loop("panel", i32(*extent / width), LoopKind::Serial,
            [&](const Var& panel) { run(panel * width, i32(width)); });
  run(i32(*extent / width * width), i32(*extent % width));
}

/// Whether different iterations write one element of a variable, or take turns at one by updates.
bool iterations_share_a_place(const For& loop) {
  std::set<Buffer> own;
  for_each<Allocate>(loop.body, [&](const Allocate& op) { own.insert(op.buffer); });
  return std::ranges::any_of(accesses_in(loop.body), [&](const Access& access) {
    return access.update ||
           (access.writes && access.buffer.in(Scope::Local) && !own.contains(access.buffer) &&
            !without_unit_term(access.indices.back(), loop.var));
  });
}

/// Loops that are each the whole body of the one before.
using Nest = std::vector<const For*>;
using Tests = std::set<Expr, StructuralLess>;

/// The comparisons in a nest that hold in every iteration if they do at its corners.
Tests monotonic_tests(const Nest& nest) {
  const Stmt& body = nest.back()->body;
  std::set<const void*> inner;
  for_each<Let>(body, [&](const Let& op) { inner.insert(op.var.id()); });
  for_each<For>(body, [&](const For& op) { inner.insert(op.var.id()); });
  const auto varies = [&](const Expr& e) { return e.as<Load>() || inner.contains(e.id()); };
  const auto is_linear = [&](const auto& term) {
    return std::ranges::all_of(nest, [&](const For* loop) {
      return term.first.same_as(loop->var) || equal(term.first, cast(DType::I64, loop->var)) ||
             !uses(term.first, loop->var);
    });
  };

  Tests tests;
  for_each_expr(body, [&](const Expr& e) {
    const auto* op = e.as<Binary>();
    if (!op || (op->op != BinaryOp::Lt && op->op != BinaryOp::Le) || !is_index_type(op->a.type()) ||
        any_expr(e, varies))
      return;
    const Linear excess = Linear::of(op->a - op->b);
    if (!excess.overflowed && std::ranges::all_of(excess.terms, is_linear)) tests.insert(e);
  });
  return tests;
}

/// Reads once, before a loop, the elements of tiles that all of its iterations read. The C compiler
/// cannot tell that the loop's stores leave them alone. A choice between indices is made there too,
/// so that it is not taken for a test of bounds.
For hoist_invariants(For loop, Code& code, const Facts& facts) {
  std::set<const void*> varying{loop.var.id()};
  for_each<Let>(loop.body, [&](const Let& op) { varying.insert(op.var.id()); });
  for_each<For>(loop.body, [&](const For& op) { varying.insert(op.var.id()); });
  for_each<Allocate>(loop.body, [&](const Allocate& op) { varying.insert(op.buffer.id()); });
  for (const Buffer& written : effects_of(loop.body).writes) varying.insert(written.id());

  const auto varies = [&](const Expr& index) {
    return any_expr(index, [&](const Expr& e) { return e.as<Load>() || varying.contains(e.id()); });
  };
  std::map<Expr, Var, StructuralLess> names;
  const auto named = [&](const std::string& name, const Expr& e) {
    if (!names.contains(e)) names[e] = code.let(name, e);
    return names[e];
  };
  const auto divides = [](const Expr& e) {
    const auto* op = e.as<Binary>();
    return op && is_division(op->op) && as_int(op->b).value_or(0) <= 0;
  };
  loop.body = rewrite_exprs(loop.body, [&](const Expr& e) -> Expr {
    if (e.as<Select>() && is_index_type(e.type()) && !varies(e) && !any_expr(e, divides))
      return named("choice", e);
    const auto* op = e.as<Load>();
    if (!op || !op->buffer.in(Scope::Shared) || varying.contains(op->buffer.id()) ||
        std::ranges::any_of(op->indices, varies) ||
        !can_prove(in_bounds(op->buffer, op->indices), facts))
      return e;
    return named(op->buffer->name, e);
  });
  return loop;
}

int64_t slope(const Expr& test, const For& loop) {
  const Linear excess = Linear::of(test.as<Binary>()->a - test.as<Binary>()->b);
  return excess.coefficient(loop.var) + excess.coefficient(cast(DType::I64, loop.var));
}

Expr holds_throughout(const Expr& test, const Nest& nest, const Facts& facts) {
  Substitution worst;
  for (const For* loop : nest)
    worst[loop->var] = slope(test, *loop) > 0 ? loop->extent - 1 : constant(loop->var.type(), 0);
  return simplify(substitute(test, worst), facts);
}

Stmt without(const Tests& tests, const Stmt& s) {
  return rewrite_exprs(s, [&](const Expr& e) { return tests.contains(e) ? boolean(true) : e; });
}

/// The nest `s` without the tests that hold throughout it if they do, or else `otherwise`.
Stmt with_fast_version(const Stmt& s, const Nest& nest, const Stmt& otherwise, const Facts& facts) {
  const Tests tests = monotonic_tests(nest);
  if (tests.empty()) return otherwise;
  Expr throughout = boolean(true);
  for (const Expr& test : tests) throughout = both(throughout, holds_throughout(test, nest, facts));
  return {s.loc(), If{throughout, clone(without(tests, s)), otherwise}};
}

/// Makes a loop's body what it is where all of its guards fail.
class Outside final : public Mutator {
 public:
  Outside(const For& loop, const Tests& tests, Expr first)
      : loop_(loop), tests_(tests), first_(std::move(first)) {}

  Expr is_certain = boolean(true);  ///< That they do, from the iteration `first` on.

  Expr mutate(const Expr& e) override {
    const auto* op = e.as<Select>();
    return op && note_guard(op->condition) ? mutate(op->if_false) : mutate_children(e);
  }
  Stmt mutate(const Stmt& s) override {
    const auto* op = s.as<If>();
    return op && note_guard(op->condition) ? mutate(op->else_body) : mutate_children(s);
  }
  using Mutator::mutate;

 private:
  bool note_guard(const Expr& condition) {
    const Expr fails = never_holds(condition);
    if (is_int(fails, 0)) return false;
    is_certain = both(is_certain, fails);
    return true;
  }

  Expr never_holds(const Expr& condition) const {
    if (const auto* op = condition.as<Binary>(); op && op->op == BinaryOp::And)
      return either(never_holds(op->a), never_holds(op->b));
    if (!tests_.contains(condition)) return boolean(false);
    const Expr best = slope(condition, loop_) < 0 ? loop_.extent - 1 : first_;
    return negation(substitute(condition, {{loop_.var, best}}));
  }

  const For& loop_;
  const Tests& tests_;
  Expr first_;
};

/// C compilers seldom vectorise tests. So a loop that stores a row is cut where it leaves a tensor,
/// and neither part has any.
Stmt cut_at_edge(const Stmt& s, Facts& facts) {
  constexpr int64_t kShortest = 32;
  const For& loop = *s.as<For>();
  const Tests tests = monotonic_tests({&loop});
  const auto is_more = [](const Stmt& part) { return part.as<For>() || part.as<Print>(); };
  if (tests.empty() || as_int(loop.extent).value_or(0) < kShortest || any_stmt(loop.body, is_more))
    return s;

  Expr inside = cast(DType::I64, loop.extent);
  Expr begins_inside = boolean(true);
  for (const Expr& test : tests) {
    if (slope(test, loop) != 1) {
      begins_inside = both(begins_inside, holds_throughout(test, {&loop}, facts));
      continue;
    }
    const Binary& op = *test.as<Binary>();
    const Expr room =
        cast(DType::I64, op.b) - cast(DType::I64, op.a) + (op.op == BinaryOp::Le ? 1 : 0);
    inside = min(inside, substitute(room, {{loop.var, i32(0)}}));
  }
  Code code(s.loc(), facts);
  const Var edge =
      code.let("edge", select(begins_inside, cast(DType::I32, max(inside, 0)), i32(0)));
  const auto run = [&](const Expr& first, const Expr& count, const Stmt& body) {
    code.loop(loop.var.name(), count, LoopKind::Vectorized, [&](const Var& i) {
      code.add(clone(substitute(body, {{loop.var, first + i}})));
    });
  };
  run(i32(0), edge, without(tests, loop.body));
  Outside outside(loop, tests, edge);
  const Stmt beyond = outside.mutate(loop.body);
  code.when(
      outside.is_certain, [&] { run(edge, loop.extent - edge, beyond); },
      [&] { run(edge, loop.extent - edge, loop.body); });
  return code.finish();
}

class Specializer final : public Mutator {
 public:
  explicit Specializer(Facts& facts) : facts_(facts) {}

  using Mutator::mutate;
  Stmt mutate(const Stmt& s) override {
    const auto* op = s.as<For>();
    if (!op) return mutate_children(s);
    if (op->loop_kind == LoopKind::Vectorized)
      return vector_loop(*mutate_children(s).as<For>(), s.loc());
    if (const Nest nest = nest_of_short_copies(s); !nest.empty()) {
      const Stmt by_rows = rewrite<For>(s, [&](const For& loop, const Stmt& part) {
        return loop.loop_kind == LoopKind::Vectorized ? vector_loop(loop, part.loc()) : part;
      });
      return with_fast_version(s, nest, by_rows, facts_);
    }
    return mutate_children(s);
  }

 private:
  /// Testing would take as long as such an innermost loop does, so it is done for the whole nest.
  static Nest nest_of_short_copies(const Stmt& s) {
    constexpr int64_t kShort = 32;
    Nest nest;
    for (const For* loop = s.as<For>(); loop; loop = loop->body.as<For>()) {
      if (!as_int(loop->extent)) return {};
      nest.push_back(loop);
    }
    const For& last = *nest.back();
    const bool suits = last.loop_kind == LoopKind::Vectorized && *as_int(last.extent) <= kShort &&
                       last.body.as<Store>() && last.body.as<Store>()->buffer.in(Scope::Shared);
    return suits ? nest : Nest();
  }

  Stmt vector_loop(For loop, const SourceLoc& loc) {
    if (jumps_out(loop.body) || any_stmt(loop.body, orders_memory) ||
        iterations_share_a_place(loop)) {
      loop.loop_kind = LoopKind::Serial;
      return {loc, loop};
    }
    Code code(loc, facts_);
    const Stmt s(loc, hoist_invariants(std::move(loop), code, facts_));
    code.add(with_fast_version(s, {s.as<For>()}, cut_at_edge(s, facts_), facts_));
    if (!contains<Print>(s)) return code.finish();
    // The fast version may be rid of its reports.
    return rewrite<For>(simplify(code.finish(), facts_), [](For version, const Stmt& part) {
      if (version.loop_kind == LoopKind::Vectorized && contains<Print>(version.body))
        version.loop_kind = LoopKind::Serial;
      return Stmt(part.loc(), version);
    });
  }

  Facts& facts_;
};

}  // namespace

Stmt expand_to_vector_loops(const Stmt& body, const Env& env) {
  return rewrite<Parallel>(body, [&](Parallel loop, const Stmt& s) {
    Code code(s.loc(), env.facts);
    for (Expr& extent : loop.extents) {
      if (reads_memory(extent)) extent = code.let("extent", extent);
    }
    loop = in_bands(std::move(loop));
    nest(code, loop, 0, loop.body);
    return code.finish();
  });
}

Stmt specialize_vector_loops(const Stmt& body, const Env& env) {
  return Specializer(env.facts).mutate(body);
}

}  // namespace tw
