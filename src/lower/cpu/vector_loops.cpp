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

/// The comparisons in a nest that hold in every iteration if they do at its corners.
std::set<Expr, StructuralLess> monotonic_tests(const Nest& nest) {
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

  std::set<Expr, StructuralLess> tests;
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
/// cannot tell that the loop's stores leave them alone.
For hoist_loads(For loop, Code& code, const Facts& facts) {
  std::set<const void*> varying{loop.var.id()};
  for_each<Let>(loop.body, [&](const Let& op) { varying.insert(op.var.id()); });
  for_each<For>(loop.body, [&](const For& op) { varying.insert(op.var.id()); });
  for_each<Allocate>(loop.body, [&](const Allocate& op) { varying.insert(op.buffer.id()); });
  for (const Buffer& written : effects_of(loop.body).writes) varying.insert(written.id());

  const auto varies = [&](const Expr& index) {
    return any_expr(index, [&](const Expr& e) { return e.as<Load>() || varying.contains(e.id()); });
  };
  std::map<Expr, Var, StructuralLess> names;
  loop.body = rewrite_exprs(loop.body, [&](const Expr& e) -> Expr {
    const auto* op = e.as<Load>();
    if (!op || !op->buffer.in(Scope::Shared) || varying.contains(op->buffer.id()) ||
        std::ranges::any_of(op->indices, varies) ||
        !can_prove(in_bounds(op->buffer, op->indices), facts))
      return e;
    if (!names.contains(e)) names[e] = code.let(op->buffer->name, e);
    return names[e];
  });
  return loop;
}

/// The nest `s` without the tests that hold throughout it if they do, or else `otherwise`.
Stmt with_fast_version(const Stmt& s, const Nest& nest, const Stmt& otherwise, const Facts& facts) {
  const auto tests = monotonic_tests(nest);
  if (tests.empty()) return otherwise;
  Expr throughout = boolean(true);
  for (const Expr& test : tests) {
    const Linear excess = Linear::of(test.as<Binary>()->a - test.as<Binary>()->b);
    Substitution worst;
    for (const For* loop : nest) {
      const int64_t slope =
          excess.coefficient(loop->var) + excess.coefficient(cast(DType::I64, loop->var));
      worst[loop->var] = slope > 0 ? loop->extent - 1 : constant(loop->var.type(), 0);
    }
    throughout = both(throughout, simplify(substitute(test, worst), facts));
  }
  const Stmt fast =
      rewrite_exprs(s, [&](const Expr& e) { return tests.contains(e) ? boolean(true) : e; });
  return {s.loc(), If{throughout, clone(fast), otherwise}};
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
    const Stmt s(loc, hoist_loads(std::move(loop), code, facts_));
    code.add(with_fast_version(s, {s.as<For>()}, s, facts_));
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
