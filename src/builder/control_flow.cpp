/// The builder's loops, branches and jumps.

#include <algorithm>
#include <span>
#include <utility>

#include "builder/arithmetic.h"
#include "builder/builder.h"
#include "ir/traverse.h"

namespace tw {
namespace {

using language::as_index;

/// Merges the Parallel loops that stand directly in `outer` into it, and makes the others serial.
Parallel flatten(Parallel outer) {
  const auto varies = [&](const Expr& extent) {
    return reads_memory(extent) ||
           std::ranges::any_of(outer.vars, [&](const Var& var) { return uses(extent, var); });
  };
  while (const auto* inner = outer.body.as<Parallel>()) {
    if (std::ranges::any_of(inner->extents, varies)) break;
    outer.vars.insert(outer.vars.end(), inner->vars.begin(), inner->vars.end());
    outer.extents.insert(outer.extents.end(), inner->extents.begin(), inner->extents.end());
    outer.body = Stmt(inner->body);
  }
  if (!outer.body) return outer;
  outer.body = rewrite<Parallel>(outer.body, [](const Parallel& op, const Stmt& s) {
    Stmt nest = op.body;
    for (size_t i = op.vars.size(); i-- > 0;)
      nest = {s.loc(), For{op.vars[i], op.extents[i], nest}};
    return nest;
  });
  return outer;
}

Expr trip_count(const Expr& start, const Expr& stop, const Expr& step) {
  if (as_int(step) < 0) return language::ceiling_divide(start - stop, 0 - step);
  if (as_int(step)) return language::ceiling_divide(stop - start, step);
  return select(eq(step, 0), step, language::ceiling_divide(stop - start, step));
}

}  // namespace

std::vector<Var> Builder::begin_parallel(const std::vector<std::string>& names,
                                         std::vector<Expr> extents) {
  require_kernel("a Parallel loop");
  if (extents.empty()) refuse("a Parallel loop needs at least one extent");
  for (Expr& extent : extents) {
    extent = as_index(extent, "the extent of a loop");
    require_usable(extent);
    if (as_int(extent) && extent.dtype() != DType::I32) {
      refuse("a Parallel loop of ", *as_int(extent), " iterations is too long");
    }
    extent = cast(DType::I32, reads_memory(extent) ? snapshot("extent", extent) : extent);
  }
  const bool outermost = !inside(FrameKind::Parallel);
  const bool empty =
      std::ranges::any_of(extents, [](const Expr& e) { return as_int(e).value_or(1) <= 0; });
  open(FrameKind::Parallel, nullptr);
  std::vector<Var> vars = declare_indices(names);
  frames_.back().close = [=, loc = loc_](const Stmt& body) -> Stmt {
    if (empty || !body) return {};
    const Parallel loop{vars, extents, body};
    return {loc, outermost ? flatten(loop) : loop};
  };
  return vars;
}

Expr Builder::begin_for(const std::string& name, Expr start, Expr stop, Expr step, LoopKind kind,
                        int stages, int splits) {
  DType type = has_long_axis_ ? DType::I64 : DType::I32;
  for (Expr* bound : {&start, &stop, &step}) {
    *bound = as_index(*bound, "the bound of a loop");
    require_usable(*bound);
    type = language::promote(type, bound->dtype());
  }
  if (is_int(step, 0)) refuse("the step of a loop cannot be zero");
  if (stages < 0) refuse("num_stages cannot be negative, but is ", stages);
  if (splits < 0 || splits > 8) refuse("splits must be from 1 to 8, but is ", splits);
  const auto length = definitions_.difference(stop, start);
  start = cast(type, reads_memory(start) ? snapshot(name + "_start", start) : start);
  step = cast(type, reads_memory(step) ? snapshot(name + "_step", step) : step);
  Expr extent = length ? trip_count(constant(type, 0), constant(type, *length), step)
                       : trip_count(start, cast(type, stop), step);
  if (as_int(extent).value_or(0) < 0) extent = constant(type, 0);
  if (kind == LoopKind::Unrolled && !as_int(extent)) kind = LoopKind::Serial;
  if (!inside(FrameKind::Kernel) || inside(FrameKind::Parallel)) stages = 0;

  const bool counts = is_int(start, 0) && is_int(step, 1);
  const Var var(counts ? name : name + "_trip", type);
  open(FrameKind::For, [=, loc = loc_](const Stmt& body) -> Stmt {
    return body ? Stmt(loc, For{var, extent, body, kind, stages, splits}) : Stmt();
  });
  declare(var.id());
  definitions_.add_counter(var);
  if (counts) return var;
  const Expr index = bind(name, compact(start + var * step));
  if (as_int(step) < 0 && as_int(stop))
    definitions_.add_counter(Var::from(index), *as_int(stop) + 1);
  return index;
}

void Builder::begin_if(const Expr& given) {
  const Expr condition = compact(given);
  require_usable(condition);
  const Expr test = language::truth(condition);
  open(FrameKind::Then, [test, loc = loc_](const Stmt& body) -> Stmt {
    return body ? Stmt(loc, If{test, body}) : Stmt();
  });
  frames_.back().condition = test;
}

void Builder::begin_else() {
  Frame& frame = frames_.back();
  ensure(frame.kind == FrameKind::Then, "an else without an if");
  frame.kind = FrameKind::Else;
  frame.close = [test = frame.condition, then = block(std::exchange(frame.stmts, {})),
                 loc = frame.loc](const Stmt& body) -> Stmt {
    if (then) return {loc, If{test, then, body}};
    return body ? Stmt(loc, If{negation(test), body}) : Stmt();
  };
  for (const void* id : std::exchange(frame.names, {})) in_scope_.erase(id);
}

std::vector<Expr> Builder::end_with(std::vector<Expr> values) {
  Frame& arm = frames_.back();
  ensure(arm.kind == FrameKind::Then, "only an if ends with values");
  std::vector<Buffer> results;
  for (Expr& value : arm.stmts.empty() ? std::span<Expr>() : std::span(values)) {
    require_usable(value);
    const Buffer& result =
        results.emplace_back("chosen", value.dtype(), Scope::Local, std::vector<int64_t>{1});
    arm.before.emplace_back(loc_, Allocate{result});
    arm.before.emplace_back(loc_, Store{result, {i32(0)}, constant(value.dtype(), 0)});
    emit({loc_, Store{result, {i32(0)}, std::exchange(value, load(result, {i32(0)}))}});
  }
  end();
  for (const Buffer& result : results) declare(result.id());
  return values;
}

void Builder::begin_while() {
  require_kernel("a while loop");
  open(FrameKind::While, nullptr);
}

void Builder::test_while(const Expr& condition) {
  require_usable(condition);
  Expr test = language::truth(condition);
  if (is_int(test, 1)) refuse("the condition of this while loop is always true");
  if (!frames_.back().stmts.empty()) {
    emit({loc_, If{negation(test), {loc_, Jump{true}}}});
    test = boolean(true);
  }
  frames_.back().close = [test, loc = loc_](const Stmt& body) -> Stmt {
    return is_int(test, 0) ? Stmt() : Stmt(loc, While{test, body});
  };
}

void Builder::jump(bool leaves_loop) {
  const std::string_view word = leaves_loop ? "'break'" : "'continue'";
  require_kernel(word);
  auto frame = frames_.rbegin();
  while (frame->kind == FrameKind::Then || frame->kind == FrameKind::Else) ++frame;
  if (frame->kind == FrameKind::Kernel) refuse(word, " needs a loop inside the kernel");
  if (frame->kind == FrameKind::Parallel) {
    if (leaves_loop) refuse("'break' cannot leave a Parallel loop, whose iterations have no order");
    frame->continued = true;
  }
  emit({loc_, Jump{leaves_loop}});
}

}  // namespace tw
