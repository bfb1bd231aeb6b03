/// The functions of tilewright/attention.h.

#include "ops/from_cpp.h"

#include "ir/traverse.h"
#include "ops/attention/attention.h"
#include "tilewright/attention.h"

namespace tilewright::ops {
namespace {

Mods traced(const AttentionOptions& options, std::span<const Tensor> captured) {
  const std::vector<tw::Buffer> buffers = captured_buffers(captured);
  const auto read = [&](size_t number, const std::vector<Value>& indices) {
    return guarded([&] {
      if (number >= buffers.size())
        refuse("there is no captured array ", number, " among ", buffers.size());
      return published(read_captured(buffers[number], internal(indices)));
    });
  };
  const auto& [value, batch, head, query, key] = Mods::parameters();
  const Score score{published(value), published(batch), published(head),
                    published(query), published(key),   read};
  const auto trace = [&](const std::function<Value(const Score&)>& f) {
    return f ? internal(calling_user([&] { return f(score); })) : tw::Expr();
  };
  return {trace(options.score_mod), trace(options.mask_mod), buffers};
}

Scoring scoring_of(const AttentionOptions& o) {
  std::vector<Tensor> captured;
  for (const Array& array : o.captured) captured.push_back(internal(array));
  return {o.causal,
          o.window,
          o.scale,
          traced(o, captured),
          captured,
          tensor_of(o.block_mask),
          tensor_of(o.sinks),
          o.dropout,
          tensor_of(o.seed),
          {tensor_of(o.q_scale), tensor_of(o.k_scale), tensor_of(o.v_scale)}};
}

Qkv qkv_of(const AttentionOperands& o) {
  return {internal(o.q),         internal(o.k),         internal(o.v),
          tensor_of(o.q_starts), tensor_of(o.k_starts), o.max_q_length};
}

Paging paging_of(const PagedSequences& s) { return {internal(s.block_table), internal(s.lengths)}; }

}  // namespace

void attention(const Execution& on, const AttentionOperands& operands, const Array& out,
               const AttentionOptions& options, const std::optional<Array>& lse) {
  run(on, {out}, [&](Caller& caller) {
    caller.results[1] = tensor_of(lse);
    attention(caller, qkv_of(operands), scoring_of(options), lse.has_value());
  });
}

void attention_backward(const Execution& on, const AttentionOperands& operands,
                        const AttentionResults& results, const AttentionGradients& out,
                        const AttentionOptions& options, bool deterministic) {
  run(on, {out.q, out.k, out.v}, [&](Caller& caller) {
    if (out.captured.size() > std::min(options.captured.size(), Scoring::kMostCaptured))
      refuse("there are more gradients of captured arrays than such arrays");
    Wanted wanted{.sinks = out.sinks.has_value(), .is_repeatable = deterministic};
    size_t next = 3;
    if (out.sinks) caller.results.at(next++) = tensor_of(out.sinks);
    for (size_t i = 0; i < out.captured.size(); ++i) {
      if (!out.captured[i]) continue;
      wanted.captured |= 1U << i;
      caller.results.at(next++) = tensor_of(out.captured[i]);
    }
    attention_backward(caller,
                       {internal(results.grad), internal(results.out), internal(results.lse),
                        tensor_of(results.lse_grad)},
                       qkv_of(operands), scoring_of(options), wanted);
  });
}

void block_mask(const Execution& on, const Array& q, const Array& k, const Array& out,
                const AttentionOptions& options) {
  run(on, {out},
      [&](Caller& caller) { block_mask(caller, internal(q), internal(k), scoring_of(options)); });
}

void paged_attention(const Execution& on, const AttentionOperands& operands,
                     const PagedSequences& sequences, const Array& out,
                     const AttentionOptions& options) {
  run(on, {out}, [&](Caller& caller) {
    paged_attention(caller, qkv_of(operands), paging_of(sequences), scoring_of(options));
  });
}

void mla_decode(const Execution& on, const Array& q, const Array& cache,
                const PagedSequences& sequences, double scale, const Array& out) {
  run(on, {out}, [&](Caller& caller) {
    require_shape("out", internal(out), {kAny, kAny, kAny});
    mla_decode(caller, internal(q), internal(cache), paging_of(sequences), scale,
               extent(internal(out), 2));
  });
}

void append_to_cache(const Execution& on, const Array& k, const Array& v, const PagedCache& cache,
                     const Array& block_table, const Array& positions) {
  run(on, {cache.k, cache.v}, [&](Caller& caller) {
    append_to_cache(caller, internal(k), internal(v), internal(block_table), internal(positions),
                    tensor_of(cache.k_scale), tensor_of(cache.v_scale));
  });
}

}  // namespace tilewright::ops
