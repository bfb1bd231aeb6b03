/// Cross-entropy: of given logits, and of a linear layer's, which are made a few rows at a time.

#include <limits>

#include "ops/dense_product.h"
#include "ops/rows/operands.h"
#include "ops/rows/operations.h"
#include "ops/rows/softmax.h"
#include "support/integer.h"

namespace tilewright::ops {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

/// A row's target.
struct Label {
  Value is_ignored, is_class, column;
};

class Labels {
 public:
  /// Makes them, and the one that is ignored, the next parameters.
  Labels(Builder& b, DType dtype, const Value& count)
      : targets_(b.tensor("Target", dtype, {count})), ignored_(b.scalar("ignored", DType::Int64)) {}

  Label of(const Value& row, const Value& classes) const {
    const Value target = targets_(row);
    const Value is_class = 0 <= target && target < classes;
    return {target == ignored_, is_class, cast(DType::Int32, select(is_class, target, 0))};
  }

 private:
  Buffer targets_;
  Value ignored_;
};

/// What a row's loss counts for.
struct Weighting {
  enum Grad : uint8_t { Ones, Shared, Own };

  Grad grad = Ones;
  bool divides = false;

  auto operator<=>(const Weighting&) const = default;

  /// Makes the loss's gradient and its divisor the next parameters.
  UnaryFunction declare(Builder& b, const Value& count) const {
    const Buffer Grads = b.tensor("Grad", DType::Float32, {grad == Own ? count : 1});
    const Buffer Divisor = b.tensor("Divisor", DType::Float32, {1});
    return [=, form = *this](const Value& row) {
      const Value given = form.grad == Ones ? 1.0 : Value(Grads(form.grad == Own ? row : 0));
      return form.divides ? given / Divisor(0) : given;
    };
  }
};

Weighting weighting_for(const Loss& loss, bool has_grad) {
  const Weighting::Grad given = loss.reduction == Loss::None ? Weighting::Own : Weighting::Shared;
  return {has_grad ? given : Weighting::Ones, loss.reduction == Loss::Mean};
}

/// `found` is what `exponentials` gives.
void store_gradient(Row& row, Input X, Output DX, const Label& label, const Value& found,
                    const Value& weight) {
  const Value factor = select(label.is_class, weight, kNan), scale = 1 / found[1];
  row.store([&](const Cell& c) {
    const Value slope = exp(c[X] - found[0]) * scale - select(c.column == label.column, 1.0, 0.0);
    c.store(DX, select(label.is_ignored, 0.0, slope * factor));
  });
}

/// Each row's loss. With a weighting, the logits' gradients then take their place.
struct Losses {
  static constexpr bool kFastMath = true, kOwnBarriers = true;

  RowTiling tiling;
  DType dtype, index;
  bool keeps = false;
  std::optional<Weighting> weighting{};

  auto operator<=>(const Losses&) const = default;

  Function write() const {
    Builder b("cross_entropy");
    RowProgram program(b, tiling);
    const Input X = program.input("X", dtype).value();
    const Labels labels(b, index, program.count);
    const Buffer Each = b.tensor("Loss", DType::Float32, {program.count});
    const Buffer Statistics = b.tensor("Statistics", DType::Float32, {program.count * 2});
    const UnaryFunction weight_of = weighting.value_or(Weighting()).declare(b, program.count);
    const auto DX = weighting ? std::optional(program.in_place_of(X)) : std::nullopt;

    program.for_each_row([&](Row& row) {
      const Label label = labels.of(row.index(), program.width);
      const Value chosen = program.cell_in_memory(row.index(), label.column)[X];
      const Value found = exponentials(row, X);
      row.once([&] {
        b.expect(label.is_ignored || label.is_class, "'target' names no class");
        const Value loss = select(label.is_class, found[0] - chosen + log(found[1]), kNan);
        Each(row.index()) = select(label.is_ignored, 0.0, loss);
        for (int i = 0; keeps && i < 2; ++i) Statistics(2 * row.index() + i) = found[i];
      });
      if (DX) store_gradient(row, X, *DX, label, found, weight_of(row.index()));
    });
    return b.finish();
  }
};

struct LossGradient {
  static constexpr bool kFastMath = true, kOwnBarriers = true;

  RowTiling tiling;
  DType dtype, index;
  Weighting weighting;

  auto operator<=>(const LossGradient&) const = default;

  Function write() const {
    Builder b("cross_entropy_backward");
    RowProgram program(b, tiling);
    const Input X = program.input("X", dtype).value();
    const Labels labels(b, index, program.count);
    const Buffer Statistics = b.tensor("Statistics", DType::Float32, {program.count * 2});
    const UnaryFunction weight_of = weighting.declare(b, program.count);
    const Output DX = program.output("DX", dtype).value();
    program.for_each_row([&](Row& row) {
      const Value found{Statistics(2 * row.index()), Statistics(2 * row.index() + 1)};
      store_gradient(row, X, DX, labels.of(row.index(), program.width), found,
                     weight_of(row.index()));
    });
    return b.finish();
  }
};

/// One block counts the rows that are not ignored, and adds up the losses in a fixed order.
struct Tally {
  DType index;
  bool divides, stores_divisor, stores_total;

  auto operator<=>(const Tally&) const = default;

  Function write() const {
    constexpr int kTile = 4096;
    Builder b("tally");
    const Value count = b.size("count");
    const Labels labels(b, index, count);
    const Buffer Each = b.tensor("Loss", DType::Float32, {count});
    const Buffer Divisor = b.tensor("Divisor", DType::Float32, {1});
    const Buffer Total = b.tensor("Total", DType::Float32, {1});
    b.kernel({1}, 512, [&](const Value&) {
      const Buffer terms = b.fragment("terms", DType::Float32, {2, kTile});
      const Buffer sums = b.fragment("sums", DType::Float32, {2});
      b.fill(terms, 0);
      b.serial(ceildiv(count, kTile), [&](const Value& step) {
        b.parallel({kTile}, [&](const Value& i) {
          const Value row = step * kTile + i;
          if (divides)
            terms(0, i) += select(row < count && !labels.of(row, 0).is_ignored, 1.0, 0.0);
          if (stores_total) terms(1, i) += Each(row);
        });
      });
      b.reduce(Reduction::Sum, terms, sums);
      const Value divisor = divides ? Value(sums(0)) : 1.0;
      if (stores_divisor) Divisor(0) = divisor;
      if (stores_total) Total(0) = sums(1) / divisor;
    });
    return b.finish();
  }
};

struct Rescale {
  DType dtype;
  int blocks;

  auto operator<=>(const Rescale&) const = default;

  Function write() const {
    constexpr int kTile = 8192;
    Builder b("rescale");
    const Value size = b.size("size", DType::Int64);
    const Buffer X = b.tensor("X", dtype, {size}), Factor = b.tensor("Factor", DType::Float32, {1});
    b.kernel({blocks}, 256, [&](const Value& block) {
      const Value factor = Factor(0);
      b.serial(block, select(factor == 1, 0, ceildiv(size, kTile)), blocks, [&](const Value& tile) {
        b.parallel({kTile}, [&](const Value& i) { X(tile * kTile + i) *= factor; });
      });
    });
    return b.finish();
  }
};

void require_targets(const Tensor& target, const Tensor& rows) {
  require_dtype("target", target, kIndices);
  require_shape("target", target, shape_of(rows, 1));
}

Shape shape_of_loss(const Loss& loss, const Tensor& target) {
  return loss.reduction == Loss::None ? shape_of(target) : Shape();
}

/// Two for each row, and then the divisor.
Shape statistics_shape(const Tensor& target) { return {2 * tw::product(shape_of(target)) + 1}; }

/// The call's next result, and the rows' own losses that it is made of.
class LossResult {
 public:
  LossResult(Call& call, const Loss& loss, const Tensor& target)
      : call_(call),
        loss_(loss),
        total_(result_vector(call, tw::DType::F32, shape_of_loss(loss, target), "out")) {}

  Tensor each(int64_t count) {
    return each_.emplace(loss_.reduction == Loss::None ? total_
                                                       : call_.temporary(tw::DType::F32, {count}));
  }

  void finish(const Tensor& targets, const std::optional<Tensor>& divisor) {
    const bool reduces = loss_.reduction != Loss::None;
    if (!reduces && !divisor) return;
    call_.run(Tally{published(targets.dtype), loss_.reduction == Loss::Mean, divisor.has_value(),
                    reduces},
              targets, loss_.ignore_index, each_, divisor,
              reduces ? std::optional(total_) : std::nullopt);
  }

 private:
  Call& call_;
  Loss loss_;
  Tensor total_;
  std::optional<Tensor> each_;
};

constexpr std::optional<Tensor> kNone;

}  // namespace

void cross_entropy(Caller& caller, const Tensor& logits, const Tensor& target, const Loss& loss,
                   bool keeps) {
  require_rows("logits", logits, kFloats);
  require_targets(target, logits);
  Call call(caller, {{"logits", logits}, {"target", target}});
  LossResult result(call, loss, target);
  const int64_t count = tw::product(shape_of(target));
  std::optional<Tensor> statistics, divisor;
  if (keeps) {
    const Tensor kept = result_vector(call, tw::DType::F32, statistics_shape(target), "statistics");
    statistics = narrowed(kept, 0, 0, 2 * count), divisor = narrowed(kept, 0, 2 * count, 1);
  }
  const Tensor x = rows_of(call, logits), targets = flattened(call, target);
  const RowTiling tiling = tiling_for(call.processor(), {RowWork::Fold, {x}});
  call.run(Losses{tiling, published(x.dtype), published(target.dtype), keeps}, x, targets,
           loss.ignore_index, result.each(count), statistics, kNone, kNone);
  result.finish(targets, divisor);
}

void cross_entropy_backward(Caller& caller, const Tensor& grad, const Tensor& logits,
                            const Tensor& target, const Tensor& statistics, const Loss& loss) {
  require_rows("logits", logits, kFloats);
  require_targets(target, logits);
  require("grad", grad, shape_of_loss(loss, target), tw::DType::F32);
  require("statistics", statistics, statistics_shape(target), tw::DType::F32);
  Call call(caller, {{"logits", logits, Call::Input::MayBeResult},
                     {"grad", grad},
                     {"target", target},
                     {"statistics", statistics}});
  const Tensor dx = result_rows(call, logits, logits.dtype);
  if (dx.empty()) return;
  const Tensor x = rows_of(call, logits), kept = dense(call, statistics);
  const int64_t count = extent(x, 0);
  const RowTiling tiling = tiling_for(call.processor(), {RowWork::Map, {x, dx}});
  call.run(
      LossGradient{tiling, published(x.dtype), published(target.dtype), weighting_for(loss, true)},
      x, flattened(call, target), loss.ignore_index, narrowed(kept, 0, 0, 2 * count),
      flattened(call, grad), narrowed(kept, 0, 2 * count, 1), dx);
}

void linear_cross_entropy(Caller& caller, const Tensor& x, const Tensor& weight,
                          const Tensor& target, const Loss& loss, const WantedGradients& wanted) {
  // Each part rounds the weight's gradient once more, and reads and writes it.
  constexpr int64_t kParts = 4, kRowsOfTile = 64;
  require_rows("x", x, kFloats);
  require("weight", weight, {kAny, extent(x, -1)}, x.dtype);
  require_targets(target, x);
  if (wanted.grad) require("grad", *wanted.grad, shape_of_loss(loss, target), tw::DType::F32);
  Call call(caller, {{"x", x}, {"weight", weight}, {"target", target}, {"grad", wanted.grad}});
  LossResult result(call, loss, target);
  std::optional<Tensor> dx, dweight, divisor, grads;
  if (wanted.x) dx = result_rows(call, x, x.dtype, "gradients.x");
  if (wanted.weight) dweight = result_rows(call, weight, x.dtype, "gradients.weight");

  const Tensor rows = with_aligned_rows(call, as_matrix(call, x)),
               classes = with_aligned_rows(call, weight);
  const Tensor targets = flattened(call, target);
  const int64_t count = extent(rows, 0);
  std::optional<Weighting> weighting;
  if (dx || dweight) weighting = weighting_for(loss, wanted.grad.has_value());
  if (wanted.grad) grads = flattened(call, *wanted.grad);
  if (weighting && weighting->divides) {
    divisor = call.temporary(tw::DType::F32, {1});
    call.run(Tally{published(target.dtype), true, true, false}, targets, loss.ignore_index, kNone,
             divisor, kNone);
  }

  const int64_t most =
      std::max(tw::round_up(tw::ceil_div(count, kParts), kRowsOfTile), kRowsOfTile);
  const Tensor each = result.each(count);
  const Tensor room =
      call.temporary(x.dtype, {std::min(most, count), extent(weight, 0)}, kLineBytes);
  // Without any rows, one empty part still clears the weight's gradient.
  for (int64_t first = 0; first < std::max<int64_t>(count, 1); first += most) {
    const int64_t length = std::min(most, count - first);
    const auto part_of = [&](const Tensor& t) { return narrowed(t, 0, first, length); };
    const Tensor logits = narrowed(room, 0, 0, length);
    multiply(call, part_of(rows), classes, {call, {}, logits});
    const RowTiling tiling =
        tiling_for(call.processor(), {weighting ? RowWork::Sweeps : RowWork::Fold, {logits}});
    call.run(Losses{tiling, published(x.dtype), published(target.dtype), false, weighting}, logits,
             part_of(targets), loss.ignore_index, part_of(each), kNone,
             grads && loss.reduction == Loss::None ? part_of(*grads) : grads, divisor);
    if (dx) multiply(call, logits, transposed(classes), {call, {}, part_of(*dx)});
    if (!dweight) continue;
    Destination sum(call, {.residual = first > 0 ? dweight : kNone}, *dweight);
    if (first > 0 && call.processor().has_wgmma()) sum.form.residual = EpilogueForm::Added;
    multiply(call, transposed(logits), transposed(part_of(rows)), sum);
  }
  result.finish(targets, kNone);
}

void rescale(Caller& caller, const Tensor& factor) {
  require("factor", factor, {}, tw::DType::F32);
  const Tensor& given = caller.results[0].value();
  require_dtype("out", given, kFloats);
  Call call(caller, {{"factor", factor}});
  const Tensor all = result_vector(call, given.dtype, shape_of(given), "out");
  call.run(Rescale{published(all.dtype), 8 * call.processor().units}, all, flattened(call, factor));
}

}  // namespace tilewright::ops
