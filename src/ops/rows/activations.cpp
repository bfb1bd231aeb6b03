/// Activations outside a product: the gated ones, and those that training keeps apart.

#include <algorithm>

#include "ops/epilogue.h"
#include "ops/rows/operands.h"
#include "ops/rows/operations.h"
#include "ops/rows/program.h"

namespace tilewright::ops {
namespace {

/// `activation(Gate) * Up`, or with `Grad` its gradients. Without `Up` that factor is 1.
struct Gating {
  static constexpr bool kOwnBarriers = true;

  RowTiling tiling;
  DType dtype;
  Activation activation;
  bool has_up, has_grad;

  auto operator<=>(const Gating&) const = default;

  Function write() const {
    Builder b(has_grad ? "activation_backward" : "activation");
    RowProgram program(b, tiling);
    const Input Gate = program.input("Gate", dtype).value();
    const auto Up = program.input("Up", dtype, has_up),
               Grad = program.input("Grad", dtype, has_grad);
    const Output Y = program.output(has_grad ? "DGate" : "Y", dtype).value();
    const auto DUp = program.output("DUp", dtype, has_up && has_grad);
    program.for_each_row([&](Row& row) {
      row.store([&](const Cell& c) {
        const Value gate = c[Gate], up = Up ? c[*Up] : 1.0;
        c.store(
            Y, Grad ? slope(activation, gate) * (c[*Grad] * up) : activated(activation, gate) * up);
        if (DUp) c.store(*DUp, activated(activation, gate) * c[*Grad]);
      });
    });
    return b.finish();
  }
};

/// The matrices are that program's arguments. Dense ones are taken as one row, which no tile
/// overhangs but the last.
void run_gating(Call& call, Activation activation, std::vector<std::optional<Tensor>> matrices) {
  constexpr int64_t kLongest = 1 << 30;
  const Tensor first = matrices[0].value();
  if (first.empty()) return;
  const auto is_dense = [](const std::optional<Tensor>& t) { return !t || t->is_dense(); };
  if (extent(first, 0) * extent(first, 1) < kLongest && std::ranges::all_of(matrices, is_dense)) {
    for (std::optional<Tensor>& t : matrices) {
      if (t) t = with_axis(merged(*t, 0, 2).value(), 0);
    }
  }
  const bool has_up = matrices[1].has_value(), has_grad = matrices[2].has_value();
  const RowTiling tiling = tiling_for(
      call.processor(), {RowWork::Map, matrices, 1 + (has_up ? 1 : 0) + (has_grad ? 1 : 0)});
  call.run(Gating{tiling, published(first.dtype), activation, has_up, has_grad}, matrices[0],
           matrices[1], matrices[2], matrices[3], matrices[4]);
}

std::array<Tensor, 2> halves_of(const Tensor& t) {
  const int64_t half = extent(t, -1) / 2;
  return {narrowed(t, t.rank - 1, 0, half), narrowed(t, t.rank - 1, half, half)};
}

/// Checks them.
std::array<Tensor, 2> gate_and_up(const Tensor& gate, const std::optional<Tensor>& up) {
  require_rows("gate", gate, kFloats);
  if (up) return require("up", *up, shape_of(gate), gate.dtype), std::array{gate, *up};
  if (extent(gate, -1) % 2 != 0)
    refuse("'gate' has shape ", shown(shape_of(gate)),
           ", but without 'up' its rows must have two halves");
  return halves_of(gate);
}

Tensor with_some_axis(const Tensor& t) { return t.rank == 0 ? with_axis(t, 0) : t; }

void run_activation(Caller& caller, const Tensor& x, const std::optional<Tensor>& grad,
                    Activation activation) {
  require_dtype("x", x, kFloats);
  if (grad) require("grad", *grad, shape_of(x), x.dtype);
  Call call(caller, {{"x", x}, {"grad", grad}});
  const auto rows = [&](const Tensor& t) { return rows_of(call, with_some_axis(t)); };
  const Tensor y = writable_matrix("out", with_some_axis(call.result(x.dtype, shape_of(x))));
  run_gating(call, activation,
             {rows(x), {}, grad ? std::optional(rows(*grad)) : std::nullopt, y, {}});
}

}  // namespace

void gated_activation(Caller& caller, const Tensor& gate, const std::optional<Tensor>& up,
                      Activation activation) {
  const auto [gates, ups] = gate_and_up(gate, up);
  Call call(caller,
            {{"gate", gates, Call::Input::MayBeResult}, {"up", ups, Call::Input::MayBeResult}});
  const Tensor y = result_rows(call, gates, gate.dtype);
  run_gating(call, activation, {rows_of(call, gates), rows_of(call, ups), {}, y, {}});
}

void gated_activation_backward(Caller& caller, const Tensor& grad, const Tensor& gate,
                               const std::optional<Tensor>& up, Activation activation) {
  const auto [gates, ups] = gate_and_up(gate, up);
  require("grad", grad, shape_of(gates), gate.dtype);
  Call call(caller, {{"grad", grad}, {"gate", gate}, {"up", up}});
  const Tensor first = result_rows(call, gate, gate.dtype, "gate_gradient");
  const auto [dgate, dup] =
      up ? std::array{first, result_rows(call, gate, gate.dtype, "up_gradient")} : halves_of(first);
  run_gating(call, activation,
             {rows_of(call, gates), rows_of(call, ups), rows_of(call, grad), dgate, dup});
}

void activate(Caller& caller, const Tensor& x, Activation activation) {
  run_activation(caller, x, std::nullopt, activation);
}

void activate_backward(Caller& caller, const Tensor& grad, const Tensor& x, Activation activation) {
  run_activation(caller, x, grad, activation);
}

}  // namespace tilewright::ops
