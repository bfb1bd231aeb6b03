"""Operators that take their indices from tensors."""

from functools import partial
from typing import Any

import torch

from tilewright._native import graph as native
from tilewright.backend._arrays import Array, Indices, Result, replaced, translates
from tilewright.backend._scalars import Scalar, Term, where

aten = torch.ops.aten


class Lookup:
    """Indices into an axis. Unless it is `trusted`, one outside the axis is an error."""

    def __init__(
        self, indices: Array, extent: Term, wraps: bool = False, trusted: bool = False
    ) -> None:
        self.indices, self.extent, self.wraps = indices, extent, wraps
        if not trusted:
            everywhere = native.axes(indices.shape)
            error = "an index is out of bounds"
            indices.owner.graph.check(indices.shape, self.is_inside(everywhere).term, error)

    def _value(self, at: Indices) -> Scalar:
        index = self.indices[at].to("int64")
        return where(index < 0, index + index.like(self.extent), index) if self.wraps else index

    def is_inside(self, at: Indices) -> Scalar:
        index = self._value(at)
        return (index >= 0) & (index < index.like(self.extent))

    def __getitem__(self, at: Indices) -> Term:
        return native.clamp(self._value(at).term, self.extent)


@translates(aten.embedding.default)
def _embedding(out: Result, weight: Array, indices: Array, *_: Any, **__: Any) -> Array:
    rows = Lookup(indices, weight.shape[0])
    return out.define(lambda at: weight[[rows[at[:-1]], at[-1]]])


def _have_axes(x: torch.Tensor, dim: int, index: torch.Tensor, *_: Any, **__: Any) -> bool:
    return bool(x.ndim > 0 and index.ndim == x.ndim)


@translates(aten.gather.default, when=_have_axes)
def _gather(out: Result, x: Array, dim: int, index: Array, **_: Any) -> Array:
    places = Lookup(index, x.shape[dim])
    return out.define(lambda at: x[replaced(at, x.axis(dim), places[at])])


@translates(aten.index_select.default, when=lambda x, *_: x.ndim > 0)
def _index_select(out: Result, x: Array, dim: int, index: Array) -> Array:
    axis, places = x.axis(dim), Lookup(index, x.shape[dim])
    return out.define(lambda at: x[replaced(at, axis, places[[at[axis]]])])


class Subscript:
    """`x[indices]`, by NumPy's rules. The axes that the indices share stand where those do, if they
    are neighbours, and else in front."""

    def __init__(self, x: Array, indices: list[Array | None], trusted: bool) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        self.x = x
        self.lookups = {n: Lookup(index, x.shape[n], True, trusted) for n, index in given.items()}
        shared = x.owner.size.shape(torch.broadcast_shapes(*(i.fake.shape for i in given.values())))
        self.first = min(given) if max(given) - min(given) < len(given) else 0
        self.end = self.first + len(shared)
        others = [extent for axis, extent in enumerate(x.shape) if axis not in given]
        self.shape = [*others[: self.first], *shared, *others[self.first :]]

    def __getitem__(self, at: Indices) -> Indices:
        shared, others = at[self.first : self.end], iter(at[: self.first] + at[self.end :])
        return [
            self.lookups[n][shared] if n in self.lookups else next(others)
            for n in range(self.x.ndim)
        ]

    def is_inside(self, at: Indices) -> Scalar:
        inside = Scalar.of(True, "bool")
        for lookup in self.lookups.values():
            inside &= lookup.is_inside(at[self.first : self.end])
        return inside


def _are_numbers(x: torch.Tensor, indices: list[Any]) -> bool:
    dtypes = {index.dtype for index in indices if index is not None}
    return bool(dtypes) and dtypes <= {torch.int32, torch.int64}


def _index(trusted: bool, out: Result, x: Array, indices: list[Array | None]) -> Array:
    subscript = Subscript(x, indices, trusted)
    return out.define(lambda at: x[subscript[at]])


translates(aten.index.Tensor, when=_are_numbers)(partial(_index, False))
translates(aten._unsafe_index.Tensor, when=_are_numbers)(partial(_index, True))


def _can_scatter(x: torch.Tensor, adds: bool) -> bool:
    """The order of atomic sums, and which of two writes comes last, change from run to run."""
    return not torch.are_deterministic_algorithms_enabled() and (
        not adds or x.element_size() >= 4 or x.is_floating_point()
    )


def _scatter(
    out: Result, x: Array, domain: Indices, at: Indices, value: Any, inside: Scalar, adds: bool
) -> Array:
    """Narrow floats are added up in float32."""
    if adds and x.dtype.itemsize < 4:
        x = out.owner.define(torch.float32, x.shape, x.__getitem__)
    made = x.scatter(domain, at, out.element(value, native.axes(domain)), inside, adds)
    return made if made.dtype == out.dtype else out.like(made)


def _is_one_mask(x: torch.Tensor, indices: list[Any], values: torch.Tensor) -> bool:
    given = [index for index in indices if index is not None]
    return len(given) == 1 and given[0].dtype == torch.bool and values.ndim == 0


def _can_put(
    x: torch.Tensor, indices: list[Any], values: torch.Tensor, accumulate: bool = False
) -> bool:
    if _is_one_mask(x, indices, values):
        return True
    return _are_numbers(x, indices) and _can_scatter(x, accumulate)


def _index_put(
    trusted: bool,
    out: Result,
    x: Array,
    indices: list[Array | None],
    values: Array,
    accumulate: bool = False,
) -> Array:
    first, mask = next((axis, index) for axis, index in enumerate(indices) if index is not None)
    if mask.dtype == torch.bool:

        def element(at: Indices) -> Scalar:
            new = out.element(values, at)
            return where(mask[at[: first + mask.ndim]], x[at] + new if accumulate else new, x[at])

        return out.define(element)
    subscript = Subscript(x, indices, trusted)
    at = native.axes(subscript.shape)
    values = values.reshape(values.shape[max(values.ndim - len(at), 0) :])
    return _scatter(
        out, x, subscript.shape, subscript[at], values, subscript.is_inside(at), accumulate
    )


translates(aten.index_put.default, when=_can_put)(partial(_index_put, False))
translates(aten._unsafe_index_put.default, when=_can_put)(partial(_index_put, True))


def _scatter_along(adds: bool, out: Result, x: Array, dim: int, index: Array, source: Any) -> Array:
    places, at = Lookup(index, x.shape[dim]), native.axes(index.shape)
    if not x.is_in_memory and index.shape == replaced(x.shape, x.axis(dim), Term(1)):
        # Each line gets one value, so each element can tell whether that is its own.
        def element(at: Indices) -> Scalar:
            new = out.element(source, replaced(at, x.axis(dim), Term(0)))
            is_own = index[at].to("int64").eq(Scalar.of(at[dim], "int64"))
            return where(is_own, x[at] + new if adds else new, x[at])

        return out.define(element)
    place = replaced(at, x.axis(dim), places[at])
    return _scatter(out, x, index.shape, place, source, places.is_inside(at), adds)


def _can_scatter_along(adds: bool, x: torch.Tensor, dim: int, index: torch.Tensor, _: Any) -> bool:
    return _have_axes(x, dim, index) and _can_scatter(x, adds)


for _adds, _operators in {
    False: (aten.scatter.src, aten.scatter.value),
    True: (aten.scatter_add.default,),
}.items():
    translates(*_operators, when=partial(_can_scatter_along, _adds))(partial(_scatter_along, _adds))
