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
  Walker(Im2col& pixels, const Facts& facts) : pixels_(pixels), facts_(facts) {}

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

  Im2col& pixels_;
  const Facts& facts_;
  std::optional<Counter> carry_ = Counter{};
};

}  // namespace

std::optional<Im2col> as_im2col(const Stmt& s, const Facts& outer) {
  const auto gather = s.as<Parallel>() ? as_gather(s) : std::nullopt;
  if (!gather || gather->layout || gather->shape.size() != 2) return std::nullopt;
  const Buffer& tensor = gather->from.buffer;
  const Region tile = Region::whole(gather->to.buffer);
  const int last = tensor.rank() - 1;
  const auto box = box_for(tile, 1);
  if (last < 2 || !has_bounds(tensor) || !box) return std::nullopt;

  Im2col pixels{.copy = {},
                .walks = {},
                .offsets = {},
                .coordinates = {},
                .row = gather->point[0],
                .panel = Var("panel")};
  const int64_t width = box->back();
  const Var lane("lane");
  Facts facts = outer.branch();
  facts.define_index(pixels.row, i32(tile.shape[0]));
  facts.define_index(pixels.panel, i32(tile.shape[1] / width));
  facts.define_index(lane, i32(width));
  const auto by_panel = [&](const Expr& e) {
    return simplify(substitute(e, {{gather->point[1], pixels.panel * width + lane}}), facts);
  };
  std::vector<Expr> indices;
  for (const Expr& index : gather->from.indices) indices.push_back(by_panel(index));
  const Expr wanted = beyond_bounds(by_panel(gather->wanted), tensor, indices);
  if (!(indices[last] = without_unit_term(indices[last], lane)) || uses(wanted, lane) ||
      uses(both(wanted, eq(indices[last], 0)), pixels.row) ||
      std::ranges::any_of(indices, [&](const Expr& index) { return uses(index, lane); }))
    return std::nullopt;
  pixels.copy = {{tensor, indices, tile.shape, {last - 1, last}}, tile};
  if (!tma_can_address(pixels.copy.source, facts)) return std::nullopt;

  // What is not wanted is taken from before the first channel.
  pixels.coordinates.push_back(select(wanted, indices[last], i32(-width)));
  Walker walker(pixels, facts);
  for (int axis = last - 1; axis > 0; --axis) {
    const auto size = as_int(tensor->shape[axis]);
    if (!size || !walker.along_image(indices[axis], *size, kBitsOfAllOffsets / (last - 1)))
      return std::nullopt;
  }
  return walker.along_batch(indices[0]) ? std::optional(pixels) : std::nullopt;
}

void load_pixels(Code& code, const Im2col& pixels, const Facts& facts) {
  const int64_t width = box_for(pixels.copy.destination, 1).value().back();
  const auto locate = [&](Instruction& load, const std::vector<Expr>& corner) {
    const Substitution start{{pixels.row, corner[0]}, {pixels.panel, corner[1] / width}};
    for (const auto* list : {&pixels.offsets, &pixels.coordinates}) {
      for (const Expr& e : *list) load.operands.push_back(substitute(e, start));
    }
    load.modifiers = {.count = pixels.copy.source.buffer.rank(), .im2col = true};
  };
  load_boxes(code, pixels.copy, facts, pixels.walks, locate);
}

}  // namespace tw
