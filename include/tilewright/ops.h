#pragma once

#include <array>
#include <optional>
#include <variant>

#include "tilewright/execution.h"
#include "tilewright/weights.h"

/// Ready products, as docs/ops.md describes them. Results go into the caller's arrays, so a call on
/// a GPU's memory never waits.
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
