"""Matrix products and convolutions."""

from collections.abc import Callable
from typing import Any

import torch

from tilewright._native import graph as native
from tilewright.backend._arrays import Array, Indices, Result, translates
from tilewright.backend._reductions import Along
from tilewright.backend._scalars import Scalar, Term
from tilewright.backend._sizes import hint

aten = torch.ops.aten
FLOATS = torch.float16, torch.bfloat16, torch.float32


def _can_multiply(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Other types have no kernel of their own, and a plain sum serves only if it is small."""
    return a.dtype in FLOATS or hint(a.numel()) * hint(b.shape[-1]) <= 2**18


@translates(aten.mm.default, aten.bmm.default, when=_can_multiply)
def _multiply(out: Result, a: Array, b: Array) -> Array:
    depth = a.fake.shape[-1]
    is_shallow = isinstance(depth, int) and depth <= 2
    if a.dtype in FLOATS and not is_shallow and hint(out.fake.numel()) > 0:
        return Array(out.owner, out.owner.graph.matmul(a.node, b.node), out.dtype, out.shape)

    def term(at: Indices, k: Indices) -> Scalar:
        product = a[at[:-1] + k] * b[at[:-2] + k + at[-1:]]
        return product if product.is_float else product.to("int64")

    return out.like(out.owner.reduce("+", out.shape, a.shape[-1:], term))


@translates(aten.addmm.default, when=lambda _, a, b, **__: _can_multiply(a, b))
def _multiply_and_add(
    out: Result, bias: Array, a: Array, b: Array, *, beta: Any = 1, alpha: Any = 1
) -> Array:
    product = _multiply(out, a, b)

    def element(at: Indices) -> Scalar:
        total = product[at] if alpha == 1 else product[at] * out.element(alpha, at)
        return (
            total
            if beta == 0
            else total + (bias[at] if beta == 1 else bias[at] * out.element(beta, at))
        )

    return out.define(element).keep()


def _as_pixels(x: Array) -> Array:
    """With the channels last. A line is an image of one row."""
    images = x if x.ndim == 4 else x.reshape([*x.shape[:2], Term(1), x.shape[2]])
    return images.permute(0, 2, 3, 1)


def _pixels_like(out: Result) -> Indices:
    batch, channels, *size = out.shape
    return [batch, *[Term(1)] * (2 - len(size)), *size, channels]


def _convolved(out: Result, kind: str, a: Array, b: Array, sweep: native.Sweep) -> Array:
    shape = _pixels_like(out)
    node = getattr(out.owner.graph, kind)(_as_pixels(a).node, _as_pixels(b).node, sweep, shape)
    return Array(out.owner, node, out.dtype, shape).permute(0, 3, 1, 2).reshape(out.shape)


def _sweep(
    x: Array, stride: list[int], padding: list[int], dilation: list[int], groups: int
) -> native.Sweep:
    def both(numbers: list[int], for_line: int) -> tuple[int, int]:
        return int(numbers[0]) if x.ndim == 4 else for_line, int(numbers[-1])

    return native.Sweep(both(stride, 1), both(padding, 0), both(dilation, 1), int(groups))


def _can_convolve(
    x: torch.Tensor,
    weight: torch.Tensor,
    _: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    extra: Any,
    *__: Any,
) -> bool:
    has_elements = hint(x.numel()) * hint(weight.numel()) > 0
    is_usual = min(padding) >= 0 and (not transposed or max(extra) < min(stride))
    return x.dtype in FLOATS and x.ndim in (3, 4) and has_elements and is_usual


@translates(aten.convolution.default, when=_can_convolve)
def _convolution(
    out: Result,
    x: Array,
    weight: Array,
    bias: Array | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    _: Any,
    groups: int,
) -> Array:
    sweep = _sweep(x, stride, padding, dilation, groups)
    y = _convolved(out, "conv2d_input_gradient" if transposed else "conv2d", x, weight, sweep)
    if bias is None:
        return y
    biased = out.define(lambda at: y[at] + bias[at[1:2]])
    return biased if transposed else biased.keep()


@translates(aten.convolution_backward.default, when=lambda _, *others: _can_convolve(*others))
def _convolution_backward(
    out: Result,
    grad: Array,
    x: Array,
    weight: Array,
    _: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    __: Any,
    groups: int,
    ___: Any,
) -> list[Array | None]:
    sweep = _sweep(x, stride, padding, dilation, groups)
    of_input = "conv2d" if transposed else "conv2d_input_gradient"
    operands = (x, grad) if transposed else (grad, x)
    over_pixels = Along(grad, [0, *range(2, grad.ndim)])
    makers: tuple[Callable[[], Array], ...] = (
        lambda: _convolved(out[0], of_input, grad, weight, sweep),
        lambda: _convolved(out[1], "conv2d_weight_gradient", *operands, sweep),
        lambda: out[2].like(over_pixels.reduce("+", grad.__getitem__)),
    )
    return [
        make() if i in out.used and out.fake[i] is not None else None
        for i, make in enumerate(makers)
    ]
