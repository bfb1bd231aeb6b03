"""`linear_cross_entropy` under torch.

The logits are gone by the backward pass. So the forward pass makes the gradients too, and they are
scaled later. Where that cannot be, the backward pass makes the logits again.
"""

from typing import Any

import torch

from tilewright._native import ops as native
from tilewright.ops._rows import Tensor
from tilewright.ops._torch_eager import EAGER_CALLS, TRACED_CALLS, define_backward
from tilewright.ops._torch_library import define
from tilewright.ops._torch_rows import fake_loss

_LEARNED = "x", "weight"


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    ignore_index: int,
    reduction: str,
    for_x: bool,
    for_weight: bool,
    grad: Tensor | None,
) -> Any:
    """The loss, and the gradients that are asked for."""
    return native.linear_cross_entropy(
        x, weight, target, ignore_index, reduction, for_x, for_weight, grad
    )


def _fake(call: Any) -> tuple[Tensor, ...]:
    wanted = (call.x,) * call.for_x + (call.weight,) * call.for_weight
    return fake_loss(call), *(tensor.new_empty(tensor.shape) for tensor in wanted)


@define_backward(_fake, results=3)
def linear_cross_entropy_backward(
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    ignore_index: int,
    reduction: str,
    for_x: bool,
    for_weight: bool,
    grad: Tensor,
) -> Any:
    return linear_cross_entropy(x, weight, target, ignore_index, reduction, for_x, for_weight, grad)


def _made_ahead(x: Tensor, weight: Tensor, reduction: str) -> tuple[bool, bool]:
    """No one number scales the gradients of many losses, and float16 needs the loss's scale
    before it rounds."""
    can = torch.is_grad_enabled() and reduction != "none" and x.dtype != torch.float16
    return can and x.requires_grad, can and weight.requires_grad


def _traced_gradients(call: Any, grad: Tensor, *_: Any) -> dict[str, Tensor]:
    wanted = "x" in call.needed, "weight" in call.needed
    if wanted == (call.for_x, call.for_weight):
        found = [gradient * grad for gradient in call.results[1:]]
    else:
        given = call.x, call.weight, call.target, call.ignore_index, call.reduction
        found = linear_cross_entropy_backward(*given, *wanted, grad)[1:]
    return dict(zip((name for name in _LEARNED if name in call.needed), found, strict=False))


class _LinearCrossEntropy(torch.autograd.Function):  # type: ignore[misc]
    """It scales its gradients in place and gives them away, so as never to hold one twice."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        made = linear_cross_entropy(*inputs)
        loss, *ctx.ahead = made if isinstance(made, tuple) else (made,)
        ctx.save_for_backward(*inputs[:3])
        ctx.options = inputs[3:5]
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        given, wanted, ahead = ctx.saved_tensors, ctx.needs_input_grad[:2], ctx.ahead
        ctx.ahead = []
        if ahead and not torch.is_grad_enabled() and not native.torchs_part((grad,), {}):
            found = (native.rescale(grad, gradient) for gradient in ahead)
        else:
            found = iter(linear_cross_entropy_backward(*given, *ctx.options, *wanted, grad)[1:])
        return *(next(found) if is_wanted else None for is_wanted in wanted), *(None,) * 6


def _call_eagerly(
    x: Tensor, weight: Tensor, target: Tensor, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    ahead = _made_ahead(x, weight, reduction)
    return _LinearCrossEntropy.apply(x, weight, target, ignore_index, reduction, *ahead, None)


def _call_traced(
    x: Tensor, weight: Tensor, target: Tensor, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    given = x, weight, target, ignore_index, reduction, *_made_ahead(x, weight, reduction)
    return torch.ops.tilewright.linear_cross_entropy(*given, None)[0]


define(linear_cross_entropy, _fake, _traced_gradients, results=3, keeps="both")
EAGER_CALLS["linear_cross_entropy"], TRACED_CALLS["linear_cross_entropy"] = (
    _call_eagerly,
    _call_traced,
)
