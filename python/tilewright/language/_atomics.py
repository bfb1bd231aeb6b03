"""Atomic operations, fences and prefetches."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, cast

from tilewright._errors import CompileError
from tilewright.language import _trace
from tilewright.language._buffers import (
    Buffer,
    Element,
    Elements,
    Slice,
    Tile,
    Variable,
    further,
    view_of,
)
from tilewright.language._values import Expr, Scalar, Vector, converted, lanes_of

_ORDERS = ("relaxed", "consume", "acquire", "release", "acq_rel", "seq_cst")
_SCOPES = ("block", "device", "system")


@contextlib.contextmanager
def _ordered(order: str | None, scope: str) -> Iterator[None]:
    """Puts the fences around a relaxed operation that give it a memory order."""
    if order is not None and order not in _ORDERS:
        raise CompileError(f"a memory order is one of {', '.join(_ORDERS)}, not {order!r}")
    if scope not in _SCOPES:
        raise CompileError(f"a scope is one of {', '.join(_SCOPES)}, not {scope!r}")
    if order in ("release", "acq_rel", "seq_cst"):
        _trace.builder().fence(scope, order == "seq_cst")
    yield
    if order in ("consume", "acquire", "acq_rel", "seq_cst"):
        _trace.builder().fence(scope, False)


def _fetch(
    action: str,
    dst: Element,
    value: Scalar,
    order: str | None,
    scope: str,
    expected: Scalar | None = None,
) -> Expr:
    element = view_of(dst, "the target of an atomic operation")
    wanted = None if expected is None else converted(expected, dst.dtype)
    with _ordered(order, scope):
        old = _trace.builder().atomic(
            element, converted(value, dst.dtype), action, scope, True, wanted
        )
    assert old is not None
    return Expr(old)


def atomic_load(src: Element, memory_order: str = "seq_cst", *, scope: str = "device") -> Expr:
    """An element of a tensor or shared tile that other threads or blocks may be changing."""
    return _fetch("load", src, 0, memory_order, scope)


def atomic_store(
    dst: Element, src: Scalar, memory_order: str = "seq_cst", *, scope: str = "device"
) -> None:
    """Sets an element that other threads or blocks may be using."""
    element = view_of(dst, "what is stored to")
    with _ordered(memory_order, scope):
        _trace.builder().atomic(element, converted(src, dst.dtype), "store", scope, False, None)


def atomic_exchange(
    dst: Element, value: Scalar, memory_order: str | None = None, *, scope: str = "device"
) -> Expr:
    """Sets an element, and returns what it held."""
    return _fetch("store", dst, value, memory_order, scope)


def atomic_cas(
    dst: Element,
    expected: Scalar,
    value: Scalar,
    memory_order: str | None = None,
    *,
    scope: str = "device",
) -> Expr:
    """Sets an element if it has the bits of `expected`, and returns what it held."""
    return _fetch("swap", dst, value, memory_order, scope, expected)


def _combine(
    op: str, dst: Tile, value: Tile | Scalar | Vector, order: str | None, previous: bool, scope: str
) -> Any:
    target = view_of(dst, "the target of an atomic operation")
    if isinstance(value, Vector) or (isinstance(dst, Elements) and not isinstance(value, Buffer)):
        if isinstance(dst, Elements | Slice):
            places = dst._places
        else:
            count = len(cast(Vector, value)._lanes())
            places = [further(target, lane, count) for lane in range(count)]
        pairs = zip(places, lanes_of(value, len(places)), strict=True)
        old_lanes = [_combine(op, place, +lane, order, previous, scope) for place, lane in pairs]
        return Vector(old_lanes) if previous else None
    is_corner = (
        isinstance(value, Element)
        and not isinstance(value, Variable)
        and not isinstance(dst, Element)
    )
    with _ordered(order, scope):
        if not previous and (isinstance(value, Buffer | Slice) or is_corner):
            _trace.builder().atomic_copy(
                view_of(cast(Tile, value), "its operand"), target, op, scope
            )
            return None
        if isinstance(value, Buffer | Slice):
            raise CompileError("return_prev is for an atomic operation on one element")
        old = _trace.builder().atomic(
            target, converted(value, dst.dtype), op, scope, bool(previous), None
        )
    return None if old is None else Expr(old)


def atomic_add(
    dst: Tile,
    value: Tile | Scalar | Vector,
    memory_order: str | None = None,
    return_prev: bool = False,
    use_tma: bool = False,
    annotations: object = None,
    *,
    scope: str = "device",
) -> Any:
    """Adds to a tensor or shared tile, indivisibly. Tiles pair up as in `T.copy`."""
    return _combine("+", dst, value, memory_order, return_prev, scope)


def _like_add(name: str, op: str) -> Callable[..., Expr | None]:
    def function(
        dst: Tile,
        value: Tile | Scalar | Vector,
        memory_order: str | None = None,
        return_prev: bool = False,
        annotations: object = None,
        *,
        scope: str = "device",
    ) -> Any:
        return _combine(op, dst, value, memory_order, return_prev, scope)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Like `T.atomic_add`, with `{op}`."
    return function


atomic_max = _like_add("atomic_max", "max")
atomic_min = _like_add("atomic_min", "min")
atomic_and = _like_add("atomic_and", "&")
atomic_or = _like_add("atomic_or", "|")
atomic_xor = _like_add("atomic_xor", "^")


def prefetch(src: Tile) -> None:
    """Asks for part of a tensor to be brought into the cache. It changes no result."""
    _trace.builder().prefetch(view_of(src, "what is prefetched"))
