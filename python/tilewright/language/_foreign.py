"""Pointers, and calls into CUDA source."""

from __future__ import annotations

from typing import Any

from tilewright import _native
from tilewright._errors import CompileError
from tilewright.language import _dtypes, _trace
from tilewright.language._buffers import Buffer, Slice, Tile, view_of
from tilewright.language._values import Expr, Scalar, node, nodes


class Pointer:
    """Where an element is."""

    def __init__(self, view: _native.View) -> None:
        self._view = _trace.builder().snapshot_view("pointer", view)


def address_of(obj: Tile) -> Pointer:
    """A pointer to an element, or to the first of a buffer or slice."""
    return Pointer(view_of(obj, "what is pointed at"))


def access_ptr(
    base: Tile,
    access_type: str | int = "r",
    *extents: Scalar,
    offset: Scalar = 0,
    extent: Scalar | None = None,
) -> Pointer:
    """`address_of`, and `offset` elements on. The compiler needs no telling how it will be used."""
    view = view_of(base, "what is pointed at")
    if node(offset).constant == 0:
        return Pointer(view)
    buffer, indices = Buffer(view.buffer), list(map(Expr, view.origin))
    carry: Any = offset
    for axis in range(len(indices) - 1, 0, -1):
        total = indices[axis] + carry
        indices[axis], carry = total % buffer.shape[axis], total // buffer.shape[axis]
    indices[0] += carry
    return address_of(buffer[tuple(indices)])


def make_tensor(ptr: Scalar, shape: Any, dtype: Any = "float32", strides: Any = None) -> Buffer:
    """The tensor at an address, which nothing checks."""
    trace = _trace.current()
    name, steps = trace.target_name or "tensor", [] if strides is None else nodes(strides)
    return Buffer(
        trace.builder.tensor_at(name, node(ptr), _dtypes.dtype(dtype), nodes(shape), steps)
    )


def import_source(source: str | None = None) -> None:
    """Puts CUDA source before the kernel, for `T.call_extern`."""
    if source is not None:
        _trace.builder().include(source)


def _argument(value: Any) -> _native.Expr | _native.View:
    if isinstance(value, Buffer | Slice):
        value = address_of(value)
    return value._view if isinstance(value, Pointer) else node(value)


def _is_result_type(text: Any) -> bool:
    return text in ("handle", "void", "") or _dtypes.is_known(text)


def call_extern(*args: Any, dtype: Any = "handle") -> Expr | None:
    """`call_extern(dtype, name, *arguments)` has each thread call a device function.

    The dtype of the result is "handle" if there is none, and may come as a keyword instead.
    """
    if len(args) > 1 and isinstance(args[1], str) and _is_result_type(args[0]):
        dtype, args = args[0], args[1:]
    if not args or not isinstance(args[0], str):
        raise CompileError("T.call_extern takes a dtype, a function's name, and its arguments")
    kind = "" if dtype in ("handle", "void", "") else _dtypes.dtype(dtype)
    result = _trace.builder().call(args[0], list(map(_argument, args[1:])), kind)
    return None if result is None else Expr(result)
