#include "ops/rows/softmax.h"

#include "ops/rows/operands.h"
#include "ops/rows/operations.h"

namespace tilewright::ops {
namespace {

struct Softmax {
  static constexpr bool kFastMath = true, kOwnBarriers = true;

  RowTiling tiling;
  DType dtype;

  auto operator<=>(const Softmax&) const = default;

  Function write() const {
    Builder b("softmax");
    RowProgram program(b, tiling);
    const Input X = program.input("X", dtype).value();
    const Output Y = program.output("Y", dtype).value();
    program.for_each_row([&](Row& row) {
      const Value found = exponentials(row, X);
      const Value scale = 1 / found[1];
      row.store([&](const Cell& c) { c.store(Y, exp(c[X] - found[0]) * scale); });
    });
    return b.finish();
  }
};

struct SoftmaxGradient {
  static constexpr bool kOwnBarriers = true;

  RowTiling tiling;
  DType dtype;

  auto operator<=>(const SoftmaxGradient&) const = default;

  Function write() const {
    Builder b("softmax_backward");
    RowProgram program(b, tiling);
    const Input Grad = program.input("Grad", dtype).value(), Y = program.input("Y", dtype).value();
    const Output DX = program.output("DX", dtype).value();
    program.for_each_row([&](Row& row) {
      const Value mean = row.sum(1, [&](const Cell& c) { return c[Y] * c[Grad]; });
      row.store([&](const Cell& c) { c.store(DX, c[Y] * (c[Grad] - mean)); });
    });
    return b.finish();
  }
};

}  // namespace

Value exponentials(Row& row, Input X) {
  const auto measure = [&](const Fold::OverCells& over) -> Value {
    const Value top = over(Reduction::Max, [&](const Cell& c) { return c[X]; });
    return {top, over(Reduction::Sum, [&](const Cell& c) { return exp(c[X] - top); })};
  };
  const auto merge = [](const Fold::OverParts& over) -> Value {
    const Value top = over(Reduction::Max, [](const Value& part) { return part[0]; });
    return {top,
            over(Reduction::Sum, [&](const Value& part) { return part[1] * exp(part[0] - top); })};
  };
  return row.fold({{identity_of(Reduction::Max), 0.0}, measure, merge});
}

void softmax(Caller& caller, const Tensor& x) {
  require_rows("x", x, kFloats);
  Call call(caller, {{"x", x, Call::Input::MayBeResult}});
  const Tensor y = result_rows(call, x, x.dtype);
  if (y.empty()) return;
  const Tensor rows = rows_of(call, x);
  const RowTiling tiling = tiling_for(call.processor(), {RowWork::Sweeps, {rows, y}});
  call.run(Softmax{tiling, published(x.dtype)}, rows, y);
}

void softmax_backward(Caller& caller, const Tensor& grad, const Tensor& y) {
  require_rows("y", y, kFloats);
  require("grad", grad, shape_of(y), y.dtype);
  Call call(caller, {{"grad", grad, Call::Input::MayBeResult}, {"y", y, Call::Input::MayBeResult}});
  const Tensor dx = result_rows(call, y, y.dtype);
  if (dx.empty()) return;
  const Tensor grads = rows_of(call, grad), rows = rows_of(call, y);
  const RowTiling tiling = tiling_for(call.processor(), {RowWork::Sweeps, {grads, rows, dx}, 2});
  call.run(SoftmaxGradient{tiling, published(y.dtype)}, grads, rows, dx);
}

}  // namespace tilewright::ops
