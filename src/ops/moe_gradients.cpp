/// The way back through a layer of experts.

#include <algorithm>
#include <bit>

#include "ops/copies.h"
#include "ops/epilogue.h"
#include "ops/moe.h"

namespace tilewright::ops {
namespace {

/// Sorted rows times their experts' weights, which are not transposed.
struct ExpertsInputGradient {
  int experts, n, k;
  DType dtype;
  GemmTiling tiling;

  auto operator<=>(const ExpertsInputGradient&) const = default;

  Function write() const {
    Builder b("moe_input_gradient");
    const Value rows = b.size("rows");
    const ExpertTiles tiles(b, experts);
    const Factor left = Factor::of(b, strided(b, "Grad", dtype, {rows, k}), "grad", false);
    const Factor right = Factor::of(b, strided(b, "W", dtype, {experts, k, n}), "w", true);
    const Buffer Out = strided(b, "Out", dtype, {rows, n});
    const auto store = [&](const Place& at, const Value& total) { Out(at.row, at.column) = total; };
    tiles.for_each(n, tiling, [&](const Place& corner) {
      write_tile(b, {experts, rows, n, k, left, right, store}, corner, tiling);
    });
    return b.finish();
  }
};

/// For each expert, a sum over its own rows.
struct ExpertsWeightGradient {
  int experts, m, n, height;
  DType dtype;
  GemmTiling tiling;

  auto operator<=>(const ExpertsWeightGradient&) const = default;

  Function write() const {
    Builder b("moe_weight_gradient");
    const Value rows = b.size("rows");
    const Buffer Starts = b.tensor("Starts", DType::Int32, {experts + 1});
    const auto own_rows = [&](const std::string& name, int width) {
      const Factor all =
          Factor::of(b, strided(b, name, dtype, {rows, width}), name + "_tile", true);
      const auto load = [=, this](const Piece& p) {
        const Value step = Starts(p.matrix) * (height / p.depth) + p.step;
        return all.load({0, p.first, step, p.extent, p.depth});
      };
      return Factor{load, true};
    };
    const Factor left = own_rows("Grad", m), right = own_rows("X", n);
    const Buffer Out = strided(b, "Out", dtype, {experts, m, n});
    const auto store = [&](const Place& at, const Value& total) {
      Out(at.matrix, at.row, at.column) = total;
    };
    const auto terms = [&](const Value& e) { return (Starts(e + 1) - Starts(e)) * height; };
    write_product(b, {experts, m, n, rows, left, right, store, terms}, tiling);
    return b.finish();
  }
};

/// `Gated` comes as the gradient of a row's gated values, before its scale. It leaves as those
/// values themselves, scaled.
struct GateGradient {
  int experts, inner, height;
  DType dtype;
  Activation activation;

  auto operator<=>(const GateGradient&) const = default;

  Function write() const {
    constexpr int kElements = 2048;
    const int columns = std::clamp(inner & -inner, 256, 1024), lines = kElements / columns;
    Builder b("moe_gate_gradient");
    const Value rows = b.size("rows");
    const Buffer Starts = b.tensor("Starts", DType::Int32, {experts + 1});
    const Buffer Hidden = strided(b, "Hidden", dtype, {2, b.size("most"), inner});
    const Buffer Scales = b.tensor("Scales", DType::Float32, {rows});
    const Buffer Gated = strided(b, "Gated", dtype, {rows, inner});
    const Buffer DHidden = strided(b, "DHidden", dtype, {rows, 2, inner});
    const Buffer DScales = b.tensor("DScales", DType::Float32, {rows, 1});
    b.kernel({ceildiv(rows, lines)}, 128, [&](const Value& block) {
      const Value top = block * lines;
      b.when(top < Starts(experts) * height, [&] {
        const Buffer dots = b.fragment("dots", DType::Float32, {lines, columns});
        b.fill(dots, 0);
        b.serial(0, inner, columns, [&](const Value& first) {
          const auto fetch = [&](const std::string& name, const Slice& from) {
            const Buffer tile = b.fragment(name, dtype, dots.shape());
            b.copy(from, tile);
            return tile;
          };
          const Buffer gates = fetch("gates", Hidden(0, top, first));
          const Buffer ups = fetch("ups", Hidden(1, top, first));
          const Buffer grads = fetch("grads", Gated(top, first));
          b.parallel(dots.shape(), [&](const Value& i, const Value& j) {
            const Value gate = cast(DType::Float32, gates(i, j)), up = ups(i, j);
            const Value open = activated(activation, gate), scale = Scales(top + i);
            const Value grad = grads(i, j) * scale;
            dots(i, j) += grads(i, j) * (open * up);
            DHidden(top + i, 0, first + j) = grad * up * slope(activation, gate);
            DHidden(top + i, 1, first + j) = grad * open;
            Gated(top + i, first + j) = open * up * scale;
          });
        });
        const Buffer totals = b.fragment("totals", DType::Float32, {lines});
        b.reduce(Reduction::Sum, dots, totals);
        b.parallel({lines}, [&](const Value& i) { DScales(top + i, 0) = totals(i); });
      });
    });
    return b.finish();
  }
};

}  // namespace

void moe_backward(Caller& caller, const Tensor& grad, const ExpertLayer& layer,
                  const Tensor& hidden, bool learns) {
  std::vector<Call::Input> inputs = layer.checked();
  const tw::DType dtype = layer.x.dtype;
  require("grad", grad, shape_of(layer.x), dtype);
  require("hidden", hidden, layer.hidden_shape(), dtype);
  inputs.insert(inputs.end(), {{"grad", grad}, {"hidden", hidden}});
  Call call(caller, inputs);
  const Tensor dx = writable_matrix("dx", call.result(dtype, shape_of(layer.x), "dx"));
  const Tensor dweights = call.result(layer.weights.dtype, shape_of(layer.weights), "dweights");

  const int experts = layer.count(), inner = layer.inner(), width = layer.width();
  const WeightForm plain{published(dtype)};
  const auto tiling_for = [&](int n) {
    return expert_tiling(call.processor(), layer, plain, n, true);
  };
  const Routes routes(call, as_matrix(call, layer.experts), as_matrix(call, layer.weights), experts,
                      tiling_for(inner).m);
  const auto rows_of = [&](int n) { return call.temporary(dtype, {routes.rows, n}, kLineBytes); };
  const auto sorted = [&](const Tensor& tokens) {
    return routes.sorted(call, as_matrix(call, tokens));
  };
  const auto through = [&](const Tensor& rows, const Weight& weight, const Tensor& out) {
    const int n = static_cast<int>(extent(out, 1)), k = static_cast<int>(extent(rows, 1));
    call.run(ExpertsInputGradient{experts, n, k, plain.dtype, tiling_for(n)}, routes.starts,
             routes.bands, rows, with_aligned_rows(call, expanded(call, weight, dtype)), out);
    return out;
  };
  const auto learn = [&](std::string_view name, const Tensor& left, const Tensor& right) {
    const int m = static_cast<int>(extent(left, 1)), n = static_cast<int>(extent(right, 1));
    const Tensor out = call.result(dtype, {experts, m, n}, name);
    require_writable(name, out);
    GemmTiling tiling = tiling_for(n);
    tiling.k = std::min(tiling.k, routes.height);
    if (tiling.n == 256) tiling.m = 128, tiling.threads = 256;
    call.run(ExpertsWeightGradient{experts, m, n, routes.height, plain.dtype, tiling},
             routes.starts, left, right, out);
  };

  const Tensor dy = sorted(grad);
  const Tensor gated = through(dy, layer.down, rows_of(inner));
  const Tensor dhidden = rows_of(2 * inner);
  Tensor halves = with_axis(dhidden, 1);
  halves.shape[1] = 2, halves.strides[1] = halves.shape[2] = inner;
  const Tensor dscales = call.temporary(tw::DType::F32, {routes.rows, 1});
  call.run(GateGradient{experts, inner, routes.height, plain.dtype, layer.activation},
           routes.starts, with_dense_rows(call, hidden), routes.scales, gated, halves, dscales);
  gather_rows(call, dscales, with_axis(merged(routes.row_of, 0, 2).value(), 1), {},
              with_axis(writable_merged("dweights", dweights, 0, dweights.rank), 1));
  const Tensor rows = learns ? sorted(layer.x) : rows_of(width);
  if (learns) learn("dgate_up", dhidden, rows), learn("ddown", dy, gated);
  gather_rows(call, through(dhidden, layer.gate_up, rows), routes.row_of, {}, dx);
}

}  // namespace tilewright::ops
