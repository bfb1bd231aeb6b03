#include "loops/nest/extract.h"

#include <algorithm>

#include "analysis/effects.h"
#include "analysis/linear.h"
#include "analysis/simplify.h"
#include "loops/nest/lifetimes.h"

namespace tw::loops {
namespace {

/// Makes each read that may leave its tensor a choice of zero, as the language defines it.
class Guard final : public Mutator {
 public:
  Guard(Set known, Expr trusted, std::function<Expr(const Load&)> inside)
      : known_(std::move(known)), trusted_(std::move(trusted)), inside_(std::move(inside)) {}

  using Mutator::mutate;
  Expr mutate(const Expr& e) override {
    if (const auto* op = e.as<Select>()) {
      return select(mutate(op->condition), given(op->condition, op->if_true),
                    given(negation(op->condition), op->if_false));
    }
    Expr result = mutate_children(e);
    const auto* op = result.as<Load>();
    if (!op || (trusted_ && equal(e, trusted_))) return result;
    const Expr inside = inside_(*op);
    const bool is_proved = (known_ & negation(inside)).is_empty();
    return is_proved ? result : select(inside, result, constant(e.type(), 0));
  }

 private:
  Expr given(const Expr& condition, const Expr& e) const {
    return reads_memory(e) ? Guard(known_ & condition, trusted_, inside_).mutate(e) : e;
  }

  Set known_;
  Expr trusted_;
  std::function<Expr(const Load&)> inside_;
};

class Extractor {
 public:
  Extractor(const Function& function, const std::vector<std::string>& names)
      : nest_{function, {}, DType::I32, {}, {}},
        names_(names),
        written_(effects_of(function.body).writes) {
    for (const Parameter& parameter : function.parameters) {
      if (const auto* var = std::get_if<Var>(&parameter)) fixed_.insert(*var);
    }
    for (const Var& size : dynamic_sizes(function)) {
      fixed_.insert(size);
      nest_.sizes = nest_.sizes & le(0, size);
    }
    for_each<For>(function.body, [&](const For& op) {
      if (op.var.dtype() == DType::I64) nest_.index_type = DType::I64;
    });
    walk(function.body, {.name = {},
                         .loc = {},
                         .loops = {},
                         .domain = nest_.sizes,
                         .predicate = boolean(true),
                         .target = {},
                         .indices = {},
                         .value = {}});
    nest_.function.body = block(derived_sizes_);
    nest_.function.forbids_overlap = nest_.function.exact_float32 = true;
  }

  Nest finish() && {
    for (const auto& [buffer, info] : std::map(nest_.temporaries)) privatize(nest_, buffer);
    return std::move(nest_);
  }

 private:
  /// `around` is a statement that has all but its store.
  void walk(const Stmt& s, Statement around) {
    around.loc = s.loc();
    if (const auto* op = s.as<Block>()) {
      for (const Stmt& part : op->stmts) walk(part, around);
    } else if (const auto* op = s.as<Kernel>()) {
      enter(*op, around);
    } else if (const auto* op = s.as<Let>()) {
      if (!values_.contains(op->var))
        values_[op->var] = fixed_now(op->var.name(), op->value, around);
    } else if (const auto* op = s.as<Allocate>()) {
      declare(*op, around);
    } else if (const auto* op = s.as<Store>()) {
      const std::string name = stores_ < names_.size() ? names_[stores_] : cat('S', stores_);
      ++stores_;
      add(name, translated(load(op->buffer, op->indices)), translated(op->value), around);
    } else if (const auto* op = s.as<If>()) {
      const Expr condition = fixed_now("condition", op->condition, around);
      walk(op->then_body, where(condition, around));
      walk(op->else_body, where(negation(condition), around));
    } else if (const auto* op = s.as<For>()) {
      walk(op->body, inside(*op, around));
    } else if (s) {
      throw CompileError(s.loc(), "a schedule is for plain loops: this is none of 'for', 'if', ",
                         "a name, an array or a store");
    }
  }

  void enter(const Kernel& kernel, const Statement& around) {
    const auto is_one = [](const Expr& extent) { return is_int(extent, 1); };
    if (!std::ranges::all_of(kernel.grid, is_one) || uses(kernel.body, kernel.thread)) {
      throw CompileError(around.loc, "a schedule is for plain loops, and decides on blocks and ",
                         "threads itself; write this T.Kernel as loops");
    }
    for (const Var& index : kernel.blocks) values_[index] = i32(0);
    walk(kernel.body, around);
  }

  void declare(const Allocate& op, const Statement& around) {
    const Buffer& buffer = op.buffer;
    if (op.over || buffer->is_all_memory)
      throw CompileError(around.loc, "a schedule cannot follow '", buffer->name,
                         "', a view of other memory");
    BufferInfo model = *buffer;
    for (Expr& extent : model.shape) extent = translated(extent);
    const Vars outer = around.vars();
    arrays_[buffer] = {temporary(Buffer(model), outer.size()), {outer.begin(), outer.end()}};
  }

  Buffer temporary(const Buffer& model, size_t hidden_axes) {
    Buffer made = nest_.add_temporary(model, nest_.unused_buffer_name(model->name), hidden_axes,
                                      model->dtype);
    written_.insert(made);
    return made;
  }

  /// `given` in the nest's own variables and buffers.
  Expr translated(const Expr& given) {
    return rewrite_exprs(given, [&](const Expr& e) -> Expr {
      if (e.as<Variable>() && values_.contains(Var::from(e))) return values_.at(Var::from(e));
      if (const auto* op = e.as<Load>(); op && arrays_.contains(op->buffer)) {
        Load moved = arrays_.at(op->buffer);
        moved.indices.insert(moved.indices.end(), op->indices.begin(), op->indices.end());
        return load(moved.buffer, moved.indices);
      }
      return is_derived_size(e) ? derived_size(e) : e;
    });
  }

  /// Such as N * M. Once it has a name, what is linear in it is affine.
  bool is_derived_size(const Expr& e) const {
    const auto* op = e.as<Binary>();
    const auto varies = [&](const Expr& part) {
      return part.as<Variable>() && !fixed_.contains(Var::from(part));
    };
    return op && op->op >= BinaryOp::Mul && op->op <= BinaryOp::TruncMod && is_affine(op->a) &&
           is_affine(op->b) && !is_affine(e) && !any_expr(e, varies);
  }

  Expr derived_size(const Expr& e) {
    if (derived_.contains(e)) return derived_.at(e);
    const Binary& op = *e.as<Binary>();
    const Var size(text(e), e.type());
    // The loops might never have divided by it.
    const Expr safe =
        op.op == BinaryOp::Mul ? e : binary(op.op, op.a, select(eq(op.b, 0), op.b + 1, op.b));
    derived_sizes_.emplace_back(nest_.function.loc, Let{size, safe});
    derived_[e] = size;
    fixed_.insert(size);
    return size;
  }

  /// What `given` is at this point, whatever is stored later.
  Expr fixed_now(const std::string& name, const Expr& given, const Statement& around) {
    constexpr int kTallestRepeated = 12;
    const Expr value = translated(given);
    const bool may_change = any_expr(value, [&](const Expr& e) {
      return e.as<Load>() && written_.contains(e.as<Load>()->buffer);
    });
    if (!may_change && (value.height() <= kTallestRepeated || is_affine(value))) return value;
    const Vars outer = around.vars();
    const Buffer kept = temporary(Buffer(name, value.dtype(), Scope::Local, {1}), outer.size());
    const std::vector<Expr> cell = within(outer, {i32(0)});
    add(nest_.unused_statement_name("let_" + kept->name), load(kept, cell), value, around);
    return load(kept, cell);
  }

  static bool fits_a_set(const Expr& e, const Statement& s) {
    const auto is_bounded_by_data = [&](const Loop& loop) {
      return loop.bound && uses(e, loop.var);
    };
    return is_affine(e) && std::ranges::none_of(s.loops, is_bounded_by_data);
  }

  static Statement where(const Expr& condition, Statement s) {
    const auto* op = condition.as<Binary>();
    if (op && op->op == BinaryOp::And) return where(op->b, where(op->a, std::move(s)));
    if (fits_a_set(condition, s)) {
      s.domain = s.domain & condition;
    } else {
      s.predicate = both(s.predicate, condition);
    }
    return s;
  }

  /// The builder's loops count from zero, and name the user's index in their first statement.
  Statement inside(const For& op, Statement s) {
    const std::vector<Stmt> body = statements(op.body);
    const auto* index = op.var.name().ends_with("_trip") ? body.front().as<Let>() : nullptr;
    const std::string name = s.unused_loop_name((index ? index->var : op.var).name());
    Loop loop{Var(name, nest_.index_type)};
    const Expr own = cast(op.var.dtype(), loop.var);
    const Expr extent = fixed_now(name + "_extent", op.extent, s);
    const auto is_known = [&](const Expr& e) { return fits_a_set(e, s); };

    Expr trip = own;
    if (index && is_known(extent)) {
      const Expr start = without_unit_term(index->value, op.var);
      if (start && is_known(translated(start))) trip = own - translated(start);
    }
    values_[op.var] = trip;
    if (index) values_[index->var] = simplify(translated(index->value), Facts());
    if (!is_known(extent))
      loop.bound = guarded(select(s.predicate, extent, constant(extent.type(), 0)), s);
    s.domain =
        s.domain & both(le(0, trip), loop.bound ? lt(trip, Loop::kUnbounded) : lt(trip, extent));
    s.loops.push_back(loop);
    s.iteration.emplace_back(name,
                             index && is_affine(values_[index->var]) ? values_[index->var] : own);
    return s;
  }

  Expr in_bounds_of(const Load& element) {
    const auto temporary = nest_.temporaries.find(element.buffer);
    Expr inside = boolean(true);
    for (int axis = temporary != nest_.temporaries.end() ? temporary->second.hidden_axes : 0;
         axis < element.buffer.rank(); ++axis) {
      const Expr& index = element.indices[axis];
      inside = both(both(inside, le(0, index)),
                    index_binary(BinaryOp::Lt, index, translated(element.buffer->shape[axis])));
    }
    return inside;
  }

  Expr guarded(const Expr& e, const Statement& s, const Expr& trusted = {}) {
    return Guard(s.domain, trusted, [&](const Load& element) { return in_bounds_of(element); })
        .mutate(e);
  }

  void add(const std::string& name, const Expr& element, const Expr& value, Statement s) {
    const Load& place = *element.as<Load>();
    s = where(in_bounds_of(place), std::move(s));
    if (s.domain.is_empty()) return;
    s.name = name;
    s.target = place.buffer;
    for (const Expr& index : place.indices) s.indices.push_back(guarded(index, s));
    s.value = guarded(value, s, element);
    s.predicate = guarded(s.predicate, s);
    nest_.statements.push_back(std::move(s));
  }

  Nest nest_;
  const std::vector<std::string>& names_;
  size_t stores_ = 0;
  std::set<Buffer> written_;
  std::set<Var> fixed_;
  std::vector<Stmt> derived_sizes_;
  std::map<Expr, Var, StructuralLess> derived_;
  Substitution values_;
  std::map<Buffer, Load> arrays_;  ///< With their hidden indices.
};

}  // namespace

Nest extract(const Function& function, const std::vector<std::string>& names) {
  return Extractor(function, names).finish();
}

}  // namespace tw::loops
