#pragma once

#include "ops/attention/attention.h"

/// The small passes before and after a backward pass of attention.
namespace tilewright::ops {

/// (2, batch, heads, rows): each row's log-sum-exp to base 2, and what the gradients of its weights
/// have in common. The float32 `sums` of the queries' gradients are cleared on the way.
Tensor row_statistics(Call& call, const Outcome& outcome, const std::optional<Tensor>& sums);

/// Each head of `to` is `factor` times the sum of so many float32 heads. It is NaN if a `plan` says
/// that the starts are wrong.
void add_up_heads(Call& call, const Tensor& parts, const Tensor& to, float factor = 1,
                  const std::optional<Tensor>& plan = {});

void sink_gradients(Call& call, const Tensor& statistics, const Tensor& sinks, int64_t rows,
                    const Tensor& to);

/// Of a dense float32 tensor.
void clear(Call& call, const Tensor& t);

}  // namespace tilewright::ops
