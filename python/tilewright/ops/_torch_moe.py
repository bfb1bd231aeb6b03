"""A layer of experts as torch operators. Each weight takes five of their parameters."""

from typing import Any

import torch

from tilewright._native import ops as native
from tilewright.ops._operands import Tensor
from tilewright.ops._torch_library import define
from tilewright.ops._torch_weights import from_arguments, shape_of, to_arguments

operators = torch.ops.tilewright
_PARTS = "", "_scales", "_global_scale", "_format", "_depth"
_WEIGHTS = [name + part for name in ("gate_up", "down") for part in _PARTS]


def moe(
    x: Tensor,
    experts: Tensor,
    weights: Tensor,
    activation: str | None,
    gate_up: Tensor,
    gate_up_scales: Tensor | None,
    gate_up_global_scale: Tensor | None,
    gate_up_format: str | None,
    gate_up_depth: int | None,
    down: Tensor,
    down_scales: Tensor | None,
    down_global_scale: Tensor | None,
    down_format: str | None,
    down_depth: int | None,
    keeps: bool,
) -> tuple[Tensor, Tensor]:
    """The result, and the hidden values if it `keeps` those."""
    first = from_arguments(
        gate_up, gate_up_scales, gate_up_global_scale, gate_up_format, gate_up_depth
    )
    second = from_arguments(down, down_scales, down_global_scale, down_format, down_depth)
    made = native.moe((x, first, second, experts, weights, activation), keeps, None)
    return made if keeps else (made, x.new_empty(0))


def moe_backward(
    grad: Tensor,
    x: Tensor,
    experts: Tensor,
    weights: Tensor,
    activation: str | None,
    gate_up: Tensor,
    down: Tensor,
    hidden: Tensor,
    learns: bool,
) -> tuple[Tensor, ...]:
    layer = x, gate_up, down, experts, weights, activation
    found: tuple[Tensor, ...] = native.moe_backward(grad, layer, hidden, learns)
    return found if learns else (*found, x.new_empty(0), x.new_empty(0))


def _weight(call: Any, name: str) -> Any:
    return from_arguments(*(getattr(call, name + part) for part in _PARTS))


def _fake(call: Any) -> tuple[Tensor, Tensor]:
    count, _, inner = shape_of(_weight(call, "down"))
    rows = (call.experts.numel() // 128 + count) * 128
    return call.x.new_empty(call.x.shape), call.x.new_empty((2, rows, inner) if call.keeps else 0)


def _backward_fake(call: Any) -> tuple[Tensor, ...]:
    learned = (call.x.new_empty(w.shape if call.learns else 0) for w in (call.gate_up, call.down))
    return call.x.new_empty(call.x.shape), call.weights.new_empty(call.weights.shape), *learned


def _backward(call: Any, grad: Tensor, _: Tensor | None) -> dict[str, Tensor]:
    """A call keeps nothing if it was traced without gradients. It is then made again."""
    given = call.x, call.experts, call.weights, call.activation
    parts = [getattr(call, name) for name in _WEIGHTS]
    hidden = call.results[1] if call.keeps else operators.moe(*given, *parts, True)[1]
    dtype = str(call.x.dtype).removeprefix("torch.")
    plain = (
        own[0] if own[3] is None else operators.dequantize(*own, dtype)
        for own in (parts[:5], parts[5:])
    )
    learns = not call.needed.isdisjoint(("gate_up", "down"))
    found = operators.moe_backward(grad, *given, *plain, hidden, learns)
    return dict(zip(("x", "weights", "gate_up", "down"), found, strict=True))


def call_moe(
    x: Tensor,
    gate_up: Any,
    down: Any,
    experts: Tensor,
    weights: Tensor,
    *,
    activation: str | None = "silu",
) -> Tensor:
    parts = *to_arguments(gate_up), *to_arguments(down)
    keeps = torch.is_grad_enabled() and any(
        tensor.requires_grad for tensor in (x, weights, parts[0], parts[5])
    )
    return operators.moe(x, experts, weights, activation, *parts, keeps)[0]


define(moe, _fake, _backward, results=2, keeps="both")
define(moe_backward, _backward_fake, results=4)
