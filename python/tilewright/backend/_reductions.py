"""Operators that combine elements along axes, and the norms that are made of those."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch

from tilewright._native import graph as native
from tilewright.backend._arrays import Array, Indices, Result, replaced, translates
from tilewright.backend._scalars import Scalar, Term, computed, where
from tilewright.backend._sizes import hint

aten, prims = torch.ops.aten, torch.ops.prims
Dims = int | Iterable[int] | None


class Along:
    """Some axes of a tensor. What is reduced along them keeps each, with an extent of 1."""

    def __init__(self, x: Array, dims: Dims) -> None:
        chosen = {x.axis(dim) for dim in ([dims] if isinstance(dims, int) else dims or ())}
        self.x = x
        self.axes = [axis for axis in range(x.ndim) if axis in chosen or not chosen]
        self.extents = [x.shape[axis] for axis in self.axes]
        self.shape = [Term(1) if axis in self.axes else n for axis, n in enumerate(x.shape)]

    def reduce(self, op: str, element: Callable[[Indices], Scalar]) -> Array:
        def term(at: Indices, along: Indices) -> Scalar:
            own = dict(zip(self.axes, along, strict=True))
            return element([own.get(axis, i) for axis, i in enumerate(at)])

        return self.x.owner.reduce(op, self.shape, self.extents, term)

    def mean(self, element: Callable[[Indices], Scalar], correction: Any = 0) -> Array:
        total = self.reduce("+", element)

        def share(at: Indices) -> Scalar:
            count = total[at].like(native.product(self.extents))
            return total[at] / ((count - correction).apply("max", 0) if correction else count)

        return self.x.owner.define(total.dtype, self.shape, share)

    def moments(self, correction: Any = 0) -> tuple[Array, Array]:
        """The mean and the variance."""
        x = self.x
        mean = self.mean(x.__getitem__)
        return mean, self.mean(lambda at: (x[at] - mean[at]) * (x[at] - mean[at]), correction)


def _widened(x: Scalar) -> Scalar:
    """Folds take integers of 32 bits or more."""
    return x if x.is_float or x.dtype == "int64" else x.to("int32")


@translates(aten.sum.default, aten.sum.dim_IntList)
def _sum(out: Result, x: Array, dim: Dims = None, keepdim: bool = False, **_: Any) -> Array:
    return out.like(Along(x, dim).reduce("+", lambda at: _widened(out.element(x, at))))


@translates(aten.mean.default, aten.mean.dim)
def _mean(out: Result, x: Array, dim: Dims = None, keepdim: bool = False, **_: Any) -> Array:
    return out.like(Along(x, dim).mean(partial(out.element, x)))


def _extreme(op: str, out: Result, x: Array, dim: Dims = None, keepdim: bool = False) -> Array:
    return out.like(Along(x, dim).reduce(op, lambda at: _widened(x[at].rounded(x.dtype))))


translates(aten.amax.default, aten.max.default)(partial(_extreme, "max"))
translates(aten.amin.default, aten.min.default)(partial(_extreme, "min"))


@translates(
    aten.any.default, aten.any.dim, aten.any.dims, when=lambda x, dim=None, *_, **__: dim != []
)
def _any(out: Result, x: Array, dim: Dims = None, keepdim: bool = False) -> Array:
    found = Along(x, dim).reduce("max", lambda at: x[at].to("bool").to("int32"))
    return out.like(out.owner.define(torch.bool, found.shape, lambda at: found[at] > 0))


def place_if_best(value: Scalar, best: Scalar, place: Term) -> Scalar:
    """The least of these is where the best is first found."""
    return where(best.eq(value) | value.isnan(), Scalar.of(place, "int64"), 2**62)


def _extreme_and_place(op: str, x: Array, dim: Dims) -> tuple[Array, Array]:
    along = Along(x, dim)
    best = along.reduce(op, lambda at: _widened(x[at]))

    def place(at: Indices) -> Scalar:
        return place_if_best(
            x[at], best[at], native.flatten([at[n] for n in along.axes], along.extents)
        )

    x.keep(in_memory=True)
    return best, along.reduce("min", place)


def _place_of_extreme(
    op: str, out: Result, x: Array, dim: Dims = None, keepdim: bool = False
) -> Array:
    return out.like(_extreme_and_place(op, x, dim)[1])


def _both(op: str, out: Result, x: Array, dim: int, keepdim: bool = False) -> list[Array]:
    if 1 not in out.used:
        return [_extreme(op, out[0], x, dim)]
    return [out[i].like(part) for i, part in enumerate(_extreme_and_place(op, x, dim))]


for _op in ("min", "max"):
    translates(getattr(aten, f"arg{_op}").default)(partial(_place_of_extreme, _op))
    translates(getattr(aten, _op).dim)(partial(_both, _op))


@translates(aten.var_mean.correction)
def _var_mean(
    out: Result, x: Array, dim: Dims = None, *, correction: Any = None, keepdim: bool = False
) -> list[Array]:
    mean, variance = Along(x, dim).moments(1 if correction is None else correction)
    return [out[0].like(variance), out[1].like(mean)]


@translates(aten.var.correction)
def _var(
    out: Result, x: Array, dim: Dims = None, *, correction: Any = None, keepdim: bool = False
) -> Array:
    return out.like(Along(x, dim).moments(1 if correction is None else correction)[1])


def _is_short_scan(x: torch.Tensor, dim: int, **_: Any) -> bool:
    return (
        x.ndim > 0
        and hint(x.numel()) * hint(x.shape[dim]) <= 2**20
        and isinstance(x.shape[dim], int)
    )


@translates(aten.cumsum.default, when=_is_short_scan)
def _cumsum(out: Result, x: Array, dim: int, **_: Any) -> Array:
    """Each element adds up its own terms."""
    axis = x.axis(dim)

    def term(at: Indices, along: Indices) -> Scalar:
        return _widened(where(at[axis] < along[0], 0, out.element(x, replaced(at, axis, along[0]))))

    return out.like(out.owner.reduce("+", x.shape, [x.shape[axis]], term))


def _exponentials(x: Array, dim: int) -> tuple[Array, Array]:
    """The greatest of each row, and the sum of the powers of the differences from it."""
    along = Along(x, dim)
    top = along.reduce("max", x.__getitem__)
    return top, along.reduce("+", lambda at: (x[at] - top[at]).exp())


@translates(aten._softmax.default)
def _softmax(out: Result, x: Array, dim: int, half_to_float: bool) -> Array:
    top, total = _exponentials(x, dim)
    return out.define(lambda at: (x[at] - top[at]).exp() * (1 / total[at]))


@translates(aten._safe_softmax.default, when=lambda x, dim, dtype=None: dtype in (None, x.dtype))
def _safe_softmax(out: Result, x: Array, dim: int, dtype: Any = None) -> Array:
    top, weights = _exponentials(x, dim)[0], _softmax(out, x, dim, False)
    return out.define(lambda at: where(top[at].eq(-math.inf), 0, weights[at]))


@translates(aten._log_softmax.default)
def _log_softmax(out: Result, x: Array, dim: int, half_to_float: bool) -> Array:
    top, total = _exponentials(x, dim)
    return out.define(lambda at: x[at] - top[at] - total[at].apply("log"))


def _affine(x: Scalar, weight: Array | None, bias: Array | None, at: Indices) -> Scalar:
    x = x if weight is None else x * weight[at]
    return x if bias is None else x + bias[at]


@translates(aten.native_layer_norm.default, when=lambda x, *_: hint(x.numel()) > 0)
def _layer_norm(
    out: Result, x: Array, shape: list[Any], weight: Array | None, bias: Array | None, eps: float
) -> list[Array]:
    mean, variance = Along(x, range(-len(shape), 0)).moments()
    scale = out.owner.define(mean.dtype, mean.shape, lambda at: (variance[at] + eps).apply("rsqrt"))
    y = out[0].define(lambda at: _affine((x[at] - mean[at]) * scale[at], weight, bias, at))
    return [y, out[1].like(mean), out[2].like(scale)]


@translates(aten._native_batch_norm_legit_no_training.default)
def _batch_norm(
    out: Result,
    x: Array,
    weight: Array | None,
    bias: Array | None,
    mean: Array,
    variance: Array,
    momentum: float,
    eps: float,
) -> list[Array]:
    """Its other two results are empty on a CPU."""
    dtype = getattr(torch, computed(x.dtype))
    spread = out.owner.define(
        dtype, mean.shape, lambda at: (out[0].element(variance, at) + eps).apply("rsqrt")
    )
    scale = out.owner.define(dtype, mean.shape, lambda at: _affine(spread[at], weight, None, at))
    y = out[0].define(lambda at: _affine(x[at] - mean[at[1:2]], scale, bias, at[1:2]))
    return [y, out[1].define(mean.__getitem__), out[2].define(spread.__getitem__)]
