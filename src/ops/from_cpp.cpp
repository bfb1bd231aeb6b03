/// The functions of tilewright/ops.h.

#include "ops/from_cpp.h"

#include "ops/moe.h"
#include "ops/operations.h"

namespace tilewright::ops {
namespace {

Extras extras_of(const Epilogue& epilogue) {
  return {tensor_of(epilogue.bias), epilogue.activation, tensor_of(epilogue.residual)};
}

std::array<int, 2> size_of(const Array& images) {
  const Tensor out = internal(images);
  require_shape("out", out, {kAny, kAny, kAny, kAny});
  return {compiled_size("out", out, 1), compiled_size("out", out, 2)};
}

ExpertLayer layer_of(const Array& x, const Experts& layer, const Choices& choices) {
  const auto weight = [](const char* name, const std::variant<Array, QuantizedWeight>& given) {
    if (const auto* plain = std::get_if<Array>(&given)) return Weight(name, internal(*plain));
    return Weight(name, tensors_of(std::get<QuantizedWeight>(given)));
  };
  return {internal(x),
          weight("gate_up", layer.gate_up),
          weight("down", layer.down),
          internal(choices.experts),
          internal(choices.weights),
          layer.activation};
}

}  // namespace

void matmul(const Execution& on, const Array& a, const Array& b, const Array& out,
            const Epilogue& epilogue) {
  run(on, {out},
      [&](Caller& call) { matmul(call, internal(a), internal(b), extras_of(epilogue)); });
}

void linear(const Execution& on, const Array& x, const Array& weight, const Array& out,
            const Epilogue& epilogue) {
  run(on, {out},
      [&](Caller& call) { linear(call, internal(x), internal(weight), extras_of(epilogue)); });
}

void sparsify(const Execution& on, const Array& weight, const Array& values,
              const Array& metadata) {
  run(on, {values, metadata}, [&](Caller& call) { sparsify(call, internal(weight)); });
}

void sparse_linear(const Execution& on, const Array& x, const Array& values, const Array& metadata,
                   const Array& out, const Epilogue& epilogue) {
  run(on, {out}, [&](Caller& call) {
    sparse_linear(call, internal(x), internal(values), internal(metadata), extras_of(epilogue));
  });
}

void grouped_matmul(const Execution& on, const Array& x, const Array& weight, const Array& offsets,
                    const Array& out) {
  run(on, {out}, [&](Caller& call) {
    grouped_matmul(call, internal(x), internal(weight), internal(offsets));
  });
}

void moe(const Execution& on, const Array& x, const Experts& layer, const Choices& choices,
         const Array& out, const std::optional<Array>& hidden) {
  run(on, {out, hidden.value_or(out)},
      [&](Caller& call) { moe(call, layer_of(x, layer, choices), hidden.has_value()); });
}

void moe_backward(const Execution& on, const Array& grad, const Array& x, const Experts& layer,
                  const Choices& choices, const Array& hidden, const MoeGradients& out) {
  run(on, {out.x, out.weights, out.gate_up.value_or(x), out.down.value_or(x)}, [&](Caller& call) {
    if (out.gate_up.has_value() != out.down.has_value())
      refuse("the gradients of 'gate_up' and 'down' must both be given, or neither");
    moe_backward(call, internal(grad), layer_of(x, layer, choices), internal(hidden),
                 out.down.has_value());
  });
}

void conv2d(const Execution& on, const Array& x, const Array& weight, const Array& out,
            const Sweep& sweep, const Epilogue& epilogue) {
  run(on, {out}, [&](Caller& call) {
    conv2d(call, internal(x), internal(weight), sweep, extras_of(epilogue));
  });
}

void conv2d_input_gradient(const Execution& on, const Array& grad, const Array& weight,
                           const Array& out, const Sweep& sweep) {
  run(on, {out}, [&](Caller& call) {
    conv2d_input_gradient(call, internal(grad), internal(weight), size_of(out), sweep);
  });
}

void conv2d_weight_gradient(const Execution& on, const Array& grad, const Array& x,
                            const Array& out, const Sweep& sweep) {
  run(on, {out}, [&](Caller& call) {
    conv2d_weight_gradient(call, internal(grad), internal(x), size_of(out), sweep);
  });
}

void scaled_matmul(const Execution& on, const Array& a, const Array& b, const Array& a_scale,
                   const Array& b_scale, const Array& out, const std::optional<Array>& bias) {
  run(on, {out}, [&](Caller& call) {
    require_dtype("out", internal(out), kFloats);
    scaled_matmul(call, internal(a), internal(b), internal(a_scale), internal(b_scale),
                  tensor_of(bias), internal(out.dtype()));
  });
}

}  // namespace tilewright::ops
