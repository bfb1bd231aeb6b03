#include <algorithm>
#include <cmath>
#include <numeric>

#include "api/support.h"

namespace tilewright::ops {
namespace {

using Floats = std::vector<float>;

constexpr int64_t kM = 37, kN = 24, kK = 128;

double dot(const Floats& a, const Floats& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

class Ops : public OnEachTarget {
 protected:
  /// `x` times the transpose of `w`.
  Floats product() const {
    Floats sums(kM * kN);
    for (int64_t at = 0; at < kM * kN; ++at) {
      for (int64_t k = 0; k < kK; ++k) sums[at] += x[at / kN * kK + k] * w[at % kN * kK + k];
    }
    return sums;
  }

  const Execution on{.target = GetParam()};
  const Floats x = random_numbers<float>(kM * kK, -7, 7);
  Floats w = random_numbers<float>(kN * kK, -7, 7);
  Floats y = poisoned<float>(kM * kN);
  const Array X{x.data(), {kM, kK}}, W{w.data(), {kN, kK}}, Y{y.data(), {kM, kN}};
};
INSTANTIATE_FOR_EACH_TARGET(Ops);

TEST_P(Ops, LinearAddsToItsResidual) {
  const Floats bias = random_numbers<float>(kN, -9, 9);
  Floats expected = product();
  for (int64_t at = 0; at < kM * kN; ++at)
    expected[at] = std::max(expected[at] + bias[at % kN], 0.F) + kPoison;
  linear(on, X, W, Y, {bias, Activation::Relu, Y});
  EXPECT_EQ(y, expected);
}

TEST_P(Ops, MatmulTakesATransposedView) {
  matmul(on, X, Array(w.data(), {kK, kN}, Device::host(), {1, kK}), Y);
  EXPECT_EQ(y, product());
}

TEST_P(Ops, AGroupEndsAtItsOffset) {
  const std::vector<int32_t> offsets{30};
  Floats expected = product();
  std::fill(expected.begin() + 30 * kN, expected.end(), 0);
  grouped_matmul(on, X, Array(w.data(), {1, kN, kK}), offsets, Y);
  EXPECT_EQ(y, expected);
}

TEST_P(Ops, AFilterThatStepsByItsWidthIsAProduct) {
  conv2d(on, Array(x.data(), {1, kM, 4, kK / 4}), Array(w.data(), {kN, 1, 4, kK / 4}),
         Array(y.data(), {1, kM, 1, kN}), {.stride = {1, 4}});
  EXPECT_EQ(y, product());
}

TEST_P(Ops, AConvolutionsGradientsAreItsAdjoints) {
  const Array images(x.data(), {1, kM, 8, 16}), filters(w.data(), {kN, 1, 8, 16});
  const Floats grad = random_numbers<float>(kM * kN, -3, 3);
  Floats dx = poisoned<float>(x.size()), dw = poisoned<float>(w.size());
  const Array outer(grad.data(), {1, kM, 1, kN});
  conv2d_input_gradient(on, outer, filters, Array(dx.data(), {1, kM, 8, 16}));
  conv2d_weight_gradient(on, outer, images, Array(dw.data(), {kN, 1, 8, 16}));
  EXPECT_EQ(dot(dx, x), dot(grad, product()));
  EXPECT_EQ(dot(dw, w), dot(grad, product()));
}

/// Each expert has one row for its gate, and one to go up.
TEST_P(Ops, ALayerOfExpertsAndItsGradients) {
  constexpr int64_t kExperts = kN / 2;
  const Floats down = random_numbers<float>(kExperts * kK, -2, 2), shares(kM, 0.5),
               sums = product();
  const std::vector<int32_t> chosen = random_numbers<int32_t>(kM, 0, kExperts - 1);
  const Experts layer{Array(w.data(), {kExperts, 2, kK}), Array(down.data(), {kExperts, kK, 1}),
                      Activation::None};
  const Choices choices{Array(chosen.data(), {kM, 1}), Array(shares.data(), {kM, 1})};
  Floats out = poisoned<float>(x.size()), expected, dx = out, dshares = poisoned<float>(kM),
         hidden(2 * kExperts * 128);
  const Array kept(hidden.data(), {2, kExperts * 128, 1});
  moe(on, X, layer, choices, Array(out.data(), {kM, kK}), kept);
  for (int64_t at = 0; at < kM * kK; ++at) {
    const int64_t expert = chosen[at / kK], gate = at / kK * kN + 2 * expert;
    expected.push_back(sums[gate] * sums[gate + 1] * down[expert * kK + at % kK] / 2);
  }
  EXPECT_EQ(out, expected);

  // The result is linear in the shares, and quadratic in x.
  moe_backward(on, X, X, layer, choices, kept,
               {Array(dx.data(), {kM, kK}), Array(dshares.data(), {kM, 1})});
  const double loss = dot(out, x);
  EXPECT_NEAR(dot(dshares, shares), loss, 1e-4 * std::abs(loss));
  EXPECT_NEAR(dot(dx, x), 2 * loss, 1e-4 * std::abs(loss));
}

TEST_P(Ops, SparseWeightsKeepTheirLargestTerms) {
  constexpr uint16_t kOne = 0x3C00, kTwo = 0x4000, kSixteen = 0x4C00;
  std::vector<uint16_t> weight, kept(8), ones(16, kOne), out(1);
  for (int term = 0; term < 16; ++term) weight.push_back(term % 2 == 1 ? kTwo : kOne);
  int16_t places = 0;
  const Array values(kept.data(), DType::Float16, {1, 8}), metadata(&places, {1, 1});
  sparsify(on, Array(weight.data(), DType::Float16, {1, 16}), values, metadata);
  sparse_linear(on, Array(ones.data(), DType::Float16, {16}), values, metadata,
                Array(out.data(), DType::Float16, {1}));
  EXPECT_EQ(places, static_cast<int16_t>(0xDDDD));
  EXPECT_EQ(out[0], kSixteen);
}

TEST_P(Ops, ScalesMultiplyTheSums) {
  const std::vector<int8_t> a(x.begin(), x.end()), b(w.begin(), w.end());
  const float half = 0.5, two = 2;
  scaled_matmul(on, Array(a.data(), {kM, kK}), Array(b.data(), {kN, kK}), &half, &two, Y);
  EXPECT_EQ(y, product());
}

TEST_P(Ops, WholeNumbersUpToSevenSurviveFourBits) {
  for (int64_t row = 0; row < kN; ++row) w[row * kK] = 7;
  std::vector<int32_t> codes(kN * kK / 8);
  Floats scales(kN);
  const QuantizedWeight weight{Array(codes.data(), {kN, kK / 8}), Array(scales.data(), {1, kN}),
                               WeightFormat::Int4, kK};
  quantize(on, W, weight);
  quantized_linear(on, X, weight, Y);
  EXPECT_EQ(y, product());
}

TEST_P(Ops, ANormAddsToItsResidualInPlace) {
  Floats sum(kM * kK, 3), normal = poisoned<float>(kM * kK);
  const Array Sum(sum.data(), {kM, kK}), Normal(normal.data(), {kM, kK});
  norm(on, X, {.eps = 0}, Normal, Residual{Sum, Sum});
  for (int64_t at = 0; at < kM * kK; ++at) {
    const Floats row(sum.begin() + at / kK * kK, sum.begin() + (at / kK + 1) * kK);
    ASSERT_EQ(sum[at], x[at] + 3);
    ASSERT_NEAR(normal[at], sum[at] / std::sqrt(dot(row, row) / kK), 1e-5);
  }
  EXPECT_THAT(
      [&] {
        norm(on, X, {}, Sum, Residual{Normal, Sum});
      },
      ThrowsMessage<ArgumentError>(HasSubstr("'sum' overlaps another result")));
}

TEST_P(Ops, TheFusedLossAgreesWithItsParts) {
  for (float& term : w) term /= 128;
  std::ranges::copy(product(), y.begin());
  std::vector<int32_t> target(kM);
  double expected = 0;
  for (int64_t row = 0; row < kM; ++row) {
    target[row] = static_cast<int32_t>(row % kN);
    double total = 0;
    for (int64_t j = 0; j < kN; ++j) total += std::exp(y[row * kN + j]);
    expected += (std::log(total) - y[row * kN + target[row]]) / kM;
  }
  float apart = kPoison, fused = kPoison;
  const float one = 1;
  Floats statistics(2 * kM + 1), dx(kM * kK), fused_dx = poisoned<float>(kM * kK);
  cross_entropy(on, Y, target, Array(&apart), {}, statistics);
  cross_entropy_backward(on, Array(&one), Y, target, statistics, Y);
  matmul(on, Y, W, Array(dx.data(), {kM, kK}));
  linear_cross_entropy(on, X, W, target, Array(&fused), {}, {Array(fused_dx.data(), {kM, kK})});
  EXPECT_NEAR(apart, expected, 1e-4);
  EXPECT_NEAR(fused, expected, 1e-4);
  EXPECT_THAT(fused_dx, testing::Pointwise(testing::FloatNear(1e-6), dx));
}

TEST_P(Ops, WrongArgumentsAreNamed) {
  EXPECT_THAT([&] { linear(on, X, Y, Y); },
              ThrowsMessage<ArgumentError>(HasSubstr("'weight' has shape (37, 24)")));
  EXPECT_THAT(
      [&] {
        linear(on, X, W, Array(x.data(), {kM, kN}));
      },
      ThrowsMessage<ArgumentError>(HasSubstr("'out' is read-only")));
}

TEST(OpsOnAGpu, CopiesOfOperandsComeFromTheScratchMemory) {
  if (!tw::cuda::has_gpu()) GTEST_SKIP() << "there is no GPU";
  const tw::cuda::InContext context(tw::cuda::primary_context({0}));
  const OnGpu<float> ones(Floats(35, 1)), room(Floats(4096));
  const Array a(static_cast<const float*>(ones.array().data()), {7, 5}, Device::cuda());
  for (const Execution& on : {Execution(), Execution{.scratch = room.array()}}) {
    const OnGpu<float> sums(poisoned<float>(49));
    void* memory = const_cast<void*>(sums.array().data());
    linear(on, a, a, Array(memory, DType::Float32, {7, 7}, Device::cuda()));
    EXPECT_EQ(sums.read(nullptr), Floats(49, 5));
  }
}

}  // namespace
}  // namespace tilewright::ops
