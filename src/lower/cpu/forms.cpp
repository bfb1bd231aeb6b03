#include "lower/cpu/forms.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "analysis/simplify.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "lower/elementwise.h"
#include "support/integer.h"

namespace tw {
namespace {

constexpr std::array<std::string_view, 3> kAtoms{"", "dots", "tiles"};

}  // namespace

Multiplier multiplier_of(const Gemm& gemm) {
  return static_cast<Multiplier>(std::ranges::find(kAtoms, gemm.atom) - kAtoms.begin());
}

Gemm with_multiplier(Gemm gemm, Multiplier multiplier) {
  gemm.atom = kAtoms[static_cast<size_t>(multiplier)];
  return gemm;
}

Expr word_at(DType dtype, const Expr& number, const std::function<Expr(const Expr&)>& element) {
  const int steps = steps_in_word(dtype);
  if (steps == 1) return element(number);
  Expr word;
  for (int i = 0; i < steps; ++i) {
    const Expr part = cast(DType::U32, bitcast(unsigned_like(dtype), element(number * steps + i)));
    word = i == 0 ? part : binary(BinaryOp::Or, word, binary(BinaryOp::Shl, part, i * bits(dtype)));
  }
  return word;
}

RegisterBlock RegisterBlock::of(const CpuTarget& target, const Gemm& gemm) {
  // Four tiles of sums leave two for each operand.
  if (multiplier_of(gemm) == Multiplier::Tiles) return {2 * kTileSize, 2, kTileSize};
  const DType dtype = accumulator_dtype(gemm.c.buffer->dtype);
  // Two vectors of b and two of a are in flight besides the accumulators. More than 12 rows gain
  // nothing.
  return {std::min((target.vector_registers - 4) / 2, 12), 2, target.vector_bytes / bytes(dtype)};
}

std::optional<DeepGemm> DeepGemm::of(const Stmt& s, const Facts& facts) {
  const auto* loop = s.as<For>();
  const auto* gemm = loop ? loop->body.as<Gemm>() : nullptr;
  if (!gemm || multiplier_of(*gemm) != Multiplier::Widening || bytes(gemm->a.buffer->dtype) < 4 ||
      gemm->c.buffer == gemm->a.buffer || gemm->c.buffer == gemm->b.buffer ||
      reads_memory(loop->extent) || facts.range(loop->extent).min < 1)
    return std::nullopt;
  const auto next = [&](const Expr& e) { return substitute(e, {{loop->var, loop->var + 1}}); };
  const auto moves = [&](const Region& region, int along, int64_t distance) {
    for (int axis = 0; axis < region.buffer.rank(); ++axis) {
      const Expr& index = region.origin[axis];
      if (reads_memory(index) ||
          !is_int(simplify(next(index) - index, facts), axis == region.axes[along] ? distance : 0))
        return false;
    }
    return region.buffer.in(Scope::Shared);
  };
  if (!moves(gemm->a, gemm->transpose_a ? 0 : 1, gemm->k()) ||
      !moves(gemm->b, gemm->transpose_b ? 1 : 0, gemm->k()) || !moves(gemm->c, 0, 0) ||
      !can_prove(negation(next(gemm->clear)), facts))
    return std::nullopt;
  const Stmt first = substitute(loop->body, {{loop->var, constant(loop->var.type(), 0)}});
  return DeepGemm{*first.as<Gemm>(), cast(DType::I32, loop->extent)};
}

Expr pitch_of(const Region& matrix) {
  const Buffer& buffer = matrix.buffer;
  return buffer->panels ? i64(buffer->panels->width)
                        : cast(DType::I64, buffer->strides[matrix.axes[0]]);
}

/// Rows an odd number of cache lines apart use all of the cache's sets.
Form Form::in_rows(const std::vector<int64_t>& shape, DType dtype, bool transposed) {
  const int64_t line = kCacheLine / bytes(dtype);
  return {dtype,
          {.width = (ceil_div(shape[transposed ? 0 : 1], line) | 1) * line,
           .lines = shape[transposed ? 1 : 0] + (bytes(dtype) < 4 ? kTileSize - 1 : 0),
           .transposed = transposed}};
}

/// An odd number of lines does the same for a row that goes across the panels.
Form Form::in_panels(const std::vector<int64_t>& shape, DType dtype, int64_t width,
                     bool transposed) {
  return {dtype,
          {.width = width,
           .lines = shape[transposed ? 1 : 0] | 1,
           .panels = ceil_div(shape[transposed ? 0 : 1], width),
           .transposed = transposed}};
}

Buffer Form::tile(const std::string& name, const std::vector<int64_t>& shape) const {
  return Buffer(BufferInfo{.name = name,
                           .dtype = dtype,
                           .scope = Scope::Shared,
                           .shape = i32s(shape),
                           .panels = layout});
}

}  // namespace tw
