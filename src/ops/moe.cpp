/// The way forward through a layer of experts: route, multiply twice, and add the choices up.

#include "ops/moe.h"

#include <algorithm>
#include <bit>

#include "ops/copies.h"
#include "ops/epilogue.h"
#include "support/integer.h"

namespace tilewright::ops {
namespace {

/// A block takes the same columns of the gate and of the up projection.
struct GatedProduct {
  int experts, inner, width;
  WeightForm weight;
  Activation activation;
  bool gathers, keeps;
  GemmTiling tiling;

  auto operator<=>(const GatedProduct&) const = default;

  Function write() const {
    Builder b("moe_up");
    const DType dtype = weight.dtype;
    const Value rows = b.size("rows");
    const ExpertTiles tiles(b, experts);
    const Buffer X = strided(b, "X", dtype, {b.size("tokens"), width});
    const Buffer TokenOf = b.tensor("TokenOf", DType::Int32, {rows});
    const Factor w = weight.declare(b, "W", experts, 2 * inner, width);
    const Buffer Out = strided(b, "Out", dtype, {rows, inner});
    const Buffer Gates = strided(b, "Gates", dtype, {rows, inner});
    const Buffer Ups = strided(b, "Ups", dtype, {rows, inner});

    tiles.for_each(inner, tiling, [&](const Place& corner) {
      const Buffer gate = b.fragment("gate", DType::Float32, {tiling.m, tiling.n});
      const Buffer up = b.fragment("up", DType::Float32, gate.shape());
      b.pipelined(ceildiv(width, tiling.k), {tiling.stages, 1}, [&](const Value& step) {
        const Buffer x = b.shared("x", dtype, {tiling.m, tiling.k});
        b.parallel(x.shape(), [&](const Value& i, const Value& j) {
          x(i, j) = X(gathers ? TokenOf(corner.row + i) : corner.row + i, step * tiling.k + j);
        });
        const auto rows_from = [&](int first) {
          return w.load({corner.matrix, first + corner.column, step, tiling.n, tiling.k});
        };
        const Buffer of_gate = rows_from(0), of_up = rows_from(inner);
        b.gemm(x, of_gate, gate, {.transpose_b = true, .clear = step == 0});
        b.gemm(x, of_up, up, {.transpose_b = true, .clear = step == 0});
      });
      if (keeps) {
        b.copy(gate, Gates(corner.row, corner.column));
        b.copy(up, Ups(corner.row, corner.column));
      }
      b.parallel(gate.shape(), [&](const Value& i, const Value& j) {
        Out(corner.row + i, corner.column + j) = activated(activation, gate(i, j)) * up(i, j);
      });
    });
    return b.finish();
  }
};

struct DownProduct {
  int experts, inner, width;
  WeightForm weight;
  GemmTiling tiling;

  auto operator<=>(const DownProduct&) const = default;

  Function write() const {
    Builder b("moe_down");
    const Value rows = b.size("rows");
    const ExpertTiles tiles(b, experts);
    const Factor left = Factor::of(b, strided(b, "X", weight.dtype, {rows, inner}), "x", false);
    const Factor right = weight.declare(b, "W", experts, width, inner);
    const Buffer Out = strided(b, "Out", weight.dtype, {rows, width});
    const auto store = [&](const Place& at, const Value& total) { Out(at.row, at.column) = total; };
    tiles.for_each(width, tiling, [&](const Place& corner) {
      write_tile(b, {experts, rows, width, inner, left, right, store}, corner, tiling);
    });
    return b.finish();
  }
};

/// For two weights side by side, in the same memory and registers.
GemmTiling for_pairs(GemmTiling tiling, const WeightForm& weight) {
  if (tiling.n > 64 && (!weight.format || tiling.threads == 128)) {
    tiling.n /= 2;
  } else {
    tiling.stages = std::max(tiling.stages * 2 / 3, 2);
  }
  return tiling;
}

/// One of the two halves of the hidden values, with so many rows.
Tensor half_of(const Tensor& hidden, int half, int64_t rows) {
  Tensor part = hidden;
  part.data += half * hidden.strides[0] * bytes(hidden.dtype);
  part.shape[0] = 1, part.shape[1] = rows;
  return merged(part, 0, 2).value();
}

}  // namespace

std::vector<Call::Input> ExpertLayer::checked() const {
  constexpr int64_t kMostExperts = 8192;
  require_rows("x", x, kFloats);
  down.require({kAny, extent(x, -1), kAny}, x.dtype);
  const Shape& sizes = down.shape();
  gate_up.require({sizes[0], 2 * sizes[2], sizes[1]}, x.dtype);
  require_rows("experts", experts, std::array{tw::DType::I32, tw::DType::I64});
  Shape shape = shape_of(x);
  shape.back() = extent(experts, -1);
  require_shape("experts", experts, shape);
  require_dtype("weights", weights, kFloats);
  require_shape("weights", weights, shape);
  if (std::min({sizes[0], sizes[1], sizes[2], shape.back()}) < 1 || sizes[0] > kMostExperts) {
    refuse("'down' has shape ", shown(sizes), " and 'experts' ", shown(shape),
           ", but a layer needs 1 to ", kMostExperts,
           " experts with weights, and a choice of them");
  }
  if (std::max({hidden_shape()[1] * 2, 2 * sizes[2], sizes[1]}) > INT32_MAX)
    refuse("'experts' has ", choices(), " choices and 'down' the shape ", shown(sizes),
           ", too many");
  return gate_up.among(down.among({{"x", x}, {"experts", experts}, {"weights", weights}}));
}

int64_t ExpertLayer::choices() const { return tw::product(shape_of(experts)); }

GemmTiling expert_tiling(const Processor& processor, const ExpertLayer& layer,
                         const WeightForm& form, int n, bool has_gradients) {
  // Most experts should need just one tile of rows.
  int64_t rows = 3 * layer.choices() / (2 * layer.count()) + 4;
  if (has_gradients) rows = std::max<int64_t>(rows, 64);
  if (processor.is_batch_invariant && !processor.gpu) rows = 64;
  GemmTiling tiling = form.tiling(processor, std::min<int64_t>(rows, 128));
  if (processor.gpu && form.dtype == DType::Float32 && !form.format) return {tiling.m, 64, 32, 3};
  if (form.format || !processor.has_wgmma()) return tiling;
  if (tiling.m < 64) return {tiling.m, 64, 128, 8};
  const int columns = 10 * tw::round_up(n, 256) <= int64_t{11} * n ? 256 : 128;
  return {tiling.m, columns, 64, columns == 256 ? 4 : 6, 2 * tiling.m};
}

void moe(Caller& caller, const ExpertLayer& layer, bool keeps) {
  Call call(caller, layer.checked());
  const tw::DType dtype = layer.x.dtype;
  const Tensor out = writable_matrix("out", call.result(dtype, shape_of(layer.x)));
  const Tensor hidden = keeps ? call.result(dtype, layer.hidden_shape(), "hidden") : Tensor();
  if (keeps) require_writable("hidden", hidden);
  if (out.empty()) return;

  const int experts = layer.count(), inner = layer.inner(), width = layer.width();
  const WeightOperand up(call, layer.gate_up, dtype), down(call, layer.down, dtype);
  const GemmTiling pairs =
      for_pairs(expert_tiling(call.processor(), layer, up.form, 2 * inner, keeps), up.form);
  GemmTiling tiling = expert_tiling(call.processor(), layer, down.form, width, keeps);
  const Routes routes(call, as_matrix(call, layer.experts), {}, experts, tiling.m);
  tw::ensure(pairs.m == tiling.m, "the two products' tiles differ in height");

  // Beside the work of wide experts a sorted copy costs little, and TMA feeds them a tenth faster.
  const bool gathers = inner < 2048 || !call.processor().has_wgmma();
  const Tensor tokens = as_matrix(call, layer.x);
  const Tensor x = gathers ? with_aligned_rows(call, tokens) : routes.sorted(call, tokens);
  const Tensor gated = call.temporary(dtype, {routes.rows, inner}, kLineBytes);
  const auto kept = [&](int half) {
    return keeps ? std::optional(half_of(hidden, half, routes.rows)) : std::nullopt;
  };
  call.run(GatedProduct{experts, inner, width, up.form, layer.activation, gathers, keeps, pairs},
           routes.starts, routes.bands, x, routes.token_of, up.codes, up.scales, up.row_scales,
           gated, kept(0), kept(1));
  const Tensor each = call.temporary(dtype, {routes.rows, width}, kLineBytes);
  call.run(DownProduct{experts, inner, width, down.form, tiling}, routes.starts, routes.bands,
           gated, down.codes, down.scales, down.row_scales, each);
  gather_rows(call, each, routes.row_of, as_matrix(call, layer.weights), out);
}

}  // namespace tilewright::ops
