#pragma once

#include <optional>

#include "tilewright/execution.h"
#include "tilewright/value.h"

/// Attention, as docs/attention.md describes it. Results go into the caller's arrays.
namespace tilewright::ops {

/// One score, as a traced function sees it.
struct Score {
  Value value, batch, head, query, key;

  /// An element of a captured array. Floats are read as float32.
  std::function<Value(size_t captured, const std::vector<Value>& indices)> read;
};

struct AttentionOptions {
  bool causal = false;
  std::optional<int64_t> window{};
  std::optional<double> scale{};

  /// These are traced at each call, and compiled once. The second may not use the score's value.
  std::function<Value(const Score&)> score_mod{}, mask_mod{};
  std::vector<Array> captured{};
  std::optional<Array> block_mask{};  ///< What the function of that name gave for `mask_mod`.

  std::optional<Array> sinks{};
  double dropout = 0;
  std::optional<Array> seed{};  ///< One int64.
  std::optional<Array> q_scale{}, k_scale{}, v_scale{};
};

/// They are (batch, heads, length, size). With starts they are (tokens, heads, size), and
/// `max_q_length` guides the choice of tiles.
struct AttentionOperands {
  Array q, k, v;
  std::optional<Array> q_starts{}, k_starts{};
  int64_t max_q_length = 0;
};

void attention(const Execution& on, const AttentionOperands& operands, const Array& out,
               const AttentionOptions& options = {}, const std::optional<Array>& lse = {});

/// What a forward call gave, and the gradients of that.
struct AttentionResults {
  Array out, lse, grad;
  std::optional<Array> lse_grad{};
};

/// The last two are in float32, and only those that are given are found.
struct AttentionGradients {
  Array q, k, v;
  std::optional<Array> sinks{};
  std::vector<std::optional<Array>> captured{};
};

void attention_backward(const Execution& on, const AttentionOperands& operands,
                        const AttentionResults& results, const AttentionGradients& out,
                        const AttentionOptions& options = {}, bool deterministic = false);

/// `out` is uint8, of shape (batch, heads, queries / 64, keys / 64) with the quotients rounded up;
/// but it has 1 for each of the first three that `mask_mod` does not use.
void block_mask(const Execution& on, const Array& q, const Array& k, const Array& out,
                const AttentionOptions& options);

struct PagedSequences {
  Array block_table, lengths;
};

/// `k` and `v` are the caches, and there are no `k_starts`.
void paged_attention(const Execution& on, const AttentionOperands& operands,
                     const PagedSequences& sequences, const Array& out,
                     const AttentionOptions& options = {.causal = true});

/// The values have the size of `out`.
void mla_decode(const Execution& on, const Array& q, const Array& cache,
                const PagedSequences& sequences, double scale, const Array& out);

struct PagedCache {
  Array k, v;
  std::optional<Array> k_scale{}, v_scale{};
};

void append_to_cache(const Execution& on, const Array& k, const Array& v, const PagedCache& cache,
                     const Array& block_table, const Array& positions);

}  // namespace tilewright::ops
