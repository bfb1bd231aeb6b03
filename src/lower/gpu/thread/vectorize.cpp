#include "lower/gpu/thread/vectorize.h"

#include <algorithm>
#include <utility>

#include "analysis/boxes.h"
#include "analysis/contiguity.h"
#include "analysis/effects.h"
#include "analysis/linear.h"
#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "ir/world.h"
#include "lower/code.h"

namespace tw {
namespace {

class Vectorizer final : public Mutator {
 public:
  Vectorizer(const Var& lane, int64_t lanes, const Stmt& body, Facts& facts)
      : lane_(lane),
        lanes_(lanes),
        facts_(facts),
        written_(effects_of(body).writes),
        before_(body.loc(), facts) {
    for_each_stmt(body, [&](const Stmt& s) {
      if (const auto* op = s.as<Let>()) inner_.insert(op->var.id());
      if (const auto* op = s.as<For>()) inner_.insert(op->var.id());
    });
  }

  Stmt run(const Stmt& body) {
    std::vector<Stmt> stmts = statements(body);
    for (Stmt& s : stmts) {
      const Effects own = effects_of(s);
      const bool simple = s.as<Let>() || s.as<Store>() || s.as<Update>();
      if (!simple) changed_.insert(own.writes.begin(), own.writes.end());
      conditional_ = !simple;
      s = mutate(s);
      changed_.insert(own.writes.begin(), own.writes.end());
    }
    // A store that has left the lanes is no longer in the way of those before it.
    Effects later;
    for (size_t i = stmts.size(); i-- > 0;)
      later.add(effects_of(stmts[i] = sink(stmts[i], later.touched(), boolean(true))));
    const Stmt loop(body.loc(), For{lane_, i32(lanes_), block(stmts), LoopKind::Unrolled});
    return block({before_.finish(), loop, block(after_)});
  }

  using Mutator::mutate;
  Expr mutate(const Expr& e) override {
    if (const auto* op = e.as<Load>(); op && e.type().lanes == 1 && can_hoist(*op))
      return hoist(e, *op, boolean(true));
    if (const auto* op = e.as<Load>(); op && conditional_ && is_common(e, *op)) {
      if (!common_.contains(e)) common_.emplace(e, before_.let(op->buffer->name + "_value", e));
      return common_.at(e);
    }
    if (const Expr guard = guard_of(e)) return hoist(e, *e.as<Select>()->if_true.as<Load>(), guard);
    const auto* op = e.as<Binary>();
    const bool lazy = e.as<Select>() || (op && e.dtype() == DType::Bool && !is_comparison(op->op));
    const bool was_conditional = std::exchange(conditional_, conditional_ || lazy);
    Expr result = mutate_children(e);
    conditional_ = was_conditional;
    return result;
  }

 private:
  bool is_known_before_lanes(const Expr& value) const {
    return !any_expr(value, [&](const Expr& e) {
      const auto* op = e.as<Load>();
      return op ? facts_.may_alias(written_, op->buffer) : inner_.contains(e.id());
    });
  }

  /// The width of an access, if its place is known before the lanes begin.
  int64_t width_of(const Buffer& buffer, const std::vector<Expr>& indices) const {
    const auto is_known = [&](const Expr& index) { return is_known_before_lanes(index); };
    if (buffer->scope > Scope::Shared || !std::ranges::all_of(indices, is_known)) return 1;
    return vector_width(buffer, indices, lane_, lanes_, facts_);
  }

  /// A tensor has bounds of its own, so reading it needlessly is harmless if nobody writes it and
  /// its indices read nothing.
  bool is_harmless(const Load& op) const {
    return op.buffer.in(Scope::Global) && !op.buffer->unguarded &&
           !facts_.may_alias(written_, op.buffer) && std::ranges::none_of(op.indices, reads_memory);
  }

  bool can_hoist(const Load& op) const {
    return (!conditional_ || is_harmless(op)) && !facts_.may_alias(changed_, op.buffer) &&
           width_of(op.buffer, op.indices) > 1;
  }

  /// Whether one load can serve all lanes.
  bool is_common(const Expr& e, const Load& op) const {
    return is_harmless(op) && !op.buffer->is_all_memory && !uses(e, lane_) &&
           is_known_before_lanes(e);
  }

  /// The test that a program puts around a load which is not harmless without it, if that serves
  /// for all lanes. A load through a pointer has its bounds spelt out so.
  Expr guard_of(const Expr& e) const {
    const auto* choice = e.as<Select>();
    const auto* op = choice && is_zero(choice->if_false) ? choice->if_true.as<Load>() : nullptr;
    if (!op || !op->buffer.in(Scope::Global) || (is_harmless(*op) && !op->buffer->is_all_memory))
      return {};
    if (!can_hoist(*op) || !is_known_before_lanes(choice->condition)) return {};
    return same_in_all_lanes(choice->condition, lane_, lanes_, facts_);
  }

  /// Calls `move` with the indices and the first lane of each vector.
  void for_each_vector(
      Code& code, const Buffer& buffer, const std::vector<Expr>& indices,
      const std::function<void(const std::vector<Expr>&, const Expr&, int)>& move) const {
    const int64_t width = width_of(buffer, indices);
    code.unrolled("v", lanes_ / width, [&](const Var& vector) {
      std::vector<Expr> at = indices;
      for (Expr& index : at) index = substitute(index, {{lane_, vector * width}});
      move(at, vector * width, static_cast<int>(width));
    });
  }

  Expr hoist(const Expr& e, const Load& op, const Expr& guard) {
    Buffer& held = hoisted_[e];
    if (!held) {
      held = before_.local(op.buffer->name + "_in", op.buffer->dtype, lanes_);
      for_each_vector(before_, op.buffer, op.indices,
                      [&](const std::vector<Expr>& at, const Expr& lane, int width) {
                        const Expr vector = load(op.buffer, at, width);
                        before_.store(held, {lane},
                                      select(guard, vector, constant(vector.type(), 0)));
                      });
    }
    return load(held, {lane_});
  }

  /// Leaves the store with which `s` ends, in all lanes if `guard` holds, until after them.
  Stmt sink(const Stmt& s, const std::set<Buffer>& used_later, const Expr& guard) {
    if (const auto* branch = s.as<If>(); branch && branch->then_body && !branch->else_body) {
      const Expr in_all = same_in_all_lanes(branch->condition, lane_, lanes_, facts_);
      if (!in_all || !is_known_before_lanes(in_all)) return s;
      std::vector<Stmt> stmts = statements(branch->then_body);
      stmts.back() = sink(stmts.back(), used_later, both(guard, in_all));
      return {s.loc(), If{in_all, block(stmts)}};
    }
    const auto in_vectors = [&](auto op) -> Stmt {
      if (op.value.type().lanes > 1 || facts_.may_alias(used_later, op.buffer) ||
          width_of(op.buffer, op.indices) == 1)
        return s;
      const Buffer held = before_.local(op.buffer->name + "_out", op.buffer->dtype, lanes_);
      Code code(s.loc(), facts_);
      for_each_vector(code, op.buffer, op.indices,
                      [&](const std::vector<Expr>& at, const Expr& lane, int width) {
                        auto vector = op;
                        vector.indices = at;
                        vector.value = load(held, {lane}, width);
                        code.add(vector);
                      });
      const Stmt moves = code.finish();
      after_.insert(after_.begin(), is_int(guard, 1) ? moves : Stmt(s.loc(), If{guard, moves}));
      return {s.loc(), Store{held, {lane_}, op.value}};
    };
    if (const auto* op = s.as<Update>(); op && adds_in_vectors(*op)) return in_vectors(*op);
    return s.as<Store>() ? in_vectors(*s.as<Store>()) : s;
  }

  /// Such a vector must not lie across the end of its tensor.
  bool adds_in_vectors(const Update& op) const {
    const DType dtype = op.buffer->dtype;
    return op.buffer.in(Scope::Global) && op.kind == UpdateKind::Combine &&
           op.op == BinaryOp::Add && !op.previous && op.reach != Reach::System &&
           (dtype == DType::F32 || dtype == DType::F16 || dtype == DType::BF16) &&
           facts_.divides(width_of(op.buffer, op.indices), op.buffer->shape.back());
  }

  Var lane_;
  int64_t lanes_;
  Facts& facts_;
  std::set<Buffer> written_;     ///< By the body.
  std::set<Buffer> changed_;     ///< By the statements before the current one.
  std::set<const void*> inner_;  ///< Variables that the body defines.
  bool conditional_ = false;     ///< The current expression may not be evaluated.
  std::map<Expr, Buffer, StructuralLess> hoisted_;
  std::map<Expr, Var, StructuralLess> common_;
  Code before_;
  std::vector<Stmt> after_;
};

/// Puts index arithmetic in place of its names, where it can be seen to be contiguous.
Stmt inline_indices(const Stmt& body, const Facts& facts) {
  constexpr int kMostNodes = 64;
  Substitution values;
  const Stmt result = rewrite_stmts(body, [&](const Stmt& s) {
    const auto* op = s.as<Let>();
    if (!op || !is_index_type(op->value.type()) || reads_memory(op->value)) return s;
    const Expr value = substitute(op->value, values);
    int nodes = 0;
    for_each_expr(value, [&](const Expr&) { ++nodes; });
    if (nodes > kMostNodes) return s;
    values[op->var] = value;
    return Stmt();
  });
  return values.empty() ? body : simplify(substitute(result, values), facts);
}

/// Takes from the names at the head of a body those whose values are the same in all lanes.
std::vector<Stmt> take_common_names(std::vector<Stmt>& body, const Var& lane, const Facts& facts) {
  const Stmt whole = block(body);
  const std::set<Buffer> written = effects_of(whole).writes;
  const Taint varying(whole, [&](const Expr& e) {
    const auto* op = e.as<Load>();
    return e.same_as(lane) || (op && facts.may_alias(written, op->buffer));
  });
  std::vector<Stmt> common;
  for (size_t i = 0; i + 1 < body.size() && body[i].as<Let>(); ++i) {
    if (!varying.reaches(body[i].as<Let>()->value)) common.push_back(std::exchange(body[i], {}));
  }
  return common;
}

/// A body that only moves elements, as moves of whole vectors; or nothing. Narrow elements that
/// went through registers one by one would be taken apart and put together again.
Stmt as_vector_moves(const Stmt& s, const Var& lane, int64_t lanes, Facts& facts) {
  const auto* store = s.as<Store>();
  const auto* source = store && store->value.type().lanes == 1 ? store->value.as<Load>() : nullptr;
  if (!source || bytes(source->buffer->dtype) >= 4 || source->buffer->dtype == DType::Bool ||
      store->buffer == source->buffer ||
      (store->buffer.in(Scope::Global) && source->buffer.in(Scope::Global)))
    return {};
  int64_t width = lanes;
  int64_t widest = 2;
  for (const Load& side : {Load{store->buffer, store->indices}, *source}) {
    if (std::ranges::any_of(side.indices, [&](const Expr& index) {
          return effects_of(index).touches(store->buffer);
        }))
      return {};
    const int64_t own = vector_width(side.buffer, side.indices, lane, lanes, facts);
    width = std::min(width, own);
    if (side.buffer->scope <= Scope::Shared) widest = std::max(widest, own);
  }
  if (width < widest) return {};
  Code code(s.loc(), facts);
  code.unrolled("v", lanes / width, [&](const Var& vector) {
    const Store move{store->buffer, store->indices,
                     load(source->buffer, source->indices, static_cast<int>(width))};
    code.add(substitute(Stmt(s.loc(), move), {{lane, vector * width}}));
  });
  return code.finish();
}

/// Nothing unless `condition` only compares sums of which `lane` is a term.
Expr true_in_all_lanes(const Expr& condition, const Var& lane, int64_t lanes) {
  if (!uses(condition, lane)) return condition;
  const auto* op = condition.as<Binary>();
  if (op && op->op == BinaryOp::And) {
    const Expr a = true_in_all_lanes(op->a, lane, lanes);
    const Expr b = true_in_all_lanes(op->b, lane, lanes);
    return a && b ? both(a, b) : Expr();
  }
  if (!op || (op->op != BinaryOp::Lt && op->op != BinaryOp::Le) || !is_index_type(op->a.type()))
    return {};
  if (without_unit_term(op->a - op->b, lane))
    return substitute(condition, {{lane, i32(lanes - 1)}});
  return without_unit_term(op->b - op->a, lane) ? substitute(condition, {{lane, i32(0)}}) : Expr();
}

bool stores_vectors(const Stmt& s) {
  return any_stmt(s, [](const Stmt& part) {
    const auto* store = part.as<Store>();
    return store && store->buffer.in(Scope::Global) && store->value.type().lanes > 1;
  });
}

}  // namespace

Stmt vectorize(const Var& lane, int64_t lanes, const Stmt& body, Facts& facts) {
  if (!body || lanes == 1) return substitute(body, {{lane, i32(0)}});
  if (any_stmt(body, orders_memory))
    return {body.loc(), For{lane, i32(lanes), body, LoopKind::Unrolled}};
  const Stmt s = inline_indices(body, facts);
  std::vector<Stmt> rest = statements(s);
  if (const std::vector<Stmt> common = take_common_names(rest, lane, facts); !common.empty())
    return block({block(common), vectorize(lane, lanes, block(rest), facts)});
  if (Stmt moves = as_vector_moves(s, lane, lanes, facts)) return moves;
  const auto* branch = s.as<If>();
  const std::set<Buffer> written = effects_of(s).writes;
  const auto is_written = [&](const Buffer& buffer) { return facts.may_alias(written, buffer); };
  if (!branch || std::ranges::any_of(effects_of(branch->condition).reads, is_written))
    return Vectorizer(lane, lanes, s, facts).run(s);

  const Var other(lane.name());
  facts.define_index(other, i32(lanes));
  if (const Expr condition = same_in_all_lanes(branch->condition, lane, lanes, facts)) {
    return {s.loc(),
            If{condition, vectorize(lane, lanes, branch->then_body, facts),
               vectorize(other, lanes, substitute(branch->else_body, {{lane, other}}), facts)}};
  }
  if (const std::optional<Store> store = as_one_store(s)) {
    const Stmt choice(s.loc(), *store);
    return Vectorizer(lane, lanes, choice, facts).run(choice);
  }
  // A vector that a bound cuts goes lane by lane, and the others whole.
  const Expr is_whole = true_in_all_lanes(branch->condition, lane, lanes);
  const Stmt whole = is_whole ? vectorize(lane, lanes, branch->then_body, facts) : Stmt();
  if (!stores_vectors(whole)) return Vectorizer(lane, lanes, s, facts).run(s);
  const Stmt singly(
      s.loc(), For{other, i32(lanes), substitute(clone(s), {{lane, other}}), LoopKind::Unrolled});
  return {s.loc(), If{simplify(is_whole, facts), whole, singly}};
}

}  // namespace tw
