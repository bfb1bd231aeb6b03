"""Sums and extremes of tiles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilewright import _native
from tilewright._errors import CompileError
from tilewright.language import _dtypes, _trace
from tilewright.language._buffers import Buffer, Element, Tile, axis, view_of
from tilewright.language._tiles import copy, fill
from tilewright.language._values import Expr, Scalar, binary, nodes

_OPERATORS = {"sum": "+", "max": "max", "min": "min", "bitand": "&", "bitor": "|", "bitxor": "^"}


def _operator(op: str) -> str:
    if op not in _OPERATORS:
        raise CompileError(f"the op of a reduction is one of {', '.join(_OPERATORS)}, not {op!r}")
    return _OPERATORS[op]


def reduce(
    op: str, buffer: Tile, out: Tile, dim: int, clear: bool, nan: bool, magnitudes: bool = False
) -> None:
    source, result = (view_of(tile, "an operand of a reduction") for tile in (buffer, out))
    _trace.builder().reduce(
        source, result, axis(dim), _operator(op), bool(clear), magnitudes, bool(nan)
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


def _bitwise(op: str) -> Callable[..., None]:
    def function(
        buffer: Tile,
        out: Tile,
        dim: int = -1,
        clear: bool = True,
        batch: int = 1,
        annotations: object = None,
    ) -> None:
        reduce(op, buffer, out, dim, clear, nan=False)

    function.__name__ = function.__qualname__ = f"reduce_{op}"
    function.__doc__ = f"Like `T.reduce_sum`, with `{_OPERATORS[op]}`."
    return function


reduce_bitand, reduce_bitor, reduce_bitxor = map(_bitwise, ("bitand", "bitor", "bitxor"))


def alloc_reducer(
    shape: Any, dtype: Any, op: str = "sum", replication: str | None = None
) -> Buffer:
    """A fragment whose elements many iterations of a Parallel loop may update, by `op` alone."""
    trace = _trace.current()
    name = trace.target_name or "reducer"
    return Buffer(
        trace.builder.allocate_reducer(name, _dtypes.dtype(dtype), nodes(shape), _operator(op))
    )


def reducer_init(reducer: Buffer, init: Scalar | None = None) -> None:
    """Sets a reducer to `init`, or else to what its operator leaves any value unchanged by."""
    buffer = view_of(reducer, "a reducer").buffer
    op = _trace.builder().operator_of(buffer)
    fill(reducer, Expr(_native.identity_of(op, buffer.dtype)) if init is None else init)


def reducer_update(target: Element, value: Scalar) -> None:
    """Combines a value into an element of a reducer."""
    if not isinstance(target, Element):
        raise CompileError(f"T.reducer_update takes an element of a reducer, not {target!r}")
    op = _trace.builder().operator_of(target._buffer)
    element = Element(target._buffer, target._indices)
    element._store(binary(op, element, element.dtype(value)))


def finalize_reducer(
    reducer: Buffer, dst: Tile | None = None, batch: int = 1, annotations: object = None
) -> None:
    """Copies a reducer to `dst`, if that is given. Its value is complete after every loop."""
    if dst is not None:
        copy(reducer, dst)
