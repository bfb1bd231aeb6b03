#include <cmath>

#include "api/support.h"

namespace tilewright::ops {
namespace {

class Attention : public OnEachTarget {
 protected:
  static constexpr int64_t kLength = 40, kSize = 8;

  /// Of the last query, over every third key, with a bias for each.
  std::vector<double> last_weights() const {
    std::vector<double> weights(kLength);
    double total = 0;
    for (int64_t j = 0; j < kLength; j += 3) {
      double score = bias[j];
      for (int64_t d = 0; d < kSize; ++d)
        score += q[(kLength - 1) * kSize + d] * q[j * kSize + d] / 8;
      total += weights[j] = std::exp(score);
    }
    for (double& weight : weights) weight /= total;
    return weights;
  }

  double last_result(int64_t d) const {
    double sum = 0;
    for (int64_t j = 0; const double weight : last_weights()) sum += weight * v[j++ * kSize + d];
    return sum;
  }

  template <class T>
  static Array heads(T* data) {
    return {data, {1, 1, kLength, kSize}};
  }

  const Execution on{.target = GetParam()};
  const std::vector<float> q = random_numbers<float>(kLength * kSize, -2, 2);
  const std::vector<float> v = random_numbers<float>(kLength * kSize, -5, 5);
  const std::vector<float> bias = random_numbers<float>(kLength, -1, 1);
  const AttentionOperands operands{heads(q.data()), heads(q.data()), heads(v.data())};
  const AttentionOptions options{
      .causal = true,
      .scale = 0.125,
      .score_mod = [](const Score& s) { return s.value + s.read(0, {s.key}); },
      .mask_mod = [](const Score& s) { return s.key % 3 == 0; },
      .captured = {bias}};
  std::vector<float> out = poisoned<float>(kLength * kSize);
};
INSTANTIATE_FOR_EACH_TARGET(Attention);

TEST_P(Attention, FunctionsChangeScoresAndHaveGradients) {
  std::vector<float> lse = poisoned<float>(kLength), grad(kLength * kSize), d_bias = lse;
  std::vector<float> dq = out, dk = out, dv = out;
  const Array Lse(lse.data(), {1, 1, kLength});
  attention(on, operands, heads(out.data()), options, Lse);
  for (int64_t d = 0; d < kSize; ++d)
    EXPECT_NEAR(out[(kLength - 1) * kSize + d], last_result(d), 1e-4);

  grad.back() = 1;
  attention_backward(on, operands, {heads(out.data()), Lse, heads(grad.data())},
                     {heads(dq.data()), heads(dk.data()), heads(dv.data()), {}, {d_bias}}, options);
  const std::vector<double> weights = last_weights();
  for (int64_t j = 0, last = kSize - 1; j < kLength; ++j, last += kSize) {
    EXPECT_NEAR(dv[last], weights[j], 1e-4);
    EXPECT_NEAR(d_bias[j], weights[j] * (v[last] - last_result(kSize - 1)), 1e-4);
  }
}

TEST_P(Attention, AppendedTokensAreDecoded) {
  std::vector<float> keys = out, values = out;
  std::vector<int32_t> positions(kLength);
  for (int32_t t = 0; t < kLength; ++t) positions[t] = t;
  const std::vector<int32_t> table{3, 0, 4, 2, 1}, lengths{kLength};
  const Array K(keys.data(), {5, 1, 8, kSize}), V(values.data(), {5, 1, 8, kSize});
  const Array Table(table.data(), {1, 5});
  append_to_cache(on, operands.k, operands.v, {K, V}, Table, Array(positions.data(), {1, kLength}));
  paged_attention(on, {Array(&q[(kLength - 1) * kSize], {1, 1, kSize}), K, V}, {Table, lengths},
                  Array(out.data(), {1, 1, kSize}), options);
  for (int64_t d = 0; d < kSize; ++d) EXPECT_NEAR(out[d], last_result(d), 1e-4);
}

}  // namespace
}  // namespace tilewright::ops
