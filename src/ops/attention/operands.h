#pragma once

#include "ops/attention/attention.h"
#include "ops/attention/scores.h"
#include "ops/attention/tiles.h"

/// What attention with pages and without asks of its operands alike.
namespace tilewright::ops {

inline constexpr int kLargestHead = 256;

void require_head_size(std::string_view name, const Tensor& t);
void require_starts(const Tensor& q_starts);

/// (tokens, heads, size) as (1, heads, tokens, size).
Tensor as_one_sequence(const Tensor& packed);

/// That of q. For 8 bits it is bfloat16, or any wider float that the caller's result has.
tw::DType dtype_of_result(const Caller& caller, tw::DType of_queries);

Burden burden_of(const ScoreForm& form);

/// The shared memory that `score_mod` needs for each score.
int box_bytes(const Mods& mods);

}  // namespace tilewright::ops
