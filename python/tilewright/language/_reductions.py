"""Sums and extremes of tiles."""

from __future__ import annotations

from typing import Any

from tilewright._errors import CompileError
from tilewright.language import _dtypes, _trace
from tilewright.language._buffers import Buffer, Tile, axis, view_of
from tilewright.language._tiles import copy
from tilewright.language._values import nodes

_OPERATORS = {"sum": "+", "max": "max", "min": "min"}


def reduce(
    op: str, buffer: Tile, out: Tile, dim: int, clear: bool, nan: bool, magnitudes: bool = False
) -> None:
    source, result = (view_of(tile, "an operand of a reduction") for tile in (buffer, out))
    _trace.builder().reduce(
        source, result, axis(dim), _OPERATORS[op], bool(clear), magnitudes, bool(nan)
    )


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
