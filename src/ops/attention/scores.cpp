#include "ops/attention/scores.h"

#include <algorithm>

#include "analysis/corners.h"
#include "api/trace.h"
#include "ir/traverse.h"

namespace tilewright::ops {
namespace {

using tw::Expr;

bool uses_any(const Expr& e, std::initializer_list<Mods::Parameter> parameters) {
  return std::ranges::any_of(parameters, [&](auto p) { return uses(e, Mods::parameter(p)); });
}

bool is_fixed(const Expr& e) { return !uses_any(e, {Mods::Score, Mods::Query, Mods::Key}); }

Values those_used(const Expr& e, const Value& for_query, const Value& for_key) {
  return joined(uses_any(e, {Mods::Query}) ? Values{for_query} : Values{},
                uses_any(e, {Mods::Key}) ? Values{for_key} : Values{});
}

/// The finaliser of SplitMix64.
Value mixed(const Value& x) {
  const Value y = (x ^ (x >> 30)) * uint64_t{0xBF58476D1CE4E5B9};
  const Value z = (y ^ (y >> 27)) * uint64_t{0x94D049BB133111EB};
  return z ^ (z >> 31);
}

/// Of q, k or v: there is one for all heads, or one for each.
Value scale_of(const Scores& scores, int operand, const Value& head) {
  const Buffer& Scale = scores.scales[operand];
  return scores.form.is_scaled[operand] ? Value(Scale(min(head, Scale.shape()[0] - 1))) : 1.0;
}

Value scale_of(const Scores& scores, const Whose& whose) {
  if (!scores.form.is_scaled[0] && !scores.form.is_scaled[1]) return scores.scale;
  const Value both = scale_of(scores, 0, whose.head) * scale_of(scores, 1, whose.kv_head);
  scores.b.expect(both >= 0, "'q_scale' or 'k_scale' is negative, or NaN");
  const Value scale = scores.scale * both;
  return select(both >= 0, scores.form.scales_first ? scale : max(scale, 1e-30), kNan);
}

}  // namespace

Scores::Scores(Builder& builder, const ScoreForm& form)
    : b(builder),
      form(form),
      window(b.scalar("window", DType::Int32)),
      scale(b.scalar("scale", DType::Float32)),
      least_kept(b.scalar("least_kept", DType::UInt32)),
      kept_gain(b.scalar("kept_gain", DType::Float32)),
      Seed(b.tensor("Seed", DType::Int64, {1})),
      Sinks(b.tensor("Sinks", form.sinks.value_or(DType::Float32), {b.size("sinks")})) {
  for (const char* name : {"QScale", "KScale", "VScale"})
    scales.push_back(b.tensor(name, DType::Float32, {b.size("scales")}));
  for (const tw::Buffer& tensor : form.mods.captured()) {
    Values shape;
    while (std::ssize(shape) < tensor.rank()) shape.push_back(b.size("last") + 1);
    captured.push_back(strided(b, tensor->name, published(tensor->dtype), shape));
  }
}

/// Puts a head's numbers and tensors into a formula.
class Head::Evaluator final : public tw::Mutator {
 public:
  Evaluator(const Head& head, const Value& product, const Value& i, const Value& j)
      : head_(head), product_(product), i_(i), j_(j) {}

  using Mutator::mutate;
  Expr mutate(const Expr& e) override {
    const Value& scale = head_.scale_;
    const auto is = [](const Expr& x, Mods::Parameter p) { return x.same_as(Mods::parameter(p)); };
    if (is(e, Mods::Score)) return internal(product_ * scale);
    if (is(e, Mods::Batch)) return internal(head_.whose_.sequence, tw::DType::I32);
    if (is(e, Mods::Head)) return internal(head_.whose_.head, tw::DType::I32);
    if (is(e, Mods::Query)) return internal(head_.whose_.first_position + i_, tw::DType::I32);
    if (is(e, Mods::Key)) return internal(j_, tw::DType::I32);
    if (const auto* op = e.as<tw::Binary>(); op && op->op == tw::BinaryOp::Mul) {
      for (const auto& [score, other] : {std::pair(op->a, op->b), std::pair(op->b, op->a)}) {
        if (is(score, Mods::Score) && is_fixed(other))
          return internal(product_) * (internal(scale) * mutate(other));
      }
    }
    return e.as<tw::Load>() ? read(e) : mutate_children(e);
  }

  /// As in torch, a negative index counts from the end. A computed one is then kept within the
  /// tensor, which costs far less than a test around each load.
  Values indices_of(const tw::Load& load) {
    const Values shape = tensor_of(load).shape();
    Values indices;
    for (const Expr& given : load.indices) {
      const Value index = published(mutate(given)), extent = shape[indices.size()];
      const Value wrapped = index + select(index < 0, extent, 0);
      indices.push_back(given.as<tw::Variable>() ? index : min(max(wrapped, 0), extent - 1));
    }
    return indices;
  }

  const Buffer& tensor_of(const tw::Load& load) const {
    return head_.scores_.captured[head_.scores_.form.mods.number_of(load.buffer)];
  }

 private:
  Expr read(const Expr& e) {
    const auto element = [](const Buffer& buffer, const Values& indices) {
      return load(Bridge::impl(buffer).buffer, internal(indices));
    };
    if (const auto fixed = head_.fixed_.find(e); fixed != head_.fixed_.end()) return fixed->second;
    const auto box = head_.boxes_.find(e);
    if (box == head_.boxes_.end())
      return element(tensor_of(*e.as<tw::Load>()), indices_of(*e.as<tw::Load>()));
    const auto& [tile, first_query, first_key] = box->second;
    return element(tile, those_used(e, i_ - first_query, j_ - first_key));
  }

  const Head& head_;
  Value product_, i_, j_;
};

Value Head::Band::hides(const Value& least, const Value& most) const {
  return (before ? least < -*before : Value(false)) || (after ? most > *after : Value(false));
}

Head::Head(const Scores& scores, const Whose& whose)
    : scores_(scores),
      whose_(whose),
      scale_(scale_of(scores, whose)),
      score_(scores.form.mods.score()) {
  // The last query stands at the last key, and a window counts from a query's own place.
  const ScoreForm& form = scores.form;
  const Value shift = whose.keys - whose.queries;
  if (form.has_window) band_.before.emplace(scores.window - 1 - shift);
  if (form.causal || form.has_window)
    band_.after.emplace(form.causal ? shift : shift + scores.window - 1);

  if (const auto* op = score_.as<tw::Binary>(); op && op->op == tw::BinaryOp::Mul) {
    for (const auto& [rest, last] : {std::pair(op->a, op->b), std::pair(op->b, op->a)}) {
      const auto* number = last.as<tw::FloatImm>();
      if (number && may_come_late(number->value)) score_ = rest, factor_ = number->value;
    }
  }
  for (const Expr& formula : {form.mods.score(), form.mods.mask()}) {
    for (const Expr& e : Mods::loads_in(formula)) {
      if (!is_fixed(e)) continue;
      Evaluator evaluator(*this, 0.0, 0, 0);
      const tw::Load& load = *e.as<tw::Load>();
      fixed_[e] = internal(Value(evaluator.tensor_of(load).at(evaluator.indices_of(load))));
    }
  }
  if (!form.drops) return;
  const auto wide = [](const Value& x) { return cast(DType::UInt64, x); };
  const Value key =
      mixed(mixed(wide(scores.Seed(0))) + (wide(whose.sequence) << 32) + wide(whose.head));
  for (const int word : {0, 32})
    random_keys_.push_back(scores.b.let("key", cast(DType::UInt32, key >> word)));
}

Value Head::evaluate(const Expr& formula, const Value& product, const Value& i,
                     const Value& j) const {
  return published(Evaluator(*this, product, i, j).mutate(formula));
}

Values Head::indices_of(const tw::Load& load, const Value& product, const Value& i,
                        const Value& j) const {
  return Evaluator(*this, product, i, j).indices_of(load);
}

Value Head::hides(const Value& i, const Value& j) const {
  const Expr& mask = scores_.form.mods.mask();
  if (!mask) return band_.hides(j - i, j - i);
  // All its loads come first, as one that a test guards would take a branch.
  Head loaded = *this;
  for (const Expr& e : Mods::loads_in(mask))
    loaded.fixed_[e] = internal(scores_.b.let("element", evaluate(e, 0.0, i, j)));
  return band_.hides(j - i, j - i) || !loaded.evaluate(mask, 0.0, i, j);
}

Value Head::always(bool wanted, const Span& queries, const Span& keys) const {
  const Expr& mask = scores_.form.mods.mask();
  if (!mask) return wanted;
  const tw::Var i("i"), j("j");
  const Value test = evaluate(mask, 0.0, queries.first + published(i), keys.first + published(j));
  const Expr sure =
      tw::always(internal(test), wanted, {{i, j}, tw::i32s({queries.count, keys.count}), {}});
  return sure ? published(sure) : false;
}

Value Head::may_hide(const Span& queries, const Span& keys) const {
  const Value distance = keys.first - queries.first;
  return band_.hides(distance - (queries.count - 1), distance + (keys.count - 1)) ||
         !always(true, queries, keys);
}

Value Head::may_show(const Span& queries, const Span& keys) const {
  const Value distance = keys.first - queries.first;
  return !band_.hides(distance + (keys.count - 1), distance - (queries.count - 1)) &&
         !always(false, queries, keys);
}

Range Head::tiles(const Band& band, Mods::Parameter sought, const Span& others, int tile) const {
  const Value length = sought == Mods::Key ? whose_.keys : whose_.queries;
  const Value first = band.before ? max(others.first - *band.before, 0) : 0;
  const Value end = band.after ? min(length, others.first + others.count + *band.after) : length;
  const Expr& mask = scores_.form.mods.mask();
  const auto in_tiles = [&](const Value& from, const Value& to) {
    return Range{scores_.b.let("begin", from / tile), scores_.b.let("end", ceildiv(to, tile))};
  };
  if (!mask) return in_tiles(first, end);

  const tw::Var x("x"), y("y");
  const Value own = published(x), other = others.first + published(y);
  const Value test =
      sought == Mods::Key ? evaluate(mask, 0.0, other, own) : evaluate(mask, 0.0, own, other);
  const tw::Hull hull = tw::hull_of(internal(test), x, {{y}, {tw::i32(others.count)}, {}});
  const auto within = [&](const Expr& bound) {
    return cast(DType::Int32, max(min(published(bound), length), 0));
  };
  return in_tiles(hull.first ? max(first, within(hull.first)) : first,
                  hull.end ? min(end, within(hull.end)) : end);
}

Range Head::tiles_of_keys(const Span& queries, int tile) const {
  return tiles(band_, Mods::Key, queries, tile);
}

Range Head::tiles_of_queries(const Span& keys, int tile) const {
  return tiles({band_.after, band_.before}, Mods::Query, keys, tile);
}

Head Head::with_boxes(const Span& queries, const Span& keys, Mods::Parameter along) const {
  Head head = *this;
  if (!scores_.form.has_room_for_boxes) return head;
  for (const Expr& e : scores_.form.mods.boxes(along)) {
    const tw::Load& load = *e.as<tw::Load>();
    Evaluator corner(*this, 0.0, queries.first, keys.first);
    const Buffer& tensor = corner.tensor_of(load);
    const Buffer tile =
        scores_.b.shared("box", tensor.dtype(), those_used(e, queries.count, keys.count));
    scores_.b.copy(tensor.at(corner.indices_of(load)), tile);
    head.boxes_.emplace(e, Box{tile, queries.first, keys.first});
  }
  return head;
}

Value Head::factor() const { return changes_products() ? factor_ : scale_; }

Value Head::score(const Value& product, const Value& i, const Value& j) const {
  if (score_) return evaluate(score_, product, i, j);
  return changes_products() ? product * scale_ : product;
}

std::pair<Value, Value> Head::finish(const Value& top, const Value& total) const {
  const Value gain =
      scale_of(scores_, 2, whose_.kv_head) * (scores_.form.drops ? scores_.kept_gain : 1.0);
  if (!scores_.form.sinks) return {select(total == 0, 0.0, gain / total), top + log(total)};
  const Value sink = cast(DType::Float32, scores_.Sinks(whose_.head));
  const Value higher = max(max(top, sink), kLowest), fall = exp(top - higher);
  const Value whole = total * fall + exp(sink - higher);
  return {select(whole == 0, 0.0, gain * fall / whole), higher + log(whole)};
}

/// The word of a weight is a hash of its place, so every tiling drops the same ones.
Value Head::if_kept(const Value& x, const Value& i, const Value& j) const {
  if (!scores_.form.drops) return x;
  const Value row = cast(DType::UInt32, i), column = cast(DType::UInt32, j);
  const Value start = random_keys_[0] + row * 0x9E3779B1U + column * 0x85EBCA77U;
  const Value middle = (start ^ (start >> 16)) * 0x7FEB352DU;
  const Value word = (middle ^ (middle >> 15) ^ (random_keys_[1] + row)) * 0x846CA68BU;
  return select(word >= scores_.least_kept, x, 0.0);
}

}  // namespace tilewright::ops
