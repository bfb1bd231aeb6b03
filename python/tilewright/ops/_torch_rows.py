"""The operations along rows under torch: their results' shapes, and their gradients."""

from typing import Any

import torch

from tilewright._native import ops as native
from tilewright.ops._rows import Tensor, require_given
from tilewright.ops._torch_eager import define_backward, define_both, stands_for_operation
from tilewright.ops._torch_library import define

Gradients = tuple[Tensor | None, ...]


def _like(*tensors: Tensor | None) -> Any:
    made = tuple(tensor.new_empty(tensor.shape) for tensor in tensors if tensor is not None)
    return made if len(made) > 1 else made[0]


def _floats(beside: Tensor, *shape: Any) -> Tensor:
    return beside.new_empty(shape, dtype=torch.float32)


# Norms.


def norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, centres: bool) -> Any:
    return native.norm(x, None, weight, bias, eps, centres, True, None)


def add_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    centres: bool,
    residual: Tensor,
) -> Any:
    return native.norm(x, residual, weight, bias, eps, centres, True, None)


def _norm_fake(call: Any) -> Any:
    sums = (_like(call.residual),) if hasattr(call, "residual") else ()
    return _like(call.x), *sums, _floats(call.x, *call.x.shape[:-1], 2)


def _norm_backward_fake(call: Any) -> Any:
    wider = call.x if call.x.dtype != call.grad.dtype else None
    return _like(call.grad, wider, call.weight if call.learns_weight else None, call.learned_bias)


@define_backward(_norm_backward_fake, results=4)
def norm_backward(
    grad: Tensor,
    x: Tensor,
    moments: Tensor,
    sum_grad: Tensor | None,
    weight: Tensor | None,
    centres: bool,
    learns_weight: bool,
    learned_bias: Tensor | None,
) -> Any:
    return native.norm_backward(
        grad, x, moments, sum_grad, weight, centres, learns_weight, learned_bias
    )


def _save_norm(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(inputs[0], inputs[1], inputs[2], output[1])
    ctx.centres = inputs[4]


def _save_add_norm(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(output[1], inputs[1], inputs[2], output[2])
    ctx.centres, ctx.dtype = inputs[4], inputs[0].dtype
    ctx.set_materialize_grads(False)


def _all_of_norm(ctx: Any, saved: Any, grad: Tensor, sum_grad: Tensor | None) -> Gradients:
    """The gradients of `add_norm`'s arguments."""
    x, weight, bias, moments = saved
    _, of_weight, of_bias, *_ = ctx.needs_input_grad
    found = norm_backward(
        grad, x, moments, sum_grad, weight, ctx.centres, of_weight, bias if of_bias else None
    )
    found = found if isinstance(found, tuple) else (found,)
    last = x.dtype != grad.dtype  # Among those of the terms.
    dweight = found[last + 1] if of_weight else None
    return (
        found[0],
        dweight,
        found[last + of_weight + 1] if of_bias else None,
        None,
        None,
        found[last],
    )


def _norm_gradients(ctx: Any, grad: Tensor, _: Any = None) -> Gradients:
    return _all_of_norm(ctx, ctx.saved_tensors, grad, None)[:5]


def _add_norm_gradients(
    ctx: Any, grad: Tensor | None, sum_grad: Tensor | None, _: Any = None
) -> Gradients:
    if grad is not None:
        return _all_of_norm(ctx, ctx.saved_tensors, grad, sum_grad)
    return None if sum_grad is None else sum_grad.to(ctx.dtype), None, None, None, None, sum_grad


define_both(norm, _norm_fake, _save_norm, _norm_gradients, results=2)
define_both(add_norm, _norm_fake, _save_add_norm, _add_norm_gradients, results=3, shown=2)


@stands_for_operation
def call_rms_norm(operators: Any, x: Tensor, weight: Tensor = None, *, eps: float = 1e-6) -> Tensor:
    return operators.norm(x, weight, None, eps, False)[0]


@stands_for_operation
def call_layer_norm(
    operators: Any, x: Tensor, weight: Tensor = None, bias: Tensor = None, *, eps: float = 1e-5
) -> Tensor:
    return operators.norm(x, weight, bias, eps, True)[0]


@stands_for_operation
def call_add_rms_norm(
    operators: Any, x: Tensor, residual: Tensor, weight: Tensor = None, *, eps: float = 1e-6
) -> Any:
    return operators.add_norm(x, weight, None, eps, False, require_given("residual", residual))[:2]


@stands_for_operation
def call_add_layer_norm(
    operators: Any,
    x: Tensor,
    residual: Tensor,
    weight: Tensor = None,
    bias: Tensor = None,
    *,
    eps: float = 1e-5,
) -> Any:
    return operators.add_norm(x, weight, bias, eps, True, require_given("residual", residual))[:2]


# Softmax and cross-entropy.


def softmax(x: Tensor) -> Tensor:
    return native.softmax(x, None)


@define_backward(lambda call: _like(call.y))
def softmax_backward(grad: Tensor, y: Tensor) -> Tensor:
    return native.softmax_backward(grad, y)


define_both(
    softmax,
    lambda call: _like(call.x),
    lambda ctx, inputs, output: ctx.save_for_backward(output),
    lambda ctx, grad: softmax_backward(grad, *ctx.saved_tensors),
)


@stands_for_operation
def call_softmax(operators: Any, x: Tensor) -> Tensor:
    return operators.softmax(x)


def cross_entropy(logits: Tensor, target: Tensor, ignore_index: int, reduction: str) -> Any:
    return native.cross_entropy(logits, target, ignore_index, reduction, True)


def fake_loss(call: Any) -> Tensor:
    return _floats(call.target, *(call.target.shape if call.reduction == "none" else ()))


@define_backward(lambda call: _like(call.logits))
def cross_entropy_backward(
    grad: Tensor,
    logits: Tensor,
    target: Tensor,
    statistics: Tensor,
    ignore_index: int,
    reduction: str,
) -> Tensor:
    return native.cross_entropy_backward(grad, logits, target, statistics, ignore_index, reduction)


def _save_loss(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(inputs[0], inputs[1], output[1])
    ctx.options = inputs[2:]


def _loss_gradients(ctx: Any, grad: Tensor, _: Any = None) -> Gradients:
    return cross_entropy_backward(grad, *ctx.saved_tensors, *ctx.options), None, None, None


define_both(
    cross_entropy,
    lambda call: (fake_loss(call), _floats(call.target, 2 * call.target.numel() + 1)),
    _save_loss,
    _loss_gradients,
    results=2,
)


@stands_for_operation
def call_cross_entropy(
    operators: Any,
    logits: Tensor,
    target: Tensor,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    return operators.cross_entropy(logits, target, ignore_index, reduction)[0]


# Activations.


def gated_activation(gate: Tensor, up: Tensor | None, activation: str | None) -> Tensor:
    return native.gated_activation(gate, up, activation, None)


def _gating_fake(call: Any) -> Tensor:
    *rows, width = call.gate.shape
    return call.gate.new_empty((*rows, width // 2 if call.up is None else width))


@define_backward(lambda call: _like(call.gate, call.up), results=2)
def gated_activation_backward(
    grad: Tensor, gate: Tensor, up: Tensor | None, activation: str | None
) -> Any:
    return native.gated_activation_backward(grad, gate, up, activation)


def _save_gating(ctx: Any, inputs: Any, output: Any) -> None:
    gate, up, ctx.activation = inputs
    ctx.save_for_backward(gate, up)


def _gating_gradients(ctx: Any, grad: Tensor) -> Gradients:
    gate, up = ctx.saved_tensors
    found = gated_activation_backward(grad, gate, up, ctx.activation)
    if up is not None:
        return *found, None
    return found[0] if isinstance(found, tuple) else found, None, None


define_both(gated_activation, _gating_fake, _save_gating, _gating_gradients)


@stands_for_operation
def call_gated_activation(
    operators: Any, gate: Tensor, up: Tensor = None, *, activation: str | None = "silu"
) -> Tensor:
    return operators.gated_activation(gate, up, activation)


@stands_for_operation
def call_swiglu(operators: Any, gate: Tensor, up: Tensor = None) -> Tensor:
    return operators.gated_activation(gate, up, "silu")


def activate(x: Tensor, activation: str) -> Tensor:
    return native.activate(x, activation)


@define_backward(lambda call: _like(call.x))
def activate_backward(grad: Tensor, x: Tensor, activation: str) -> Tensor:
    return native.activate_backward(grad, x, activation)


define(
    activate,
    lambda call: _like(call.x),
    lambda call, grad: {"x": activate_backward(grad, call.x, call.activation)},
)


# Rotary embedding, whose gradient turns the other way.


def rotation(
    x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None, interleaved: bool, inverse: bool
) -> Tensor:
    return native.rotary_embedding(x, cos, sin, positions, interleaved, inverse, None)


def _save_rotation(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(*inputs[1:4])
    ctx.options = inputs[4], not inputs[5]


def _rotation_gradients(ctx: Any, grad: Tensor) -> Gradients:
    _, of_cos, of_sin, *_ = ctx.needs_input_grad
    if of_cos or of_sin:
        raise NotImplementedError(
            f"rotary_embedding has no gradient for '{'cos' if of_cos else 'sin'}'"
        )
    return _rotate(grad, *ctx.saved_tensors, *ctx.options), None, None, None, None, None


_rotate = define_both(rotation, lambda call: _like(call.x), _save_rotation, _rotation_gradients)


@stands_for_operation
def call_rotary_embedding(
    operators: Any,
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor = None,
    *,
    interleaved: bool = False,
) -> Tensor:
    return operators.rotation(x, cos, sin, positions, bool(interleaved), False)
