#pragma once

#include <array>
#include <optional>
#include <variant>

#include "tilewright/execution.h"
#include "tilewright/weights.h"

/// Ready operations, as docs/ops.md describes them. Results go into the caller's arrays, so a call
/// on a GPU's memory never waits.
namespace tilewright::ops {

enum class Activation : uint8_t { None, Relu, Gelu, GeluTanh, Silu };

/// A product `p` is stored as `activation(p + bias) + residual`. The result may be the residual.
struct Epilogue {
  std::optional<Array> bias{};
  Activation activation = Activation::None;
  std::optional<Array> residual{};
};

/// `a b`, for vectors, matrices, or batches of those that broadcast.
void matmul(const Execution& on, const Array& a, const Array& b, const Array& out,
            const Epilogue& epilogue = {});

/// The rows of `x` times the transpose of `weight`, which is (N, K).
void linear(const Execution& on, const Array& x, const Array& weight, const Array& out,
            const Epilogue& epilogue = {});

/// Keeps the two largest of every four terms of an (N, K) weight. `values` is (N, K / 2), and the
/// int16 `metadata` is (N, K / 16).
void sparsify(const Execution& on, const Array& weight, const Array& values, const Array& metadata);

/// `linear` with those.
void sparse_linear(const Execution& on, const Array& x, const Array& values, const Array& metadata,
                   const Array& out, const Epilogue& epilogue = {});

/// `linear` with a weight for each run of rows. `offsets` has where the runs end.
void grouped_matmul(const Execution& on, const Array& x, const Array& weight, const Array& offsets,
                    const Array& out);

/// The weights of a layer of experts: (experts, 2 inner, width) with the gates' rows first, and
/// (experts, width, inner).
struct Experts {
  std::variant<Array, QuantizedWeight> gate_up, down;
  Activation activation = Activation::Silu;
};

/// For each row of `x`: which experts it goes to, and what their results are multiplied by.
struct Choices {
  Array experts, weights;
};

/// The weighted sum of `down (activation(gate x) * up x)` over each row's choices. `moe_backward`
/// needs the `hidden` values, of shape (2, (choices / 128 + experts) * 128, inner).
void moe(const Execution& on, const Array& x, const Experts& layer, const Choices& choices,
         const Array& out, const std::optional<Array>& hidden = {});

/// The last two are both given, or neither.
struct MoeGradients {
  Array x, weights;
  std::optional<Array> gate_up{}, down{};
};

void moe_backward(const Execution& on, const Array& grad, const Array& x, const Experts& layer,
                  const Choices& choices, const Array& hidden, const MoeGradients& out);

/// Along the last axis: `(x - mean) / sqrt(variance + eps) * weight + bias`. Unless it `centres`,
/// the mean is taken to be zero, which is RMSNorm.
struct Normalisation {
  std::optional<Array> weight{}, bias{};
  double eps = 1e-6;
  bool centres = false;
};

/// `x + addend` is stored in `sum`, which may be the addend, and normalised in place of `x`. Both
/// have the dtype of `x`, or float32.
struct Residual {
  Array addend, sum;
};

/// `norm_backward` needs the `moments`: float32, in the shape of `x` with rows of two.
void norm(const Execution& on, const Array& x, const Normalisation& how, const Array& out,
          const std::optional<Residual>& residual = {}, const std::optional<Array>& moments = {});

struct NormGradients {
  Array x;
  std::optional<Array> weight{}, bias{};
  std::optional<Array> residual{};  ///< Only for one of another dtype. Otherwise it is that of `x`.
};

/// With a residual, `x` is the sum, and `sum_grad` that result's gradient.
void norm_backward(const Execution& on, const Array& grad, const Array& x, const Normalisation& how,
                   const Array& moments, const NormGradients& out,
                   const std::optional<Array>& sum_grad = {});

void softmax(const Execution& on, const Array& x, const Array& out);
/// `y` is its result.
void softmax_backward(const Execution& on, const Array& grad, const Array& y, const Array& out);

/// A loss is float32. It has no axes, or with `None` those of the targets.
struct Loss {
  enum Reduction : uint8_t { Mean, Sum, None };

  Reduction reduction = Mean;
  int64_t ignore_index = -100;
};

/// Its gradient needs the `statistics`: a float32 vector of two for each target, and one more.
void cross_entropy(const Execution& on, const Array& logits, const Array& target, const Array& out,
                   const Loss& loss = {}, const std::optional<Array>& statistics = {});
void cross_entropy_backward(const Execution& on, const Array& grad, const Array& logits,
                            const Array& target, const Array& statistics, const Array& out,
                            const Loss& loss = {});

struct LinearGradients {
  std::optional<Array> x{}, weight{};
  std::optional<Array> grad{};  ///< That of the loss, or else ones.
};

/// The cross-entropy of `linear(x, weight)`, and in the same pass those gradients that are given.
void linear_cross_entropy(const Execution& on, const Array& x, const Array& weight,
                          const Array& target, const Array& out, const Loss& loss = {},
                          const LinearGradients& gradients = {});

/// `activation(gate) * up`.
void gated_activation(const Execution& on, const Array& gate, const Array& up, const Array& out,
                      Activation activation = Activation::Silu);
void gated_activation_backward(const Execution& on, const Array& grad, const Array& gate,
                               const Array& up, const Array& gate_gradient,
                               const Array& up_gradient, Activation activation = Activation::Silu);

struct Rotation {
  bool interleaved = false;  ///< A pair's elements are neighbours.
  bool inverse = false;      ///< It turns the other way, which gives the gradient.
};

/// `x` is (batch, heads, length, size), the tables are (positions, pairs), and `positions` is
/// (batch, length).
void rotary_embedding(const Execution& on, const Array& x, const Array& cos, const Array& sin,
                      const Array& out, const std::optional<Array>& positions = {},
                      const Rotation& rotation = {});

/// How a filter moves down an image, and across it.
struct Sweep {
  std::array<int, 2> stride{1, 1}, padding{0, 0}, dilation{1, 1};
  int groups = 1;  ///< So many runs of filters each see their own run of channels.
};

/// The channels come last: `x` is (batch, height, width, channels), and `weight` has filters in
/// place of the batch.
void conv2d(const Execution& on, const Array& x, const Array& weight, const Array& out,
            const Sweep& sweep = {}, const Epilogue& epilogue = {});

/// The gradients of its `x` and of its `weight`, given that of its result.
void conv2d_input_gradient(const Execution& on, const Array& grad, const Array& weight,
                           const Array& out, const Sweep& sweep = {});
void conv2d_weight_gradient(const Execution& on, const Array& grad, const Array& x,
                            const Array& out, const Sweep& sweep = {});

/// `a` times the transpose of `b`, for 8-bit floats or int8 with float32 scales.
void scaled_matmul(const Execution& on, const Array& a, const Array& b, const Array& a_scale,
                   const Array& b_scale, const Array& out, const std::optional<Array>& bias = {});

}  // namespace tilewright::ops
