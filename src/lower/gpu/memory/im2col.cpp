#include "lower/gpu/memory/im2col.h"

#include <algorithm>

#include "analysis/boxes.h"
#include "analysis/linear.h"
#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "lower/gpu/memory/gathers.h"
#include "lower/gpu/memory/tma.h"

namespace tw {
namespace {

constexpr int64_t kLongestStride = 8;
constexpr int kBitsOfAllOffsets = 16;

/// An index as `stride * term + rest`, where only the term, if there is one, moves with the row.
struct Motion {
  Expr term;
  int64_t stride = 1;
  Expr rest;
};

std::optional<Motion> motion_of(const Expr& index, const Var& row) {
  Motion motion;
  Linear rest = Linear::of(index);
  for (const auto& [term, factor] : rest.terms) {
    if (!uses(term, row)) continue;
    if (motion.term) return std::nullopt;
    motion.term = term, motion.stride = factor;
  }
  if (motion.term) rest.terms.erase(motion.term);
  motion.rest = rest.expr();
  return rest.overflowed ? std::nullopt : std::optional(motion);
}

/// The constant of `x op constant`, or else 0.
int64_t constant_of(BinaryOp wanted, const Expr& e) {
  const auto* op = e.as<Binary>();
  return op && op->op == wanted ? as_int(op->b).value_or(0) : 0;
}

/// `(start + row) / period`: a number that rises by one every so many rows.
struct Counter {
  Linear start{DType::I32};
  int64_t period = 1;

  static std::optional<Counter> of(const Expr& e, const Var& row) {
    const auto motion = motion_of(e, row);
    if (!motion || !motion->term || motion->stride != 1) return std::nullopt;
    std::optional<Counter> counter;
    if (motion->term.same_as(row)) counter.emplace();
    if (const int64_t divisor = constant_of(BinaryOp::Div, motion->term); divisor > 0) {
      counter = of(motion->term.as<Binary>()->a, row);
      if (!counter || (counter->period *= divisor) > INT32_MAX) return std::nullopt;
    }
    if (counter) counter->start.add(motion->rest, counter->period);
    return counter && !counter->start.overflowed ? counter : std::nullopt;
  }

  bool rises_with(const Counter& other, const Facts& facts) const {
    Linear gap = start;
    gap.add(other.start.expr(), -1);
    return period == other.period && !gap.overflowed && facts.divides(period, gap.expr());
  }
};

/// Follows a walk from the innermost axis of the image to that of the batch.
class Walker {
 public:
  Walker(TmaGather& pixels, const Facts& facts) : pixels_(pixels), facts_(facts) {}

  /// An axis either starts again after so many steps and carries, or holds all the steps that are
  /// left. One that does not move starts again at each step.
  bool along_image(const Expr& index, int64_t size, int bits) {
    const auto motion = motion_of(index, pixels_.row);
    if (!motion || motion->stride < 1 || motion->stride > kLongestStride) return false;
    const auto& [term, stride, rest] = *motion;
    const int64_t steps = term ? constant_of(BinaryOp::Mod, term) : carry_ ? 1 : 0;
    if (term && !takes_carry(steps > 0 ? term.as<Binary>()->a : term)) return false;

    Interval box = facts_.range(steps > 0 ? rest : index);
    const int64_t limit = int64_t{1} << (bits - 1);
    if (box.min < -limit || box.max > INT32_MAX) return false;
    Expr offset = i32(0);
    if (steps > 0) {
      if (box.max - box.min >= 2 * limit) return false;
      offset = rest - box.min;
      box.max = box.min + (steps - 1) * stride;
      if (carry_ && (carry_->period *= steps) > INT32_MAX) return false;
    } else {
      box = {std::min<int64_t>(box.min, 0), std::max(box.max, size - 1)};
      carry_.reset();
    }
    const int64_t upper = box.max - (size - 1);
    if (box.min >= limit || upper < -limit || upper >= limit) return false;
    pixels_.walks.push_back(
        {static_cast<int>(box.min), static_cast<int>(upper), static_cast<int>(stride)});
    pixels_.offsets.push_back(offset);
    pixels_.coordinates.push_back(index - offset);
    return true;
  }

  bool along_batch(const Expr& index) {
    pixels_.coordinates.push_back(index);
    if (uses(index, pixels_.row)) return takes_carry(index);
    // Or else the walk must never get that far.
    const int64_t rows = facts_.range(pixels_.row).max + 1;
    const auto stays_within = [&](int64_t run) {
      return rows <= run && carry_->period % run == 0 && facts_.divides(run, carry_->start.expr());
    };
    return !carry_ || stays_within(rows) || stays_within(carry_->period);
  }

 private:
  /// Whether a number rises at just the rows at which the axes so far start again.
  bool takes_carry(const Expr& number) {
    const auto counter = Counter::of(number, pixels_.row);
    if (!counter || !carry_ || !counter->rises_with(*carry_, facts_)) return false;
    carry_ = counter;
    return true;
  }

  TmaGather& pixels_;
  const Facts& facts_;
  std::optional<Counter> carry_ = Counter{};
};

}  // namespace

bool find_walks(TmaGather& gather, const std::vector<Expr>& indices, const Facts& facts) {
  const Buffer& tensor = gather.copy.source.buffer;
  const int last = tensor.rank() - 1;
  if (last < 2) return false;
  Walker walker(gather, facts);
  for (int axis = last - 1; axis > 0; --axis) {
    const auto size = as_int(tensor->shape[axis]);
    if (!size || !walker.along_image(indices[axis], *size, kBitsOfAllOffsets / (last - 1)))
      return false;
  }
  return walker.along_batch(indices[0]);
}

}  // namespace tw
