#include "ops/attention/row_sums.h"

#include "ops/attention/scores.h"
#include "ops/attention/sequences.h"
#include "ops/copies.h"
#include "support/integer.h"

namespace tilewright::ops {
namespace {

using std::numbers::log2e;

constexpr int kRows = 64;

struct RowStatistics {
  DType dtype;
  int size, value_size;  ///< The first is 0 if there are no sums.
  bool has_lse_grad;

  auto operator<=>(const RowStatistics&) const = default;

  Function write() const {
    // From here on, its rounding alone changes a row's weights by 1% and more.
    constexpr double kLargestLse = 0x1p17;
    Builder b("attention_row_statistics");
    const Value batch = b.size("batch"), heads = b.size("heads"), rows = b.size("rows");
    const Value padded = b.size("padded");
    const Buffer Grad = strided(b, "Grad", dtype, {batch, heads, rows, value_size});
    const Buffer Out = strided(b, "Out", dtype, {batch, heads, rows, value_size});
    const Buffer Lse = b.tensor("Lse", DType::Float32, {batch, heads, rows});
    const Buffer LseGrad = b.tensor("LseGrad", DType::Float32, {batch, heads, rows});
    const Buffer Rows = b.tensor("Rows", DType::Float32, {2, batch, heads, padded});
    const Buffer Sums = b.tensor("Sums", DType::Float32, {batch, heads, rows, size});

    b.kernel({ceildiv(padded, kRows), heads, batch}, 256,
             [&](const Value& block, const Value& h, const Value& s) {
               const Value first = block * kRows;
               const Buffer delta = b.reducer("delta", DType::Float32, {kRows}, Reduction::Sum);
               const Buffer weight = b.reducer("weight", DType::Float32, {kRows}, Reduction::Sum);
               b.fill(delta, 0);
               b.fill(weight, 0);
               b.parallel({kRows, value_size}, [&](const Value& i, const Value& j) {
                 const Value grad = cast(DType::Float32, Grad(s, h, first + i, j));
                 delta(i) += grad * Out(s, h, first + i, j);
                 weight(i) += abs(grad);
               });
               b.parallel({kRows}, [&](const Value& i) {
                 const Value lse = Lse(s, h, first + i);
                 const Value lse_grad = has_lse_grad ? Value(LseGrad(s, h, first + i)) : 0.0;
                 // A row without keys gets no weights. Nor does one that has no gradient to pass
                 // on, such as padding which a large negative bias has hidden whole.
                 const Value is_coarse = abs(lse) >= kLargestLse;
                 const Value is_idle =
                     lse == -kInfinity || (is_coarse && weight(i) == 0 && lse_grad == 0);
                 b.expect(is_idle || !is_coarse || !isfinite(lse),
                          "attention has no gradient for scores beyond 131072");
                 Rows(0, s, h, first + i) =
                     select(is_idle, kInfinity, select(is_coarse, kNan, lse * log2e));
                 Rows(1, s, h, first + i) = select(is_idle, 0.0, delta(i) - lse_grad);
               });
               if (size == 0) return;
               b.parallel({kRows, size},
                          [&](const Value& i, const Value& j) { Sums(s, h, first + i, j) = 0; });
             });
    return b.finish();
  }
};

struct AddUpHeads {
  DType dtype;
  int size, parts;
  bool has_plan;

  auto operator<=>(const AddUpHeads&) const = default;

  Function write() const {
    Builder b("attention_add_up_heads");
    const Value batch = b.size("batch"), heads = b.size("heads"), rows = b.size("rows");
    const Buffer Parts = b.tensor("Parts", DType::Float32, {batch, heads * parts, rows, size});
    const Buffer To = strided(b, "To", dtype, {batch, heads, rows, size});
    const Buffer Plan = declare_plan(b);
    const Value given = b.scalar("factor", DType::Float32);
    const int height = std::max(kRows / parts, 8);
    b.kernel({ceildiv(rows, height), heads, batch}, 256,
             [&](const Value& block, const Value& h, const Value& s) {
               const Value factor =
                   has_plan ? select(TilePlace::planned(Plan, 0).other_length < 0, kNan, given)
                            : given;
               b.parallel({height, size}, [&](const Value& i, const Value& j) {
                 Value sum = Parts(s, h * parts, block * height + i, j);
                 for (int part = 1; part < parts; ++part)
                   sum = sum + Parts(s, h * parts + part, block * height + i, j);
                 To(s, h, block * height + i, j) = sum * factor;
               });
             });
    return b.finish();
  }
};

struct SinkGradients {
  DType dtype;

  auto operator<=>(const SinkGradients&) const = default;

  Function write() const {
    constexpr int kStep = 4096;
    Builder b("attention_sink_gradients");
    const Value batch = b.size("batch"), heads = b.size("heads");
    const Buffer Rows = b.tensor("Rows", DType::Float32, {2, batch, heads, b.size("padded")});
    const Buffer Sinks = b.tensor("Sinks", dtype, {heads});
    const Value rows = b.scalar("rows", DType::Int32);
    const Buffer To = b.tensor("To", DType::Float32, {heads});
    b.kernel({heads}, 512, [&](const Value& h) {
      const Value sink = cast(DType::Float32, Sinks(h)) * log2e;
      const Buffer sum = b.reducer("sum", DType::Float32, {1}, Reduction::Sum);
      b.fill(sum, 0);
      b.serial(ceildiv(batch * rows, kStep), [&](const Value& step) {
        b.parallel({kStep}, [&](const Value& i) {
          const Value s = (step * kStep + i) / rows, row = (step * kStep + i) % rows;
          sum(0) += select(s < batch, exp2(sink - Rows(0, s, h, row)) * Rows(1, s, h, row), 0.0);
        });
      });
      To(h) = -sum(0);
    });
    return b.finish();
  }
};

struct Clear {
  auto operator<=>(const Clear&) const = default;

  static Function write() {
    constexpr int kStep = 4096;
    Builder b("clear");
    const Value count = b.size("count", DType::Int64);
    const Buffer X = b.tensor("X", DType::Float32, {count});
    b.kernel({ceildiv(count, kStep)}, 256, [&](const Value& block) {
      b.parallel({kStep}, [&](const Value& i) { X(cast(DType::Int64, block) * kStep + i) = 0; });
    });
    return b.finish();
  }
};

}  // namespace

Tensor row_statistics(Call& call, const Outcome& outcome, const std::optional<Tensor>& sums) {
  const auto& [grad, out, lse, lse_grad] = outcome;
  const Tensor rows = call.temporary(
      tw::DType::F32, {2, extent(grad, 0), extent(grad, 1), tw::round_up(extent(grad, 2), 4)});
  call.run(RowStatistics{published(grad.dtype), sums ? static_cast<int>(extent(*sums, 3)) : 0,
                         static_cast<int>(extent(grad, 3)), lse_grad.has_value()},
           grad, with_dense_rows(call, out), dense(call, lse), dense(call, lse_grad), rows, sums);
  return rows;
}

void add_up_heads(Call& call, const Tensor& parts, const Tensor& to, float factor,
                  const std::optional<Tensor>& plan) {
  if (to.empty()) return;
  call.run(AddUpHeads{published(to.dtype), static_cast<int>(extent(to, 3)),
                      static_cast<int>(extent(parts, 1) / extent(to, 1)), plan.has_value()},
           parts, to, plan, factor);
}

void sink_gradients(Call& call, const Tensor& statistics, const Tensor& sinks, int64_t rows,
                    const Tensor& to) {
  call.run(SinkGradients{published(sinks.dtype)}, statistics, dense(call, sinks), rows, to);
}

void clear(Call& call, const Tensor& t) { call.run(Clear{}, merged(t, 0, t.rank).value()); }

}  // namespace tilewright::ops
