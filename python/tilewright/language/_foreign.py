"""Pointers, and calls into CUDA source."""

from __future__ import annotations

from typing import Any

from tilewright import _native
from tilewright._errors import CompileError
from tilewright.language import _dtypes, _trace
from tilewright.language._buffers import (
    Buffer,
    Pointer,
    Slice,
    Tile,
    in_lanes,
    pointer_after,
    strides_in_lanes,
    view_of,
)
from tilewright.language._dtype_names import is_known
from tilewright.language._values import Expr, Scalar, node


def target_of(place: Pointer | Tile, role: str) -> _native.View:
    return place._view if isinstance(place, Pointer) else view_of(place, role)


def address_of(obj: Tile, dtype: object = None, span: object = None) -> Pointer:
    """A pointer to an element, or to the first of a buffer or slice."""
    return Pointer(view_of(obj, "what is pointed at"))


def access_ptr(
    base: Tile,
    access_type: str | int = "r",
    *extents: Scalar,
    offset: Scalar = 0,
    extent: Scalar | None = None,
    ignore_last_ndim: int = 0,
) -> Pointer:
    """`address_of`, and `offset` elements on. The compiler needs no telling how it will be used."""
    view = view_of(base, "what is pointed at")
    if ignore_last_ndim:
        indices = list(map(Expr, view.origin[:-ignore_last_ndim]))
        zeros = [0] * (len(view.origin) - len(indices))
        view = view_of(Buffer(view.buffer)[(*indices, *zeros)], "what is pointed at")
    return pointer_after(view, offset, base.dtype.lanes)


def make_tensor(ptr: Any, shape: Any, dtype: Any = "float32", strides: Any = None) -> Buffer:
    """The tensor at an address, which nothing checks."""
    trace, kind = _trace.current(), _dtypes.dtype(dtype)
    name, sizes = trace.target_name or "tensor", in_lanes(shape, kind)
    steps = strides_in_lanes(strides, kind)
    scalars = trace.builder.tensor_at(name, node(ptr), kind.with_lanes(1), sizes, steps)
    return Buffer(scalars, kind.lanes)


def import_source(source: str | None = None) -> None:
    """Puts CUDA source before the kernel, for `T.call_extern`."""
    if source is not None:
        _trace.builder().include(source)


def _argument(value: Any) -> _native.Expr | _native.View:
    if isinstance(value, Buffer | Slice):
        value = address_of(value)
    return value._view if isinstance(value, Pointer) else node(value)


def _is_result_type(text: Any) -> bool:
    return text in ("handle", "void", "") or is_known(text)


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
