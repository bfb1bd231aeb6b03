"""The operations along rows, whose programs and checks are in C++."""

from typing import Any

import numpy

from tilewright._native import ops as native

Tensor = Any


def softmax(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The softmax along the last axis."""
    return native.softmax(x, out)


def rms_norm(
    x: Tensor, weight: Tensor | None = None, *, eps: float = 1e-6, out: Tensor | None = None
) -> Tensor:
    """`x / sqrt(mean(x²) + eps) * weight` along the last axis."""
    return native.norm(x, None, weight, None, eps, False, False, out)


def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-5,
    out: Tensor | None = None,
) -> Tensor:
    """`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias` along the last axis."""
    return native.norm(x, None, weight, bias, eps, True, False, out)


def require_given(name: str, tensor: Tensor | None) -> Tensor:
    """For an argument whose absence would mean something else to C++."""
    if tensor is None:
        raise TypeError(f"'{name}' must be a tensor, not NoneType")
    return tensor


def add_rms_norm(
    x: Tensor, residual: Tensor, weight: Tensor | None = None, *, eps: float = 1e-6
) -> tuple[Tensor, Tensor]:
    """`rms_norm` of `x + residual`, and that sum. `residual` and the sum may be float32."""
    y, total = native.norm(
        x, require_given("residual", residual), weight, None, eps, False, False, None
    )
    return y, total


def add_layer_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-5,
) -> tuple[Tensor, Tensor]:
    """`layer_norm` of `x + residual`, and that sum. `residual` and the sum may be float32."""
    y, total = native.norm(
        x, require_given("residual", residual), weight, bias, eps, True, False, None
    )
    return y, total


def gated_activation(
    gate: Tensor,
    up: Tensor | None = None,
    *,
    activation: str | None = "silu",
    out: Tensor | None = None,
) -> Tensor:
    """`activation(gate) * up`. Without `up`, the two are the halves of each row of `gate`."""
    return native.gated_activation(gate, up, activation, out)


def swiglu(gate: Tensor, up: Tensor | None = None, *, out: Tensor | None = None) -> Tensor:
    """`silu(gate) * up`. Without `up`, the two are the halves of each row of `gate`."""
    return native.gated_activation(gate, up, "silu", out)


def _as_numpy_sums(loss: Tensor) -> Tensor:
    """Those give a scalar, not an array without axes."""
    return loss[()] if isinstance(loss, numpy.ndarray) and loss.ndim == 0 else loss


def cross_entropy(
    logits: Tensor, target: Tensor, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """`-log(softmax(logits)[target])` along the last axis, in float32.

    `reduction` is "mean", "sum" or "none". A target of `ignore_index` has no loss and is not
    counted; any other that names no class is an error.
    """
    return _as_numpy_sums(native.cross_entropy(logits, target, ignore_index, reduction, False))


def linear_cross_entropy(
    x: Tensor, weight: Tensor, target: Tensor, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """`cross_entropy(linear(x, weight), target)`, with a quarter of the logits at a time."""
    return _as_numpy_sums(
        native.linear_cross_entropy(x, weight, target, ignore_index, reduction, False, False, None)
    )


def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """Turns pairs of each head's elements by the angles of its token's position.

    `x` is (batch, heads, length, size), and the tables are (positions, pairs). Pair `j` is elements
    `j` and `j + pairs`, or `2j` and `2j + 1` if `interleaved`; any further elements are copied.
    `positions` is (batch, length), and counts from 0 by default.
    """
    return native.rotary_embedding(x, cos, sin, positions, bool(interleaved), False, out)
