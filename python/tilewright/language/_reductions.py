"""Reductions, scans and atomic operations."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, cast

from tilewright._errors import CompileError
from tilewright.language import _dtypes, _trace
from tilewright.language._buffers import Buffer, Element, Slice, Tile, Variable, view_of
from tilewright.language._tiles import copy
from tilewright.language._values import Expr, Scalar, converted, nodes

_OPERATORS = {"sum": "+", "max": "max", "min": "min"}
_ORDERS = ("relaxed", "consume", "acquire", "release", "acq_rel", "seq_cst")


def reduce(
    op: str, buffer: Tile, out: Tile, dim: int, clear: bool, nan: bool, magnitudes: bool = False
) -> None:
    source, result = (view_of(tile, "an operand of a reduction") for tile in (buffer, out))
    _trace.builder().reduce(source, result, dim, _OPERATORS[op], bool(clear), magnitudes, bool(nan))


def reduce_sum(
    buffer: Tile,
    out: Tile,
    dim: int = -1,
    clear: bool = True,
    batch: int = 1,
    annotations: object = None,
) -> None:
    """Sums along `dim` into `out`, or onto it unless `clear`. `batch` is a hint."""
    reduce("sum", buffer, out, dim, clear, nan=False)


def reduce_max(
    buffer: Tile,
    out: Tile,
    dim: int = -1,
    clear: bool = True,
    batch: int = 1,
    nan_propagate: bool = False,
    annotations: object = None,
) -> None:
    """The greatest element along `dim`. NaN is ignored unless `nan_propagate`."""
    reduce("max", buffer, out, dim, clear, nan_propagate)


def reduce_min(
    buffer: Tile,
    out: Tile,
    dim: int = -1,
    clear: bool = True,
    batch: int = 1,
    nan_propagate: bool = False,
    annotations: object = None,
) -> None:
    """The least element along `dim`. NaN is ignored unless `nan_propagate`."""
    reduce("min", buffer, out, dim, clear, nan_propagate)


def reduce_absmax(
    buffer: Tile,
    out: Tile,
    dim: int = -1,
    clear: bool = True,
    batch: int = 1,
    nan_propagate: bool = False,
    annotations: object = None,
) -> None:
    """The greatest magnitude along `dim`. NaN is ignored unless `nan_propagate`."""
    reduce("max", buffer, out, dim, clear, nan_propagate, magnitudes=True)


def alloc_reducer(
    shape: Any, dtype: Any, op: str = "sum", replication: str | None = None
) -> Buffer:
    """A fragment whose elements many iterations of a Parallel loop may update, by `op` alone."""
    if op not in _OPERATORS:
        raise CompileError(f"the op of a reducer is 'sum', 'max' or 'min', not {op!r}")
    trace = _trace.current()
    name = trace.target_name or "reducer"
    return Buffer(
        trace.builder.allocate_reducer(name, _dtypes.dtype(dtype), nodes(shape), _OPERATORS[op])
    )


def finalize_reducer(reducer: Buffer, dst: Tile | None = None, batch: int = 1) -> None:
    """Copies a reducer to `dst`, if that is given. Its value is complete after every loop."""
    if dst is not None:
        copy(reducer, dst)


def cumsum(
    src: Tile,
    dst: Tile | None = None,
    dim: int = 0,
    reverse: bool = False,
    annotations: object = None,
) -> None:
    """Inclusive running sums along `dim`; in place without `dst`."""
    source = view_of(src, "the source of T.cumsum")
    result = source if dst is None else view_of(dst, "the result of T.cumsum")
    _trace.builder().scan(source, result, dim, bool(reverse))


@contextlib.contextmanager
def _ordered(order: str | None) -> Iterator[None]:
    """Puts the fences around a relaxed operation that give it a memory order."""
    if order is not None and order not in _ORDERS:
        raise CompileError(f"a memory order is one of {', '.join(_ORDERS)}, not {order!r}")
    if order in ("release", "acq_rel", "seq_cst"):
        _trace.builder().order("fence_memory", int(order == "seq_cst"))
    yield
    if order in ("consume", "acquire", "acq_rel", "seq_cst"):
        _trace.builder().order("fence_memory", 0)


def atomic_load(src: Element, memory_order: str = "seq_cst") -> Expr:
    """An element of a tensor or shared tile that other threads or blocks may be changing."""
    element = view_of(src, "what is loaded")
    with _ordered(memory_order):
        value = _trace.builder().atomic_move(element, converted(0, src.dtype), False)
    assert value is not None
    return Expr(value)


def atomic_store(dst: Element, src: Scalar, memory_order: str = "seq_cst") -> None:
    """Sets an element that other threads or blocks may be using."""
    element = view_of(dst, "what is stored to")
    with _ordered(memory_order):
        _trace.builder().atomic_move(element, converted(src, dst.dtype), True)


def _atomic(
    op: str, dst: Tile, value: Tile | Scalar, order: str | None, previous: bool
) -> Expr | None:
    with _ordered(order):
        return _combine(op, dst, value, previous)


def _combine(op: str, dst: Tile, value: Tile | Scalar, previous: bool) -> Expr | None:
    builder, target = _trace.builder(), view_of(dst, "the target of an atomic operation")
    is_corner = (
        isinstance(value, Element)
        and not isinstance(value, Variable)
        and not isinstance(dst, Element)
    )
    if not previous and (isinstance(value, Buffer | Slice) or is_corner):
        builder.atomic_copy(view_of(cast(Tile, value), "its operand"), target, _OPERATORS[op])
        return None
    if isinstance(value, Buffer | Slice):
        raise CompileError("return_prev is for an atomic operation on one element")
    old = builder.atomic(target, converted(value, dst.dtype), _OPERATORS[op], bool(previous))
    return None if old is None else Expr(old)


def atomic_add(
    dst: Tile,
    value: Tile | Scalar,
    memory_order: str | None = None,
    return_prev: bool = False,
    use_tma: bool = False,
) -> Expr | None:
    """Adds to a tensor or shared tile, indivisibly. Tiles pair up as in `T.copy`."""
    return _atomic("sum", dst, value, memory_order, return_prev)


def atomic_max(
    dst: Tile, value: Tile | Scalar, memory_order: str | None = None, return_prev: bool = False
) -> Expr | None:
    """Like `T.atomic_add`, keeping the greater."""
    return _atomic("max", dst, value, memory_order, return_prev)


def atomic_min(
    dst: Tile, value: Tile | Scalar, memory_order: str | None = None, return_prev: bool = False
) -> Expr | None:
    """Like `T.atomic_add`, keeping the lesser."""
    return _atomic("min", dst, value, memory_order, return_prev)
