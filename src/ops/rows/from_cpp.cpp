/// The functions of tilewright/ops.h that work on rows.

#include "ops/from_cpp.h"

#include "ops/rows/operations.h"

namespace tilewright::ops {
namespace {

/// `run`, with those of the results that are given.
template <class Operation>
void run_with(const Execution& on, std::initializer_list<std::optional<Array>> results,
              Operation operation) {
  run(on, {}, [&](Caller& call) {
    auto next = call.results.begin();
    for (const std::optional<Array>& result : results) {
      if (result) *next++ = internal(*result);
    }
    operation(call);
  });
}

}  // namespace

void norm(const Execution& on, const Array& x, const Normalisation& how, const Array& out,
          const std::optional<Residual>& residual, const std::optional<Array>& moments) {
  run_with(on, {out, residual ? std::optional(residual->sum) : std::nullopt, moments},
           [&](Caller& call) {
             norm(call,
                  {internal(x), residual ? tensor_of(residual->addend) : std::nullopt,
                   tensor_of(how.weight), tensor_of(how.bias), how.eps, how.centres},
                  moments.has_value());
           });
}

void norm_backward(const Execution& on, const Array& grad, const Array& x, const Normalisation& how,
                   const Array& moments, const NormGradients& out,
                   const std::optional<Array>& sum_grad) {
  run_with(on, {out.x, out.residual, out.weight, out.bias}, [&](Caller& call) {
    if (out.residual.has_value() != (x.dtype() != grad.dtype()))
      refuse("'out.residual' must be given if 'x' and 'grad' differ in dtype, and only then");
    const auto bias = out.bias ? std::optional(internal(out.bias->dtype())) : std::nullopt;
    norm_backward(call, {internal(grad), internal(x), internal(moments), tensor_of(sum_grad),
                         tensor_of(how.weight), how.centres, out.weight.has_value(), bias});
  });
}

void softmax(const Execution& on, const Array& x, const Array& out) {
  run(on, {out}, [&](Caller& call) { softmax(call, internal(x)); });
}

void softmax_backward(const Execution& on, const Array& grad, const Array& y, const Array& out) {
  run(on, {out}, [&](Caller& call) { softmax_backward(call, internal(grad), internal(y)); });
}

void cross_entropy(const Execution& on, const Array& logits, const Array& target, const Array& out,
                   const Loss& loss, const std::optional<Array>& statistics) {
  run_with(on, {out, statistics}, [&](Caller& call) {
    cross_entropy(call, internal(logits), internal(target), loss, statistics.has_value());
  });
}

void cross_entropy_backward(const Execution& on, const Array& grad, const Array& logits,
                            const Array& target, const Array& statistics, const Array& out,
                            const Loss& loss) {
  run(on, {out}, [&](Caller& call) {
    cross_entropy_backward(call, internal(grad), internal(logits), internal(target),
                           internal(statistics), loss);
  });
}

void linear_cross_entropy(const Execution& on, const Array& x, const Array& weight,
                          const Array& target, const Array& out, const Loss& loss,
                          const LinearGradients& gradients) {
  run_with(on, {out, gradients.x, gradients.weight}, [&](Caller& call) {
    linear_cross_entropy(
        call, internal(x), internal(weight), internal(target), loss,
        {gradients.x.has_value(), gradients.weight.has_value(), tensor_of(gradients.grad)});
  });
}

void gated_activation(const Execution& on, const Array& gate, const Array& up, const Array& out,
                      Activation activation) {
  run(on, {out},
      [&](Caller& call) { gated_activation(call, internal(gate), internal(up), activation); });
}

void gated_activation_backward(const Execution& on, const Array& grad, const Array& gate,
                               const Array& up, const Array& gate_gradient,
                               const Array& up_gradient, Activation activation) {
  run(on, {gate_gradient, up_gradient}, [&](Caller& call) {
    gated_activation_backward(call, internal(grad), internal(gate), internal(up), activation);
  });
}

void rotary_embedding(const Execution& on, const Array& x, const Array& cos, const Array& sin,
                      const Array& out, const std::optional<Array>& positions,
                      const Rotation& rotation) {
  run(on, {out}, [&](Caller& call) {
    rotary_embedding(call, internal(x), internal(cos), internal(sin), tensor_of(positions),
                     rotation);
  });
}

}  // namespace tilewright::ops
