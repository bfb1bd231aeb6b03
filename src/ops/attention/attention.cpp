/// Attention and its gradients: from what a caller gives to the programs.

#include "ops/attention/attention.h"

#include <algorithm>
#include "ir/traverse.h"
#include "ops/attention/block_mask.h"
#include "ops/attention/forms.h"
#include "ops/attention/operands.h"
#include "ops/attention/row_sums.h"
#include "ops/copies.h"

namespace tilewright::ops {
namespace {

/// Operands that have been checked, as (batch, heads, length, size).
struct Problem {
  Problem(const Qkv& given, std::span<const tw::DType> dtypes)
      : given(given),
        is_packed(given.q_starts.has_value()),
        q(as_batch("q", given.q)),
        k(as_batch("k", given.k)),
        v(as_batch("v", given.v)) {
    require_dtype("q", q, dtypes);
    require("k", given.k, as_given({extent(q, 0), kAny, kAny, extent(q, 3)}), q.dtype);
    require("v", given.v, as_given({extent(k, 0), extent(k, 1), extent(k, 2), kAny}), q.dtype);
    if (extent(q, 1) > 0 && (extent(k, 1) == 0 || extent(q, 1) % extent(k, 1) != 0))
      refuse("'q' has ", extent(q, 1), " heads, which the ", extent(k, 1), " of 'k' must divide");
    require_head_size("q", q);
    require_head_size("v", v);
    if (is_packed != given.k_starts.has_value()) refuse("'q_starts' and 'k_starts' come together");
    if (!is_packed) return;
    require_starts(*given.q_starts);
    require("k_starts", given.k_starts.value(), shape_of(*given.q_starts), tw::DType::I32);
  }

  Tensor as_batch(std::string_view name, const Tensor& t) const {
    require_shape(name, t, Shape(is_packed ? 3 : 4, kAny));
    return is_packed ? as_one_sequence(t) : t;
  }

  Shape as_given(const Shape& s) const { return is_packed ? Shape{s[2], s[1], s[3]} : s; }

  Shape out_shape() const {
    return as_given({extent(q, 0), extent(q, 1), extent(q, 2), extent(v, 3)});
  }

  Shape lse_shape() const { return is_packed ? Shape{extent(q, 1), extent(q, 2)} : shape_of(q, 1); }
  Tensor as_rows(const Tensor& lse) const { return is_packed ? with_axis(lse, 0) : lse; }

  Tensor result(Call& call, std::string_view name, tw::DType dtype, const Shape& shape) const {
    const Tensor made = call.result(dtype, shape, name);
    require_writable(name, made);
    return as_batch(name, made);
  }

  std::vector<Call::Input> inputs(const Scoring& scoring) const {
    return with_inputs_of(scoring, {{"q", given.q},
                                    {"k", given.k},
                                    {"v", given.v},
                                    {"q_starts", given.q_starts},
                                    {"k_starts", given.k_starts}});
  }

  ScoreExtents extents() const {
    if (is_packed) return {extent(*given.q_starts, 0) - 1, extent(q, 1), extent(k, 1)};
    return {extent(q, 0), extent(q, 1), extent(k, 1), extent(q, 2), extent(k, 2)};
  }

  AttentionForm form(const Call& call, ScoreForm scores, bool is_listed) const {
    if (const auto& gpu = call.processor().gpu)
      scores.has_room_for_boxes = gpu->shared_bytes_per_block >= (bytes(q.dtype) == 4 ? 128 : 96)
                                                                     << 10;
    return {published(q.dtype),
            static_cast<int>(extent(q, 3)),
            static_cast<int>(extent(v, 3)),
            is_packed,
            is_listed,
            call.processor().gpu.has_value(),
            scores};
  }

  bool turns_values(const Processor& processor) const {
    return q.dtype == tw::DType::E4M3 && processor.has_wgmma() && !is_packed;
  }

  Workload workload(const Processor& processor, const ScoreForm& scores) const {
    const int64_t sequences = extents().sequences;
    const int64_t mean = tw::ceil_div(extent(q, 2), std::max<int64_t>(sequences, 1));
    return {sequences * extent(q, 1),
            !is_packed          ? extent(q, 2)
            : given.longest > 0 ? std::min(given.longest, extent(q, 2))
                                : mean,
            extent(k, 2),
            static_cast<int>(extent(q, 3)),
            static_cast<int>(extent(v, 3)),
            bytes(q.dtype),
            bytes(k.dtype),
            is_float8(q.dtype) && !turns_values(processor),
            is_packed || scores.is_masked(),
            burden_of(scores),
            box_bytes(scores.mods),
            std::max<int64_t>(extent(q, 1) / std::max<int64_t>(extent(k, 1), 1), 1)};
  }

  /// For blocks that go through the `listed` side.
  std::optional<Tensor> plan(Call& call, const AttentionTiles& tiles, Listed listed) const {
    if (!is_packed) return std::nullopt;
    const Side queries{"q_starts", dense(call, *given.q_starts), extent(q, 2)};
    const Side keys{"k_starts", dense(call, given.k_starts.value()), extent(k, 2)};
    return listed == Listed::Keys ? plan_tiles(call, queries, keys, tiles.queries, true)
                                  : plan_tiles(call, keys, queries, tiles.keys, false);
  }

  const Qkv& given;
  bool is_packed;
  Tensor q, k, v;
};

Tensor dense_result(Call& call, std::string_view name, const Shape& shape) {
  const Tensor made = call.result(tw::DType::F32, shape, name);
  if (!made.is_dense()) refuse('\'', name, "' must be dense");
  return made;
}

}  // namespace

void attention(Caller& caller, const Qkv& operands, const Scoring& scoring, bool saves) {
  const Problem problem(operands, kFloatsOrBytes);
  const tw::DType dtype = problem.q.dtype, out_dtype = dtype_of_result(caller, dtype);
  Call call(caller, problem.inputs(scoring));
  const ScoreExtents extents = problem.extents();
  const ScoreArguments arguments(call, scoring, extents, extent(problem.q, 3));
  const Tensor out = problem.result(call, "out", out_dtype, problem.out_shape());
  std::optional<Tensor> lse;
  if (saves) lse = problem.as_rows(dense_result(call, "lse", problem.lse_shape()));
  if (out.empty()) return;

  const bool turns_values = problem.turns_values(call.processor());
  const Workload work = problem.workload(call.processor(), arguments.form());
  const AttentionTiles tiles = call.chosen(std::pair(work, overruling_attention_tiles),
                                           [&] { return forward_tiles(call.processor(), work); });
  const std::optional<Tensor> lists = list_tiles(call, cells_of(call, scoring, arguments, extents),
                                                 arguments, extents, tiles, Listed::Keys);
  const Tensor v = with_aligned_rows(call, problem.v);
  const bool reads_in_place =
      !call.processor().gpu && tiles.queries <= 8 && !call.processor().is_batch_invariant;
  arguments.run(
      Forward{problem.form(call, arguments.form(), lists.has_value()), tiles, published(dtype),
              published(out_dtype), saves, turns_values, std::nullopt, reads_in_place},
      with_aligned_rows(call, problem.q), with_aligned_rows(call, problem.k),
      turns_values ? turned_values(call, v) : v, out, lse, problem.plan(call, tiles, Listed::Keys),
      lists);
}

void attention_backward(Caller& caller, const Outcome& outcome, const Qkv& operands,
                        const Scoring& scoring, const Wanted& wanted) {
  const Problem problem(operands, kFloats);
  const tw::DType dtype = problem.q.dtype;
  require("grad", outcome.grad, problem.out_shape(), dtype);
  require("out", outcome.out, problem.out_shape(), dtype);
  require("lse", outcome.lse, problem.lse_shape(), tw::DType::F32);
  if (outcome.lse_grad) require("lse_grad", *outcome.lse_grad, problem.lse_shape(), tw::DType::F32);
  if (std::ranges::any_of(scoring.scales, [](const auto& scale) { return scale.has_value(); }))
    refuse("attention has no gradients with tensors of scales");
  if (wanted.is_repeatable && wanted.captured != 0)
    refuse("the gradients of captured tensors are summed atomically, and cannot be repeatable");
  std::vector<Call::Input> inputs = problem.inputs(scoring);
  inputs.insert(inputs.end(), {{"grad", outcome.grad},
                               {"out", outcome.out},
                               {"lse", outcome.lse},
                               {"lse_grad", outcome.lse_grad}});
  Call call(caller, inputs);
  const Processor& processor = call.processor();
  const ScoreExtents extents = problem.extents();
  const ScoreArguments arguments(call, scoring, extents, extent(problem.q, 3));
  const Tensor dq = problem.result(call, "dq", dtype, shape_of(operands.q));
  const Tensor dk = problem.result(call, "dk", dtype, shape_of(operands.k));
  const Tensor dv = problem.result(call, "dv", dtype, shape_of(operands.v));

  const Tensor grad = with_aligned_rows(call, problem.as_batch("grad", outcome.grad));
  const Tensor q = with_aligned_rows(call, problem.q), k = with_aligned_rows(call, problem.k);
  const Tensor v = with_aligned_rows(call, problem.v);
  std::optional<Tensor> sums, lse_grad;
  const Workload work = problem.workload(processor, arguments.form());
  if (!wanted.is_repeatable && !needs_two_passes(processor, work))
    sums = call.temporary(tw::DType::F32, shape_of(q));
  if (outcome.lse_grad) lse_grad = problem.as_rows(*outcome.lse_grad);
  const Tensor rows = row_statistics(
      call, {grad, problem.as_batch("out", outcome.out), problem.as_rows(outcome.lse), lse_grad},
      sums);
  if (wanted.sinks) {
    if (!scoring.sinks) refuse("there are no 'sinks' to have a gradient");
    sink_gradients(call, rows, *scoring.sinks, extent(q, 2),
                   dense_result(call, "d_sinks", {extents.heads}));
  }

  const AttentionTiles tiles = backward_tiles(processor, work);
  const int64_t parts = problem.is_packed ? 1 : parts_of_group(processor, work, tiles);
  const auto sums_for = [&](const Tensor& t) {
    if (parts == 1) return t;
    return call.temporary(tw::DType::F32,
                          {extent(t, 0), extent(t, 1) * parts, extent(t, 2), extent(t, 3)});
  };
  const Tensor k_sums = sums_for(dk), v_sums = sums_for(dv);
  const std::optional<Tensor> cells = cells_of(call, scoring, arguments, extents);
  const AttentionForm form = problem.form(call, arguments.form(), cells.has_value());
  const std::optional<Tensor> plan = problem.plan(call, tiles, Listed::Queries);
  const std::array first = Call::arguments(
      grad, q, k, v, rows, plan,
      list_tiles(call, cells, arguments, extents, tiles, Listed::Queries), k_sums, v_sums, sums);
  std::vector all(first.begin(), first.end());
  for (size_t i = 0; i < scoring.captured.size(); ++i) {
    if ((wanted.captured >> i & 1) == 0) continue;
    const Tensor learned = dense_result(call, "d_captured", shape_of(scoring.captured[i]));
    clear(call, learned);
    all.push_back(Call::arguments(learned.rank == 0 ? with_axis(learned, 0) : learned)[0]);
  }
  arguments.run_with(Backward{form, tiles, parts > 1, sums.has_value(), wanted.captured}, all);
  if (parts > 1) add_up_heads(call, k_sums, dk), add_up_heads(call, v_sums, dv);
  if (sums) return add_up_heads(call, *sums, dq, arguments.scale(), plan);

  const AttentionTiles own = query_gradient_tiles(processor, work);
  arguments.run(QueryGradients{form, own}, grad, q, k, v, rows,
                problem.plan(call, own, Listed::Keys),
                list_tiles(call, cells, arguments, extents, own, Listed::Keys), dq);
}

}  // namespace tilewright::ops
