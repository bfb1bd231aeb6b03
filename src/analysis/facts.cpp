#include "analysis/facts.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <utility>

#include "analysis/effects.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "ir/world.h"
#include "support/integer.h"

namespace tw {
namespace {

constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();
constexpr Interval kAnything{kLowest, kHighest};

__extension__ using Wide = __int128;

Interval hull(std::initializer_list<Wide> values) {
  const auto saturate = [](Wide x) {
    return static_cast<int64_t>(std::clamp<Wide>(x, kLowest, kHighest));
  };
  return {saturate(std::min(values)), saturate(std::max(values))};
}

bool is_index(DType type) { return type == DType::I32 || type == DType::I64; }

Interval quotient(Interval a, Interval b, bool floors) {
  if (b.min < 0 || b.max < 1) return kAnything;
  const auto divide = [&](int64_t x, int64_t y) {
    return y == 0 ? 0 : floors ? floor_div(x, y) : x / y;
  };
  const int64_t least = std::max<int64_t>(b.min, 1);
  return hull({divide(a.min, b.min), divide(a.min, least), divide(a.min, b.max),
               divide(a.max, least), divide(a.max, b.max)});
}

/// The least 2^n - 1 that is at least `x`.
int64_t fill_low_bits(int64_t x) {
  return static_cast<int64_t>((uint64_t{1} << std::bit_width(static_cast<uint64_t>(x))) - 1);
}

}  // namespace

Interval Interval::of(DType type) {
  if (type == DType::Bool) return {0, 1};
  if (!is_integer(type) || bytes(type) == 8) return kAnything;
  const int64_t count = int64_t{1} << bits(type);
  return is_signed(type) ? Interval{-count / 2, count / 2 - 1} : Interval{0, count - 1};
}

Facts::Facts(const Function& function, const Assumptions& assumptions)
    : aligned_(assumptions.aligned.begin(), assumptions.aligned.end()),
      distinct_(assumptions.distinct) {
  known(world().rank).range = {0, kMostRanks - 1};
  known(world().size).range = {1, kMostRanks};
  for (const Var& size : dynamic_sizes(function)) known(size).range.min = 0;
  for (const Assumptions::Size& size : assumptions.sizes) {
    known(size.var).multiple_of = size.multiple_of;
    if (size.is_one) known(size.var).range = {1, 1};
  }
  learn(function.body);
  // Nobody knows where a pointer points.
  for_each<Allocate>(function.body,
                     [&](const Allocate& op) { distinct_ &= !op.buffer->is_all_memory; });
}

Facts Facts::branch() const {
  Facts result;
  result.outer_ = this;
  result.distinct_ = distinct_;
  return result;
}

const Facts::Known* Facts::find(const Var& var) const {
  if (const auto entry = variables_.find(var); entry != variables_.end()) return &entry->second;
  return outer_ != nullptr ? outer_->find(var) : nullptr;
}

Buffer Facts::storage_of(const Buffer& tensor) const {
  if (storage_.contains(tensor)) return storage_.at(tensor);
  return outer_ != nullptr ? outer_->storage_of(tensor) : tensor;
}

Facts::Known& Facts::known(const Var& var) {
  const Known* old = find(var);
  return variables_.try_emplace(var, old != nullptr ? *old : Known{Interval::of(var.dtype())})
      .first->second;
}

void Facts::define(const Var& var, const Expr& value) {
  if (!is_float(var.dtype())) known(var) = {range(value), multiple_of(value)};
}

void Facts::define_index(const Var& var, const Expr& extent) {
  known(var) = {{0, std::max<int64_t>(range(extent).max, 1) - 1}};
  if (!as_int(extent) && extent.type() == var.type() && !reads_memory(extent))
    known(var).extent = extent;
}

Expr Facts::run_time_extent(const Expr& index) const {
  const Known* entry = index.as<Variable>() ? find(Var::from(index)) : nullptr;
  return entry != nullptr ? entry->extent : Expr();
}

void Facts::learn(const Stmt& root) {
  const auto indices = [&](const std::vector<Var>& vars, const std::vector<Expr>& extents) {
    for (size_t i = 0; i < vars.size(); ++i) define_index(vars[i], extents[i]);
  };
  for_each_stmt(root, [&](const Stmt& s) {
    if (const auto* op = s.as<Let>()) define(op->var, op->value);
    if (const auto* op = s.as<For>()) define_index(op->var, op->extent);
    if (const auto* op = s.as<Parallel>()) indices(op->vars, op->extents);
    if (const auto* op = s.as<Kernel>()) {
      indices(op->blocks, op->grid);
      define_index(op->thread, i32(op->threads));
      if (op->split) define_index(op->split, i32(op->splits));
      if (const TileShare& share = op->share; share.iterations) {
        indices({share.first, share.end, share.slot},
                {share.iterations, share.iterations + 1, i32(share.slots)});
      }
    }
    if (const auto* op = s.as<Allocate>(); op && op->buffer.in(Scope::Global)) {
      const auto positive = [&](const Expr& extent) { return range(extent).min > 0; };
      if (op->buffer->role == TeamRole::Routes) return;
      if (op->over && op->buffer->role != TeamRole::Window) storage_[op->buffer] = op->over;
      if (op->over ? is_aligned(op->over)
                   : op->buffer->unguarded || std::ranges::all_of(op->buffer->shape, positive))
        aligned_.insert(op->buffer);
    }
  });
}

Facts::Given::Given(Facts& facts, const Expr& condition) : facts_(facts) { assume(condition); }

Facts::Given::~Given() {
  for (; !saved_.empty(); saved_.pop_back()) {
    facts_.variables_.find(saved_.back().first)->second.range = saved_.back().second;
  }
}

void Facts::Given::assume(const Expr& condition) {
  const auto* op = condition.as<Binary>();
  if (op && op->op == BinaryOp::And) {
    assume(op->a);
    assume(op->b);
  }
  if (!op || !is_index(op->a.dtype())) return;
  const Interval a = facts_.range(op->a);
  const Interval b = facts_.range(op->b);
  if (op->op == BinaryOp::Eq) {
    narrow(op->a, b);
    narrow(op->b, a);
  } else if (op->op == BinaryOp::Lt || op->op == BinaryOp::Le) {
    const Wide gap = op->op == BinaryOp::Lt ? 1 : 0;
    narrow(op->a, hull({kLowest, b.max - gap}));
    narrow(op->b, hull({a.min + gap, kHighest}));
  }
}

void Facts::Given::narrow(const Expr& e, Interval bounds) {
  if (!e.as<Variable>()) return;
  Interval& range = facts_.known(Var::from(e)).range;
  const Interval narrowed{std::max(range.min, bounds.min), std::min(range.max, bounds.max)};
  if (narrowed.min > narrowed.max) return;  // Unreachable code: anything is true of it.
  saved_.emplace_back(Var::from(e), range);
  range = narrowed;
}

Interval Facts::range(const Expr& e) const {
  const Interval whole = Interval::of(e.dtype());
  if (e.dtype() == DType::U64 || is_float(e.dtype())) return whole;
  if (const auto value = as_int(e)) return {*value, *value};

  Interval found = whole;
  if (e.as<Variable>()) {
    const Known* entry = find(Var::from(e));
    if (entry != nullptr) found = entry->range;
  } else if (const auto* binary = e.as<Binary>()) {
    found = range(*binary);
    // An index does not overflow; other types wrap, and could then be anything.
    const Interval clipped{std::max(found.min, whole.min), std::min(found.max, whole.max)};
    if (is_index(e.dtype()) && clipped.min <= clipped.max) found = clipped;
  } else if (const auto* conversion = e.as<Cast>()) {
    found = range(conversion->value);
  } else if (const auto* choice = e.as<Select>()) {
    const Interval a = range(choice->if_true);
    const Interval b = range(choice->if_false);
    found = hull({a.min, a.max, b.min, b.max});
  }
  return found.within(whole.min, whole.max) ? found : whole;
}

Interval Facts::range(const Binary& op) const {
  if (is_comparison(op.op)) return {0, 1};
  const Interval a = range(op.a);
  const Interval b = range(op.b);
  const bool natural = a.min >= 0 && b.min >= 0;
  switch (op.op) {
    case BinaryOp::Add: return hull({Wide{a.min} + b.min, Wide{a.max} + b.max});
    case BinaryOp::Sub: return hull({Wide{a.min} - b.max, Wide{a.max} - b.min});
    case BinaryOp::Mul:
      return hull(
          {Wide{a.min} * b.min, Wide{a.min} * b.max, Wide{a.max} * b.min, Wide{a.max} * b.max});
    case BinaryOp::Div: return quotient(a, b, true);
    case BinaryOp::TruncDiv: return quotient(a, b, false);
    case BinaryOp::Mod:
    case BinaryOp::TruncMod:
      if (b.min < 0 || b.max < 1) return kAnything;
      if (a.min >= 0) return {0, std::min(a.max, b.max - 1)};
      return {op.op == BinaryOp::Mod ? 0 : 1 - b.max, b.max - 1};
    case BinaryOp::Min: return {std::min(a.min, b.min), std::min(a.max, b.max)};
    case BinaryOp::Max: return {std::max(a.min, b.min), std::max(a.max, b.max)};
    case BinaryOp::And:
      if (natural) return {0, std::min(a.max, b.max)};
      if (a.min < 0 && b.min < 0) return kAnything;
      return {0, a.min >= 0 ? a.max : b.max};
    case BinaryOp::Or:
    case BinaryOp::Xor:
      return natural ? Interval{0, fill_low_bits(std::max(a.max, b.max))} : kAnything;
    case BinaryOp::Shl:
      return a.within(0, INT32_MAX) && b.within(0, 30) && (a.max << b.max) <= INT32_MAX
                 ? Interval{a.min << b.min, a.max << b.max}
                 : kAnything;
    case BinaryOp::Shr:
      if (!b.within(0, 62)) return kAnything;
      return quotient(a, {int64_t{1} << b.min, int64_t{1} << b.max}, true);
    default: return kAnything;
  }
}

int64_t Facts::multiple_of(const Expr& e) const {
  // Of a number that may wrap, only the low bits can be told.
  const bool wraps = e.dtype() == DType::U32 || e.dtype() == DType::U64;
  if (!is_index(e.dtype()) && !wraps) return 1;
  const auto surely = [&](int64_t n) { return wraps ? std::gcd(n, int64_t{1} << 30) : n; };
  if (const auto value = as_int(e)) return *value == kLowest ? 1 : surely(std::abs(*value));
  if (e.as<Variable>()) {
    const Known* entry = find(Var::from(e));
    return entry == nullptr ? 1 : entry->multiple_of;
  }
  if (const auto* op = e.as<Load>()) {
    const auto found = multiples_.find(op->buffer);
    return found != multiples_.end() ? found->second
           : outer_ != nullptr       ? outer_->multiple_of(e)
                                     : 1;
  }
  if (const auto* op = e.as<Cast>()) {
    const int64_t inner = multiple_of(op->value);
    const Interval fits = Interval::of(e.dtype());
    return range(op->value).within(fits.min, fits.max) ? surely(inner)
                                                       : std::gcd(inner, int64_t{1} << 30);
  }
  if (const auto* op = e.as<Select>()) {
    return std::gcd(multiple_of(op->if_true), multiple_of(op->if_false));
  }
  const auto* op = e.as<Binary>();
  if (!op) return 1;
  const int64_t a = multiple_of(op->a);
  const int64_t b = multiple_of(op->b);
  switch (op->op) {
    case BinaryOp::Add:
    case BinaryOp::Sub:
    case BinaryOp::Mod:
    case BinaryOp::TruncMod:
    case BinaryOp::Min:
    case BinaryOp::Max: return std::gcd(a, b);
    case BinaryOp::Mul: return surely(Wide{a} * b <= kHighest ? a * b : std::max(a, b));
    case BinaryOp::Div:
    case BinaryOp::TruncDiv: return !wraps && as_int(op->b) && b != 0 && a % b == 0 ? a / b : 1;
    default: return 1;
  }
}

/// Starts from the most that could hold, and gives up factors until every store agrees.
void Facts::learn_variables(const Stmt& root) {
  constexpr int64_t kLargestFactor = 1 << 10;
  const Effects otherwise =
      effects_of(rewrite<Store>(root, [](const Store&, const Stmt&) { return Stmt(); }));
  for_each<Store>(root, [&](const Store& op) {
    if (op.buffer.in(Scope::Local) && is_index(op.buffer->dtype) &&
        !otherwise.writes.contains(op.buffer))
      multiples_[op.buffer] = kLargestFactor;
  });
  for (bool is_settled = multiples_.empty(); !std::exchange(is_settled, true);) {
    learn(root);
    for_each<Store>(root, [&](const Store& op) {
      const auto found = multiples_.find(op.buffer);
      if (found == multiples_.end() || divides(found->second, op.value)) return;
      found->second = std::gcd(found->second, multiple_of(op.value));
      is_settled = false;
    });
  }
}

bool Facts::may_alias(const Buffer& a, const Buffer& b) const {
  if (!a.in(Scope::Global) || !b.in(Scope::Global)) return a == b;
  return !distinct_ || storage_of(a) == storage_of(b);
}

bool Facts::may_alias(const std::set<Buffer>& any, const Buffer& b) const {
  return std::ranges::any_of(any, [&](const Buffer& a) { return may_alias(a, b); });
}

}  // namespace tw
