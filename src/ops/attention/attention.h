#pragma once

#include "ops/attention/mods.h"
#include "ops/call.h"

/// The operations of tilewright/attention.h, as every front end calls them.
namespace tilewright::ops {

/// All that says how scores become weights.
struct Scoring {
  static constexpr size_t kMostCaptured = 8;

  bool causal = false;
  std::optional<int64_t> window{};
  std::optional<double> scale{};
  Mods mods{};
  std::vector<Tensor> captured{};
  std::optional<Tensor> cells{};  ///< What `block_mask` gave for the mask of `mods`.
  std::optional<Tensor> sinks{};
  double dropout = 0;
  std::optional<Tensor> seed{};
  std::array<std::optional<Tensor>, 3> scales{};  ///< Of q, k and v.
};

/// With starts, the tensors are (tokens, heads, size), and else (batch, heads, length, size).
struct Qkv {
  Tensor q, k, v;
  std::optional<Tensor> q_starts{}, k_starts{};
  int64_t longest = 0;  ///< Of the sequences of queries, as far as is known.
};

/// Its results are the attention, and the log-sum-exp if it `saves` that.
void attention(Caller& caller, const Qkv& operands, const Scoring& scoring, bool saves);

/// The gradients that a backward pass is given, and what the forward pass gave.
struct Outcome {
  Tensor grad, out, lse;
  std::optional<Tensor> lse_grad{};
};

struct Wanted {
  bool sinks = false;
  unsigned captured = 0;  ///< A bit for each.
  bool is_repeatable = false;
};

/// Its results are the gradients of q, k and v, and then the wanted ones, in float32.
void attention_backward(Caller& caller, const Outcome& outcome, const Qkv& operands,
                        const Scoring& scoring, const Wanted& wanted);

/// Its result tells of each cell of 64 x 64 scores whether the mask shows some, and hides some.
void block_mask(Caller& caller, const Tensor& q, const Tensor& k, const Scoring& scoring);

/// Which pages hold the tokens of each sequence, and how many it has.
struct Paging {
  Tensor table, lengths;
};

/// `q` is (batch, heads, size) or (batch, queries, heads, size), or with starts (tokens, heads,
/// size).
void paged_attention(Caller& caller, const Qkv& operands, const Paging& paging,
                     const Scoring& scoring);
void mla_decode(Caller& caller, const Tensor& q, const Tensor& cache, const Paging& paging,
                double scale, int64_t value_size);

/// The caller's results are the two caches.
void append_to_cache(Caller& caller, const Tensor& k, const Tensor& v, const Tensor& table,
                     const Tensor& positions, const std::optional<Tensor>& k_scale,
                     const std::optional<Tensor>& v_scale);

}  // namespace tilewright::ops
