/// RMS normalisation, and layer normalisation, which is the same about each row's mean.

#include <limits>

#include "ops/rows/operands.h"
#include "ops/rows/operations.h"
#include "ops/rows/program.h"

namespace tilewright::ops {
namespace {

using MaybeDType = std::optional<DType>;

MaybeDType dtype_if_given(const std::optional<Tensor>& t) {
  return t ? MaybeDType(published(t->dtype)) : std::nullopt;
}

Value square(const Value& x) { return x * x; }

/// The mean of a term, and the sum of its squares about that. Each part of the row has a mean of
/// its own, so that one exchange is enough.
Value mean_and_squares(Row& row, const Term& term) {
  const auto mean_of = [](const Value& part) { return part[1] / max(part[0], 1); };
  const auto measure = [&](const Fold::OverCells& over) -> Value {
    const Value sums = over(Reduction::Sum, [&](const Cell& c) { return Value{1.0, term(c)}; });
    const Value mean = mean_of(sums);
    return {sums, over(Reduction::Sum, [&](const Cell& c) { return square(term(c) - mean); })};
  };
  const auto merge = [&](const Fold::OverParts& over) -> Value {
    const Value sums = over(Reduction::Sum, [](const Value& part) {
      return Value{part[0], part[1]};
    });
    return {sums, over(Reduction::Sum, [&](const Value& part) {
              const Value distance = mean_of(part) - mean_of(sums);
              return part[2] + part[0] * distance * distance;
            })};
  };
  const Value all = row.fold({{0.0, 0.0, 0.0}, measure, merge});
  return {mean_of(all), all[2]};
}

struct Norm {
  static constexpr bool kFastMath = true, kOwnBarriers = true;

  RowTiling tiling;
  DType dtype;
  MaybeDType residual, weight, bias;
  bool centres, keeps;

  auto operator<=>(const Norm&) const = default;

  Function write() const {
    Builder b("norm");
    RowProgram program(b, tiling);
    const Input X = program.input("X", dtype).value();
    const auto Residual = program.input("Residual", residual.value_or(dtype), residual.has_value());
    const Buffer Weight = b.tensor("Weight", weight.value_or(dtype), {program.width});
    const Buffer Bias = b.tensor("Bias", bias.value_or(dtype), {program.width});
    const Value eps = b.scalar("eps", DType::Float32);
    const Output Y = program.output("Y", dtype).value();
    const auto Sum = program.output("Sum", residual.value_or(dtype), residual.has_value());
    const Buffer Moments = b.tensor("Moments", DType::Float32, {program.count * 2});

    const auto input = [&](const Cell& c) {
      return Residual ? cast(DType::Float32, cast(*residual, c[X] + c[*Residual])) : c[X];
    };
    program.for_each_row([&](Row& row) {
      // About a sample of the row, a constant one has exactly its own value for a mean.
      const Value sample = centres ? input(program.cell_in_memory(row.index(), 0)) : 0.0;
      const Value found =
          centres ? mean_and_squares(row, [&](const Cell& c) { return input(c) - sample; })
                  : Value{0.0, row.sum(1, [&](const Cell& c) { return square(input(c)); })};
      const Value mean = sample + found[0];
      // As in torch, a variance that overflows gives NaN.
      const Value scale =
          select(centres && !isfinite(found[1]), std::numeric_limits<float>::quiet_NaN(),
                 rsqrt(found[1] * (1.0 / tiling.width) + eps));
      row.store([&](const Cell& c) {
        const Value normal = (centres ? input(c) - mean : input(c)) * scale;
        const Value weighted = weight ? normal * Weight(c.column) : normal;
        c.store(Y, bias ? weighted + Bias(c.column) : weighted);
        if (Sum) c.store(*Sum, input(c));
      });
      if (keeps)
        row.once([&] { Moments(2 * row.index()) = mean, Moments(2 * row.index() + 1) = scale; });
    });
    return b.finish();
  }
};

/// Adds up the teams' rows, in a fixed order, for the 32 columns of a block.
void add_up_teams(Builder& b, const Buffer& Parts, const Buffer& Total, const Value& first,
                  int rows) {
  const Buffer sums = b.fragment("sums", DType::Float32, {rows, 32});
  const Buffer total = b.fragment("total", DType::Float32, {32});
  b.fill(sums, 0);
  b.serial(ceildiv(Parts.shape()[0], rows), [&](const Value& step) {
    b.parallel(sums.shape(), [&](const Value& i, const Value& j) {
      sums(i, j) += Parts(step * rows + i, first + j);
    });
  });
  b.reduce(Reduction::Sum, sums, total, {.axis = 0});
  b.copy(total, Total(first));
}

struct NormGradient {
  static constexpr bool kFastMath = true, kOwnBarriers = true;

  RowTiling tiling;
  DType dtype, x_dtype;
  MaybeDType weight, learned_bias;
  bool centres, has_sum_grad, learns_weight;

  auto operator<=>(const NormGradient&) const = default;

  Function write() const {
    Builder b("norm_backward");
    RowProgram program(b, tiling);
    const Input Grad = program.input("Grad", dtype).value(),
                X = program.input("X", x_dtype).value();
    const auto SumGrad = program.input("SumGrad", x_dtype, has_sum_grad);
    const Buffer Weight = b.tensor("Weight", weight.value_or(dtype), {program.width});
    const Buffer Moments = b.tensor("Moments", DType::Float32, {program.count * 2});
    const Output DX = program.output("DX", dtype).value();
    const auto DResidual = program.output("DResidual", x_dtype, x_dtype != dtype);
    const auto OfWeight = program.column_sum("OfWeight", learns_weight);
    const auto OfBias = program.column_sum("OfBias", learned_bias.has_value());
    const Buffer DWeight = b.tensor("DWeight", weight.value_or(dtype), {program.width});
    const Buffer DBias = b.tensor("DBias", learned_bias.value_or(dtype), {program.width});

    program.for_each_row([&](Row& row) {
      const Value mean = Moments(2 * row.index()), scale = Moments(2 * row.index() + 1);
      const auto normal = [&](const Cell& c) { return (centres ? c[X] - mean : c[X]) * scale; };
      const auto pull = [&](const Cell& c) {
        return weight ? c[Grad] * Weight(c.column) : c[Grad];
      };
      const Value sums = row.sum(centres ? 2 : 1, [&](const Cell& c) {
        return centres ? Value{pull(c) * normal(c), pull(c)} : pull(c) * normal(c);
      });
      const Value stretch = sums[0] * (1.0 / tiling.width);
      const Value shift = centres ? sums[1] * (1.0 / tiling.width) : 0.0;
      row.store([&](const Cell& c) {
        const Value own =
            (pull(c) - (centres ? normal(c) * stretch + shift : normal(c) * stretch)) * scale;
        const Value gradient = SumGrad ? own + c[*SumGrad] : own;
        c.store(DX, gradient);
        if (DResidual) c.store(*DResidual, gradient);
        if (OfWeight) c.add(*OfWeight, c[Grad] * normal(c));
        if (OfBias) c.add(*OfBias, c[Grad]);
      });
    });

    const std::vector<Buffer>& sums = program.column_sums;
    if (sums.empty()) return b.finish();
    b.kernel({ceildiv(program.width, 32), static_cast<int>(sums.size())}, 256,
             [&](const Value& strip, const Value& which) {
               for (int i = 0; i < std::ssize(sums); ++i) {
                 const Buffer& Total = i == 0 && learns_weight ? DWeight : DBias;
                 b.when(which == i, [&] {
                   add_up_teams(b, sums[i], Total, strip * 32, tiling.is_gpu ? 288 : 8);
                 });
               }
             });
    return b.finish();
  }
};

void require_parameter(std::string_view name, const std::optional<Tensor>& vector,
                       const Tensor& x) {
  if (!vector) return;
  require_dtype(name, *vector, kFloats);
  require_shape(name, *vector, {extent(x, -1)});
}

/// A sum has the dtype of its terms, or float32.
void require_sum(std::string_view name, const Tensor& sum, const Tensor& x) {
  const std::array dtypes{x.dtype, tw::DType::F32};
  require_dtype(name, sum, std::span(dtypes).first(x.dtype == tw::DType::F32 ? 1 : 2));
  require_shape(name, sum, shape_of(x));
}

Shape moments_shape(const Tensor& x) {
  Shape shape = shape_of(x);
  shape.back() = 2;
  return shape;
}

}  // namespace

void norm(Caller& caller, const NormOperands& of, bool keeps) {
  require_rows("x", of.x, kFloats);
  if (of.residual) require_sum("residual", *of.residual, of.x);
  require_parameter("weight", of.weight, of.x);
  require_parameter("bias", of.bias, of.x);
  Call call(caller, {{"x", of.x, Call::Input::MayBeResult},
                     {"residual", of.residual, Call::Input::MayBeResult},
                     {"weight", of.weight},
                     {"bias", of.bias}});
  const Tensor y = result_rows(call, of.x, of.x.dtype);
  std::optional<Tensor> sum, moments;
  if (of.residual) sum = result_rows(call, of.x, of.residual->dtype, "sum");
  if (keeps) moments = result_vector(call, tw::DType::F32, moments_shape(of.x), "moments");
  if (y.empty()) return;

  const Tensor x = rows_of(call, of.x);
  const std::optional<Tensor> residual = rows_of(call, of.residual);
  const RowTiling tiling = tiling_for(call.processor(), {.kind = RowWork::Sweeps,
                                                         .matrices = {x, residual, y, sum},
                                                         .inputs = residual ? 2 : 1,
                                                         .compiles_width = true});
  call.run(Norm{tiling, published(x.dtype), dtype_if_given(residual), dtype_if_given(of.weight),
                dtype_if_given(of.bias), of.centres, keeps},
           x, residual, dense(call, of.weight), dense(call, of.bias), static_cast<float>(of.eps), y,
           sum, moments);
}

void norm_backward(Caller& caller, const NormBackward& of) {
  require_rows("grad", of.grad, kFloats);
  require_sum("x", of.x, of.grad);
  require("moments", of.moments, moments_shape(of.x), tw::DType::F32);
  if (of.sum_grad) require("sum_grad", *of.sum_grad, shape_of(of.x), of.x.dtype);
  require_parameter("weight", of.weight, of.x);
  if (of.learns_weight && !of.weight) refuse("there is no 'weight' to have a gradient");
  Call call(caller, {{"grad", of.grad},
                     {"x", of.x},
                     {"moments", of.moments},
                     {"sum_grad", of.sum_grad},
                     {"weight", of.weight}});
  const int64_t width = extent(of.x, -1);
  const Tensor dx = result_rows(call, of.x, of.grad.dtype, "out.x");
  std::optional<Tensor> dresidual, dweight, dbias;
  if (of.x.dtype != of.grad.dtype) dresidual = result_rows(call, of.x, of.x.dtype, "out.residual");
  if (of.learns_weight) dweight = result_vector(call, of.weight->dtype, {width}, "out.weight");
  if (of.learned_bias) dbias = result_vector(call, *of.learned_bias, {width}, "out.bias");
  require_parameter("out.bias", dbias, of.x);
  if (width == 0) return;

  const Tensor grad = rows_of(call, of.grad), x = rows_of(call, of.x);
  const std::optional<Tensor> sum_grad = rows_of(call, of.sum_grad);
  const RowTiling tiling =
      tiling_for(call.processor(), {.kind = RowWork::Sweeps,
                                    .matrices = {grad, x, sum_grad, dx, dresidual},
                                    .inputs = sum_grad ? 3 : 2,
                                    .has_column_sums = dweight || dbias,
                                    .compiles_width = true});
  const auto parts_of = [&](const std::optional<Tensor>& total) {
    const Shape shape{teams_for(call.processor(), tiling, extent(x, 0)), width};
    return total ? std::optional(call.temporary(tw::DType::F32, shape)) : std::nullopt;
  };
  call.run(
      NormGradient{tiling, published(grad.dtype), published(x.dtype), dtype_if_given(of.weight),
                   dtype_if_given(dbias), of.centres, sum_grad.has_value(), of.learns_weight},
      grad, x, sum_grad, dense(call, of.weight), flattened(call, of.moments), dx, dresidual,
      parts_of(dweight), parts_of(dbias), dweight, dbias);
}

}  // namespace tilewright::ops
