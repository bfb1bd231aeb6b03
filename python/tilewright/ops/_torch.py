"""The operations as torch operators, with their results' shapes and their gradients.

This is imported at the first call in which torch has a part. Other calls go round it,
since an operator costs more than a small kernel does.
"""

from collections.abc import Callable
from typing import Any

import torch

from tilewright._torch_tensors import refuse_tangent
from tilewright.ops import (
    _convolutions,
    _products,
    _torch_attention,  # noqa: F401
    _torch_linear_loss,  # noqa: F401
    _torch_moe,
    _torch_rows,  # noqa: F401
    _torch_weights,
)
from tilewright.ops._operands import Tensor
from tilewright.ops._torch_eager import EAGER_CALLS as EAGER_CALLS
from tilewright.ops._torch_eager import TRACED_CALLS
from tilewright.ops._torch_library import define

operators = torch.ops.tilewright
Gradients = dict[str, Tensor]


def call_operator(
    name: str, tensors: list[Tensor], args: tuple[Any, ...], named: dict[str, Any], out: Tensor
) -> Any:
    needs_gradient = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    for tensor in tensors:
        refuse_tangent(tensor, f"{name}: an argument ")
    for number in ("scale", "eps"):
        if needs_gradient and torch.is_tensor(named.get(number)) and named[number].requires_grad:
            raise NotImplementedError(f"{name} has no gradient for '{number}'")
    if needs_gradient and (out is not None or name == "append_to_cache"):
        raise RuntimeError(
            f"{name} cannot write in place while a tensor requires a gradient, which would be "
            "lost; use torch.no_grad()" + (", or leave out 'out'" if out is not None else "")
        )
    if name in TRACED_CALLS:
        return _deliver(TRACED_CALLS[name](*args, **named), out)
    operator = _ADAPTERS[name] if name in _ADAPTERS else getattr(operators, name)
    if needs_gradient and name != "moe" and named.get("activation") is not None:
        # The gradient needs the activation's input, which a fused kernel never stores.
        activation, residual = named.pop("activation"), named.pop("residual", None)
        made = operators.activate(operator(*args, **named), activation)
        return made if residual is None else made + residual
    return _deliver(operator(*args, **named), out)


def _deliver(made: Any, out: Tensor | None) -> Any:
    if out is not None and isinstance(made, tuple):
        return _deliver(made[0], out), *made[1:]
    if out is not None and (out.shape != made.shape or out.dtype != made.dtype):
        raise ValueError(f"'out' must have shape {tuple(made.shape)} and dtype {made.dtype}")
    return made if out is None else out.copy_(made)


def _call_scaled_matmul(*args: Any, out_dtype: Any = "bfloat16", **named: Any) -> Tensor:
    return operators.scaled_matmul(*args, **named, out_dtype=str(out_dtype).removeprefix("torch."))


_ADAPTERS: dict[str, Callable[..., Tensor]] = {
    "scaled_matmul": _call_scaled_matmul,
    "moe": _torch_moe.call_moe,
    **_torch_weights.ADAPTERS,
}
"""For arguments of types that an operator cannot take."""


def scaled_matmul(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    out_dtype: str,
    bias: Tensor | None = None,
) -> Tensor:
    return _products.scaled_matmul(a, b, a_scale, b_scale, bias=bias, out_dtype=out_dtype)


def _rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(tensor.shape[:-1].numel(), tensor.shape[-1])


def _only_needed(call: Any, **makers: Callable[[], Tensor]) -> Gradients:
    return {name: make() for name, make in makers.items() if name in call.needed}


def _matmul_fake(call: Any) -> Tensor:
    a, b = call.a, call.b
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return a.new_empty((*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ())))


def _before_activation(call: Any, grad: Tensor, product: Callable[[], Tensor]) -> Tensor:
    """A call stays fused if it was traced without gradients. Its GEMM is then made again."""
    if call.activation is None:
        return grad
    return operators.activate_backward(grad, product(), call.activation)


def _matmul_backward(call: Any, grad: Tensor) -> Gradients:
    a, b = call.a, call.b
    grad = _before_activation(call, grad, lambda: operators.matmul(a, b, call.bias))
    if b.ndim == 1:
        b, grad = b[:, None], grad[..., None]
    if a.ndim == 1:
        a, grad = a[None], grad[..., None, :]
    left, right = (_rows(a), _rows(grad)) if b.ndim == 2 else (a, grad)
    return _only_needed(
        call,
        a=lambda: operators.matmul(grad, b.mT).sum_to_size(a.shape).reshape(call.a.shape),
        b=lambda: operators.matmul(left.mT, right).sum_to_size(b.shape).reshape(call.b.shape),
        bias=lambda: _rows(grad).sum(0),
    )


def _linear_backward(call: Any, outer: Tensor) -> Gradients:
    grad = _before_activation(call, outer, lambda: operators.linear(call.x, call.weight, call.bias))
    return _only_needed(
        call,
        x=lambda: operators.linear(grad, call.weight.T),
        weight=lambda: operators.matmul(_rows(grad).T, _rows(call.x)),
        bias=lambda: _rows(grad).sum(0),
        residual=lambda: outer,
    )


def _sparsify_fake(call: Any) -> tuple[Tensor, Tensor]:
    weight, (n, k) = call.weight, call.weight.shape
    return weight.new_empty((n, k // 2)), weight.new_empty((n, k // 16), dtype=torch.int16)


def _conv2d_fake(call: Any) -> Tensor:
    *sweep, _ = _convolutions.sweep_of(call.stride, call.padding, call.dilation, 1)
    axes = zip(call.x.shape[1:3], call.weight.shape[1:3], *sweep, strict=True)
    steps = (
        (size + 2 * padding - dilation * (taps - 1) - 1) // stride + 1
        for size, taps, stride, padding, dilation in axes
    )
    return call.x.new_empty((call.x.shape[0], *steps, call.weight.shape[0]))


def _sweep(call: Any) -> tuple[Any, ...]:
    return call.stride, call.padding, call.dilation, call.groups


def _conv2d_backward(call: Any, outer: Tensor) -> Gradients:
    x, weight, sweep = call.x, call.weight, _sweep(call)
    grad = _before_activation(call, outer, lambda: operators.conv2d(x, weight, call.bias, *sweep))
    return _only_needed(
        call,
        x=lambda: operators.conv2d_input_gradient(grad, weight, x.shape[1:3], *sweep),
        weight=lambda: operators.conv2d_weight_gradient(grad, x, weight.shape[1:3], *sweep),
        bias=lambda: _rows(grad).sum(0),
    )


def _transposed_conv2d_backward(call: Any, outer: Tensor) -> Gradients:
    weight, sweep = call.weight, _sweep(call)
    return _only_needed(
        call,
        grad=lambda: operators.conv2d(outer, weight, None, *sweep),
        weight=lambda: operators.conv2d_weight_gradient(
            call.grad, outer, weight.shape[1:3], *sweep
        ),
    )


define(_products.matmul, _matmul_fake, _matmul_backward)
define(
    _products.linear,
    lambda call: call.x.new_empty((*call.x.shape[:-1], call.weight.shape[0])),
    _linear_backward,
)
define(
    _products.grouped_matmul, lambda call: call.x.new_empty((call.x.shape[0], call.weight.shape[1]))
)
define(_products.sparsify, _sparsify_fake, results=2)
define(
    _products.sparse_linear,
    lambda call: call.x.new_empty((*call.x.shape[:-1], call.values.shape[0])),
)
define(
    scaled_matmul,
    lambda call: call.a.new_empty(
        (call.a.shape[0], call.b.shape[0]), dtype=getattr(torch, call.out_dtype)
    ),
)
define(_convolutions.conv2d, _conv2d_fake, _conv2d_backward)
define(
    _convolutions.conv2d_input_gradient,
    lambda call: call.grad.new_empty(
        (call.grad.shape[0], *call.size, call.weight.shape[3] * call.groups)
    ),
    _transposed_conv2d_backward,
)
define(
    _convolutions.conv2d_weight_gradient,
    lambda call: call.grad.new_empty(
        (call.grad.shape[3], *call.size, call.x.shape[3] // call.groups)
    ),
)
