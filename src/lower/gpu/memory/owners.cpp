#include "lower/gpu/memory/owners.h"

#include <algorithm>
#include <numeric>

#include "analysis/boxes.h"
#include "analysis/evaluator.h"
#include "analysis/linear.h"
#include "analysis/simplify.h"
#include "analysis/uniformity.h"
#include "lower/gpu/thread/matrix_moves.h"
#include "lower/indexing.h"

namespace tw {
namespace {

/// Otherwise two indices may name one element.
bool is_dense(const Buffer& buffer) {
  return equal(buffer->strides, Buffer({"", buffer->dtype, buffer->scope, buffer->shape})->strides);
}

/// ldmatrix and stmatrix go to other lanes than a layout says.
bool keeps_its_layout(const Stmt& loop, const Buffer& buffer) {
  const auto is_fragment = [](const Buffer& b) { return b.in(Scope::Fragment); };
  const auto& layout = loop.as<Parallel>()->layout;
  if (!layout || buffer.in(Scope::Global)) return bool(layout);
  const Effects effects = effects_of(loop);
  const bool only_writes = effects.writes.contains(buffer) && !effects.reads.contains(buffer);
  return std::ranges::none_of(effects.touched(), is_fragment) &&
         !(only_writes && is_matrix_layout(*layout));
}

}  // namespace

Owners::Owners(const Stmt& body, const GpuEnv& env) : env_(env), written_(effects_of(body).writes) {
  const std::vector<Var> of_threads = env.thread_names();
  for (const Var& var : of_threads) changing_.insert(var.id());
  const Uniformity uniformity(body, of_threads);
  for_each_stmt(body, [&](const Stmt& s) {
    if (const auto* let = s.as<Let>()) {
      const Expr value = substitute(let->value, names_);
      if (!reads_memory(value) && is_short(value)) names_[let->var] = value;
      if (uniformity.varies(let->var)) changing_.insert(let->var.id());
    }
    if (const auto* loop = s.as<For>())
      changing_.insert(loop->var.id()), counters_.insert(loop->var.id());
    if (const auto* loop = s.as<Parallel>()) {
      for (const Var& var : loop->vars) changing_.insert(var.id());
    }
    if (s.as<For>() || s.as<While>() || s.as<Parallel>())
      for_each<Let>(s, [&](const Let& let) { changing_.insert(let.var.id()); });
  });
}

Owners::Way Owners::of(const Access& access, const Site& site) {
  if (!written_.contains(access.buffer)) return kAnyThread;
  Key key{access.buffer, {}, site.role, site.loop.id(), access.writes};
  for (const Expr& index : access.indices) std::get<1>(key).push_back(index.id());
  if (!known_.contains(key)) known_[key] = {work_out(access, site), access.indices, site.loop};
  return std::get<Way>(known_[key]);
}

Owners::Way Owners::work_out(const Access& access, const Site& site) {
  const Buffer& buffer = access.buffer;
  const std::vector<Expr>& indices = access.indices;
  const auto way = [&](ThreadRange threads, const std::vector<Expr>& form) {
    auto found = std::ranges::find_if(
        ways_, [&](const auto& each) { return each.first == threads && equal(each.second, form); });
    if (found == ways_.end()) found = ways_.emplace(ways_.end(), threads, form);
    return static_cast<Way>(found - ways_.begin()) + 1;
  };
  if (site.role.count == 1) return way(site.role, {});
  if (!is_dense(buffer) || buffer->role != TeamRole::None ||
      (site.loop && !keeps_its_layout(site.loop, buffer)))
    return kAnyThread;

  Facts facts = env_.facts.branch();
  ThreadRange threads = site.role;
  Substitution point;
  Expr takes_part;  // Of replicas, only the first stores.
  if (const auto* loop = site.loop.as<Parallel>()) {
    threads.count = static_cast<int>(loop->layout->threads());
    std::vector<Expr> held = coordinates(*loop->layout, env_.kernel.thread - threads.first, i32(0));
    for (const Digit& digit : loop->layout->slot_digits()) {
      const Var& value = slot_digits_.emplace_back("digit");
      changing_.insert(value.id());
      facts.define_index(value, i32(digit.extent));
      held[digit.axis] = held[digit.axis] + value * digit.stride;
    }
    for (size_t axis = 0; axis < held.size(); ++axis) point[loop->vars[axis]] = held[axis];
    if (access.writes && loop->layout->is_replicated())
      takes_part = is_first_replica(*loop->layout, env_.kernel.thread - threads.first);
  }
  const Facts::Given among(
      facts, both(ge(env_.kernel.thread, threads.first), lt(env_.kernel.thread, threads.end())));

  std::vector<Expr> form;
  std::vector<std::vector<int64_t>> digits(threads.count);
  for (int axis = 0; axis < buffer.rank(); ++axis) {
    const Expr index = simplify(substitute(substitute(indices[axis], names_), point), facts);
    // A persistent block's tiles outlive the names that are the same for one point of the grid.
    const std::optional<Axis> found = read_off(index, threads, buffer.in(Scope::Global), facts);
    if (!found) continue;
    const int spelt_any_way = digits_.try_emplace(found->values, digits_.size()).first->second;
    form.insert(form.end(), {i32(axis), i32(spelt_any_way), found->base});
    for (int thread = 0; thread < threads.count; ++thread)
      digits[thread].push_back(found->values[thread]);
  }
  if (takes_part) {
    form.push_back(takes_part);
    Evaluator evaluate({});
    for (int thread = threads.count; thread-- > 0;) {
      evaluate.set(env_.kernel.thread, threads.first + thread);
      if (evaluate(takes_part) == 0) digits.erase(digits.begin() + thread);
    }
  }
  std::ranges::sort(digits);
  if (std::ranges::adjacent_find(digits) == digits.end()) return way(threads, form);
  form = {i32(-1)};
  for (const Expr& index : indices) form.push_back(substitute(index, names_));
  return !site.loop && is_exclusive(buffer, {form.begin() + 1, form.end()}, threads)
             ? way(threads, form)
             : kAnyThread;
}

bool Owners::is_exclusive(const Buffer& buffer, const std::vector<Expr>& indices,
                          ThreadRange threads) const {
  constexpr int64_t kMostPoints = 1 << 15;
  std::map<Var, int64_t> extents;
  std::vector<Expr> moving;
  int64_t points = threads.count;
  for (const Expr& index : indices) {
    if (!is_index_type(index.type())) return false;
    Linear sum = Linear::of(index);
    if (buffer.in(Scope::Global))
      std::erase_if(sum.terms, [&](const auto& term) { return is_steady(term.first); });
    if (sum.overflowed) return false;
    for_each_expr(moving.emplace_back(sum.expr()), [&](const Expr& e) {
      if (!counters_.contains(e.id())) return;
      const int64_t extent = std::min(env_.facts.range(e).max, kMostPoints) + 1;
      if (extents.emplace(Var::from(e), extent).second)
        points = std::min(points * extent, kMostPoints + 1);
    });
  }
  if (extents.empty() || points > kMostPoints) return false;

  Evaluator evaluate({});
  std::vector<std::pair<uint64_t, int64_t>> owners;
  for (int64_t point = 0; point < points; ++point) {
    const int64_t thread = threads.first + point % threads.count;
    evaluate.set(env_.kernel.thread, thread);
    int64_t rest = point / threads.count;
    for (const auto& [var, extent] : extents) evaluate.set(var, rest % extent), rest /= extent;
    uint64_t element = 0;  // Elements that share a number are only taken for one.
    for (const Expr& index : moving) {
      const Evaluator::Number value = evaluate(index);
      if (!value) return false;
      element = element * 1000003 + static_cast<uint64_t>(*value);
    }
    owners.emplace_back(element, thread);
  }
  std::ranges::sort(owners);
  return std::ranges::adjacent_find(owners, [](const auto& a, const auto& b) {
           return a.first == b.first && a.second != b.second;
         }) == owners.end();
}

std::optional<Owners::Axis> Owners::read_off(const Expr& index, ThreadRange threads, bool has_base,
                                             const Facts& facts) const {
  const Var& thread = env_.kernel.thread;
  const Linear sum = Linear::of(index);
  Linear digit{sum.type};
  Linear others{sum.type};
  for (const auto& [term, factor] : sum.terms) {
    const bool has_more = any_expr(term, [&](const Expr& e) {
      return e.as<Load>() || (e.as<Variable>() && !e.same_as(thread));
    });
    (has_more ? others : digit).add(term, factor);
  }
  if (sum.overflowed || digit.terms.empty()) return std::nullopt;

  Axis axis{digit.expr(), {}, {}};
  Evaluator evaluate({});
  for (int number = threads.first; number < threads.end(); ++number) {
    evaluate.set(thread, number);
    const Evaluator::Number value = evaluate(axis.digit);
    if (!value) return std::nullopt;
    axis.values.push_back(*value);
  }
  const auto [least, most] = std::ranges::minmax(axis.values);
  int64_t step = 0;
  for (const int64_t value : axis.values) step = std::gcd(step, value - least);
  if (step == 0) return std::nullopt;
  const int64_t whole = most - least + step;

  Linear base{sum.type};
  Linear small{sum.type};
  for (const auto& [term, factor] : others.terms) {
    if (!facts.divides(whole, term * factor))
      (has_base && is_steady(term) ? base : small).add(term, factor);
  }
  const int64_t offset = (sum.offset % whole + whole) % whole;
  base.offset = offset - offset % step;
  small.offset = offset % step;
  if (!facts.range(small.expr()).within(0, step - 1)) return std::nullopt;
  axis.base = base.expr();
  return axis;
}

bool Owners::is_steady(const Expr& e) const {
  return !any_expr(
      e, [&](const Expr& part) { return part.as<Load>() || changing_.contains(part.id()); });
}

}  // namespace tw
