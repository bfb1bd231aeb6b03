"""Convolution and its gradients, whose programs and checks are in C++."""

from tilewright._native import ops as native
from tilewright.ops._operands import Tensor

Pair = int | tuple[int, int]
Ints = tuple[int, ...]


def _pair(name: str, value: Pair, least: int) -> Ints:
    pair = tuple(value) if isinstance(value, tuple | list) else (value, value)
    if len(pair) != 2 or not all(isinstance(n, int) and least <= n < 2**31 for n in pair):
        raise ValueError(f"'{name}' is {value!r}, but must be one or two ints from {least} up")
    return pair


def sweep_of(
    stride: Pair, padding: Pair, dilation: Pair, groups: int
) -> tuple[Ints, Ints, Ints, int]:
    if not (isinstance(groups, int) and 1 <= groups < 2**31):
        raise ValueError(f"'groups' is {groups!r}, but must be an int from 1 up")
    return (
        _pair("stride", stride, 1),
        _pair("padding", padding, 0),
        _pair("dilation", dilation, 1),
        groups,
    )


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    activation: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """torch's `conv2d` with the channels last, and then an activation as in `matmul`.

    `x` is (batch, height, width, channels), `weight` is (filters, height, width, channels of a
    group), and the result is (batch, height, width, filters).
    """
    sweep = sweep_of(stride, padding, dilation, groups)
    return native.conv2d(x, weight, bias, sweep, activation, out)


def conv2d_input_gradient(
    grad: Tensor,
    weight: Tensor,
    size: Pair,
    *,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    out: Tensor | None = None,
) -> Tensor:
    """That of `conv2d`'s `x`, whose height and width are `size`: a transposed convolution."""
    sweep = sweep_of(stride, padding, dilation, groups)
    return native.conv2d_input_gradient(grad, weight, _pair("size", size, 0), sweep, out)


def conv2d_weight_gradient(
    grad: Tensor,
    x: Tensor,
    size: Pair,
    *,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    out: Tensor | None = None,
) -> Tensor:
    """That of `conv2d`'s `weight`, whose height and width are `size`."""
    sweep = sweep_of(stride, padding, dilation, groups)
    return native.conv2d_weight_gradient(grad, x, _pair("size", size, 1), sweep, out)
