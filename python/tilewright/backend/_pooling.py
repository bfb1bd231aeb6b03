"""Pooling over images, and its gradients."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from tilewright._native import graph as native
from tilewright.backend._arrays import Array, Indices, Result, translates
from tilewright.backend._reductions import place_if_best
from tilewright.backend._scalars import Scalar, Term, where, within

aten = torch.ops.aten


def pair(given: Any, otherwise: Any = None) -> tuple[int, int]:
    numbers = [given] if isinstance(given, int) else given or otherwise
    return int(numbers[0]), int(numbers[-1])


@dataclass
class _Axis:
    """How a window moves down an image, or across it."""

    extent: Term
    size: int
    stride: int
    padding: int
    dilation: int

    def place(self, step: Term, tap: Term) -> Term:
        return step * self.stride + tap * self.dilation - self.padding

    def covered(self, step: Term, counts_padding: bool) -> Scalar:
        margin = self.padding if counts_padding else 0
        first = self.place(step, Term(0))
        end = where(
            first + self.size < self.extent + margin + 1,
            Scalar.of(first + self.size, "int64"),
            Scalar.of(self.extent + margin, "int64"),
        )
        return end - where(first < -margin, -margin, Scalar.of(first, "int64"))


class _Windows:
    def __init__(self, x: Array, size: Any, stride: Any, padding: Any, dilation: Any = 1) -> None:
        self.x = x
        parts = zip(
            x.shape[-2:],
            pair(size),
            pair(stride, pair(size)),
            pair(padding),
            pair(dilation),
            strict=True,
        )
        self.axes = [_Axis(*part) for part in parts]

    def reduce(
        self, op: str, shape: Indices, otherwise: float, term: Callable[[Indices, Indices], Scalar]
    ) -> Array:
        """`term` gets the indices of a window, and those of one of its pixels."""

        def padded(at: Indices, taps: Indices) -> Scalar:
            pixel = [axis.place(*own) for axis, *own in zip(self.axes, at[-2:], taps, strict=True)]
            inside = within(pixel[0], self.axes[0].extent) & within(pixel[1], self.axes[1].extent)
            return where(inside, term(at, at[:-2] + pixel), otherwise)

        return self.x.owner.reduce(op, shape, [Term(axis.size) for axis in self.axes], padded)

    def spread(self, grad: Array, term: Callable[[Indices, Indices], Scalar]) -> Array:
        """For each pixel, the sum of such terms over the windows that have it."""

        def gathered(at: Indices, back: Indices) -> Scalar:
            window, inside = at[:-2], Scalar.of(True, "bool")
            for axis, i, steps, n in zip(self.axes, at[-2:], back, grad.shape[-2:], strict=True):
                window.append((i + axis.padding) // axis.stride - steps)
                inside &= within(window[-1], n) & Scalar(
                    i < axis.place(window[-1], Term(axis.size))
                )
            return where(inside, term(window, at), 0)

        overlaps = [Term(math.ceil(axis.size / axis.stride)) for axis in self.axes]
        return self.x.owner.reduce("+", self.x.shape, overlaps, gathered)

    def number_of(self, pixel: Indices) -> Term:
        return native.flatten(pixel[-2:], self.x.shape[-2:])

    def divisor(self, window: Indices, counts_padding: bool, override: int | None) -> Any:
        down, across = (
            axis.covered(i, counts_padding) for axis, i in zip(self.axes, window[-2:], strict=True)
        )
        return override or down * across


def _takes_floats(x: torch.Tensor, *_: Any, **__: Any) -> bool:
    return bool(x.is_floating_point())


@translates(aten.max_pool2d_with_indices.default, when=_takes_floats)
def _max_pool(
    out: Result,
    x: Array,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> list[Array]:
    windows, shape = _Windows(x, size, stride, padding, dilation), out[0].shape
    best = windows.reduce("max", shape, -math.inf, lambda _, pixel: x[pixel])
    if 1 in out.used:
        x.keep(in_memory=True)
    places = windows.reduce(
        "min",
        shape,
        2**62,
        lambda at, pixel: place_if_best(x[pixel], best[at], windows.number_of(pixel)),
    )
    return [out[0].like(best), places]


@translates(
    aten.max_pool2d_with_indices_backward.default, when=lambda *args: pair(args[5]) == (1, 1)
)
def _max_pool_backward(
    out: Result,
    grad: Array,
    x: Array,
    size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
    places: Array,
) -> Array:
    windows = _Windows(x, size, stride, padding)

    def term(at: Indices, pixel: Indices) -> Scalar:
        return where(places[at].eq(Scalar.of(windows.number_of(pixel), "int64")), grad[at], 0)

    return out.like(windows.spread(grad, term))


@translates(aten.avg_pool2d.default, when=_takes_floats)
def _average_pool(
    out: Result,
    x: Array,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    counts_padding: bool = True,
    override: int | None = None,
) -> Array:
    windows = _Windows(x, size, stride, padding)
    total = windows.reduce("+", out.shape, 0, lambda _, pixel: x[pixel])
    return out.define(lambda at: total[at] / windows.divisor(at, counts_padding, override))


@translates(aten.avg_pool2d_backward.default)
def _average_pool_backward(
    out: Result,
    grad: Array,
    x: Array,
    size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    counts_padding: bool,
    override: int | None,
) -> Array:
    windows = _Windows(x, size, stride, padding)
    return out.like(
        windows.spread(grad, lambda at, _: grad[at] / windows.divisor(at, counts_padding, override))
    )
