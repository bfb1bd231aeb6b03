#include <algorithm>

#include "api/support.h"

namespace tilewright::ops {
namespace {

using Floats = std::vector<float>;

constexpr int64_t kM = 37, kN = 24, kK = 128;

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
