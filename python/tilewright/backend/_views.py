"""Operators that only move elements."""

from itertools import accumulate
from typing import Any

import torch

from tilewright._native import graph as native
from tilewright.backend._arrays import Array, Indices, Result, replaced, translates
from tilewright.backend._scalars import Scalar, Term, where, within
from tilewright.backend._sizes import Size, hint
from tilewright.backend._strides import fills_storage, may_repeat_elements, order_of

aten = torch.ops.aten


@translates(
    *(aten.view.default, aten._unsafe_view.default, aten.alias.default, aten.detach.default),
    *(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims, aten.unsqueeze.default),
    is_view=True,
)
def _reshape(out: Result, x: Array, *_: Any) -> Array:
    return x.reshape(out.shape)


@translates(aten.expand.default, is_view=True)
def _expand(out: Result, x: Array, *_: Any, **__: Any) -> Array:
    return out.define(x.__getitem__)


@translates(aten.permute.default, is_view=True)
def _permute(out: Result, x: Array, dims: list[int]) -> Array:
    return x.permute(*map(x.axis, dims))


@translates(aten.t.default, aten.transpose.int, is_view=True)
def _transpose(out: Result, x: Array, dim0: int = 0, dim1: int = -1) -> Array:
    swap = {x.axis(dim0): x.axis(dim1), x.axis(dim1): x.axis(dim0)}
    return x.permute(*(swap.get(axis, axis) for axis in range(x.ndim)))


def place_of(index: Size | None, x: Array, axis: int) -> Size:
    """Where a slice starts, unless it is empty. Torch has a guard on the sign of the index."""
    if index is None or hint(index) >= 0:
        return 0 if index is None else index
    return torch.sym_max(index + x.fake.shape[axis], 0)


def _from(out: Result, x: Array, axis: int, first: Size, step: Size = 1) -> Array:
    return out.define(lambda at: x[replaced(at, axis, at[axis] * out.size(step) + out.size(first))])


@translates(aten.slice.Tensor, is_view=True)
def _slice(
    out: Result, x: Array, dim: int = 0, start: Size = None, end: Size = None, step: Size = 1
) -> Array:
    return _from(out, x, x.axis(dim), place_of(start, x, x.axis(dim)), step)


@translates(aten.select.int, is_view=True)
def _select(out: Result, x: Array, dim: int, index: Size) -> Array:
    axis = x.axis(dim)
    place = out.size(place_of(index, x, axis))
    return out.define(lambda at: x[[*at[:axis], place, *at[axis:]]])


@translates(aten.split.Tensor, aten.split_with_sizes.default, is_view=True)
def _split(out: Result, x: Array, _: Any, dim: int = 0) -> list[Array]:
    starts = accumulate((part.shape[dim] for part in out.fake[:-1]), initial=0)
    return [_from(out[i], x, x.axis(dim), start) for i, start in enumerate(starts)]


@translates(aten.unbind.int, is_view=True)
def _unbind(out: Result, x: Array, dim: int = 0) -> list[Array]:
    return [_select(out[i], x, dim, i) for i in range(len(out.fake))]


@translates(aten.unfold.default, when=lambda x, *_: x.ndim > 0, is_view=True)
def _unfold(out: Result, x: Array, dimension: int, size: int, step: int) -> Array:
    axis = x.axis(dimension)
    return out.define(lambda at: x[replaced(at[:-1], axis, at[axis] * out.size(step) + at[-1])])


@translates(aten.diagonal.default, is_view=True)
def _diagonal(out: Result, x: Array, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Array:
    def element(at: Indices) -> Scalar:
        own = {x.axis(dim1): at[-1] + max(-offset, 0), x.axis(dim2): at[-1] + max(offset, 0)}
        others = iter(at)
        return x[[own[axis] if axis in own else next(others) for axis in range(x.ndim)]]

    return out.define(element)


def _is_its_storage(x: torch.Tensor, size: Any, stride: Any, storage_offset: Any = None) -> bool:
    return storage_offset is None and fills_storage(x) and not may_repeat_elements(x)


@translates(aten.as_strided.default, when=_is_its_storage, is_view=True)
def _as_strided(out: Result, x: Array, size: Any, stride: list[Size], *_: Any) -> Array:
    storage = x.permute(*order_of(x.fake)).reshape([native.product(x.shape)])
    return out.define(
        lambda at: storage[
            [sum((i * out.size(n) for i, n in zip(at, stride, strict=True)), Term(0))]
        ]
    )


@translates(aten.flip.default)
def _flip(out: Result, x: Array, dims: list[int]) -> Array:
    axes = set(map(x.axis, dims))
    return out.define(
        lambda at: x[[x.shape[n] - 1 - i if n in axes else i for n, i in enumerate(at)]]
    )


@translates(aten.repeat.default)
def _repeat(out: Result, x: Array, _: Any) -> Array:
    return out.define(
        lambda at: x[[i % n for i, n in zip(at[len(at) - x.ndim :], x.shape, strict=True)]]
    )


@translates(aten.constant_pad_nd.default)
def _pad(out: Result, x: Array, pad: list[Size], value: Any = 0) -> Array:
    def element(at: Indices) -> Scalar:
        inside, at = Scalar.of(True, "bool"), at.copy()
        for axis, before in zip(reversed(range(x.ndim)), pad[::2], strict=False):
            at[axis] -= out.size(before)
            inside &= within(at[axis], x.shape[axis])
        return where(inside, x[at], out.element(value, at).rounded(out.dtype))

    return out.define(element)


@translates(aten.cat.default)
def _cat(out: Result, tensors: list[Array], dim: int = 0) -> Array:
    """Each element reads a few parts and keeps one. More parts are each stored in their place."""
    most_read = 4
    axis = dim % out.fake.ndim
    parts = [x for x in tensors if x.ndim == out.fake.ndim and x.shape[axis] != Term(0)]
    starts = list(accumulate((x.shape[axis] for x in parts), initial=Term(0)))
    placed = list(zip(parts, starts, strict=False))

    def element(at: Indices) -> Scalar:
        found = None
        for x, start in reversed(placed):
            own = out.element(x, replaced(at, axis, at[axis] - start))
            found = own if found is None else where(at[axis] < start + x.shape[axis], own, found)
        return found or out.element(0, at)

    if len(parts) <= most_read:
        return out.define(element)
    whole = out.define(lambda _: 0)
    for x, start in placed:
        whole = put_slice(out, whole, x, axis, start, Term(1))
    return whole


def put_slice(out: Result, x: Array, source: Array, axis: int, first: Term, step: Term) -> Array:
    at = native.axes(source.shape)
    place = replaced(at, axis, at[axis] * step + first)
    return x.scatter(source.shape, place, out.element(source, at))


def _with_slice(out: Result, x: Array, source: Array, axis: int, first: Term, step: Term) -> Array:
    """What has its memory already is updated there, and anything else is a choice."""
    if x.is_in_memory:
        return put_slice(out, x, source, axis, first, step)

    def element(at: Indices) -> Scalar:
        own = at[axis] - first
        is_new = within(own, source.shape[axis] * step) & Scalar(own % step < 1)
        return where(is_new, out.element(source, replaced(at, axis, own // step)), x[at])

    return out.define(element)


@translates(aten.slice_scatter.default)
def _slice_scatter(
    out: Result,
    x: Array,
    source: Array,
    dim: int = 0,
    start: Size = None,
    end: Size = None,
    step: Size = 1,
) -> Array:
    axis = x.axis(dim)
    return _with_slice(out, x, source, axis, out.size(place_of(start, x, axis)), out.size(step))


@translates(aten.select_scatter.default)
def _select_scatter(out: Result, x: Array, source: Array, dim: int, index: Size) -> Array:
    axis = x.axis(dim)
    source = source.reshape(replaced(x.shape, axis, Term(1)))
    return _with_slice(out, x, source, axis, out.size(place_of(index, x, axis)), Term(1))
