/// The functions of tilewright/ops.h.

#include "ops/from_cpp.h"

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

void grouped_matmul(const Execution& on, const Array& x, const Array& weight, const Array& offsets,
                    const Array& out) {
  run(on, {out}, [&](Caller& call) {
    grouped_matmul(call, internal(x), internal(weight), internal(offsets));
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
