"""Allocations, and views of them."""

from collections.abc import Mapping
from typing import Any

from tilewright._errors import CompileError
from tilewright.language import _dtypes, _trace
from tilewright.language._buffers import (
    Buffer,
    Variable,
    VectorVariable,
    in_lanes,
    strides_in_lanes,
)
from tilewright.language._values import Scalar, converted, nodes

_SCOPES = {
    "shared": "shared",
    "shared.dyn": "shared",
    "local.fragment": "fragment",
    "local": "local",
}


def _allocate(shape: Any, dtype: Any, scope: str) -> Buffer:
    trace = _trace.current()
    name = trace.target_name or scope
    kind = _dtypes.dtype(dtype)
    scalars = trace.builder.allocate(name, kind.with_lanes(1), scope, in_lanes(shape, kind))
    return Buffer(scalars, kind.lanes)


def _scope(name: str) -> str:
    if name not in _SCOPES:
        raise CompileError(f"unknown scope {name!r}; the known ones are {', '.join(_SCOPES)}")
    return _SCOPES[name]


def alloc_shared(shape: Any, dtype: Any, scope: str = "shared.dyn") -> Buffer:
    """An uninitialised tile in the memory that a block's threads share."""
    return _allocate(shape, dtype, _scope(scope))


def alloc_fragment(shape: Any, dtype: Any, scope: str = "local.fragment") -> Buffer:
    """An uninitialised tile of one block, spread over the registers of its threads."""
    return _allocate(shape, dtype, _scope(scope))


def alloc_local(shape: Any, dtype: Any, scope: str = "local") -> Buffer:
    """An uninitialised array of which each thread has its own."""
    return _allocate(shape, dtype, _scope(scope))


def alloc_global(shape: Any, dtype: Any, scope: str = "global") -> Buffer:
    """An uninitialised tensor that lasts for one call. Allocate it outside kernels."""
    return _allocate(shape, dtype, "global")


def alloc_buffer(
    shape: Any, dtype: Any = "float32", scope: str = "global", annotations: object = None
) -> Buffer:
    """TVM's name for any of the above."""
    return _allocate(shape, dtype, scope if scope == "global" else _scope(scope))


def alloc_var(dtype: Any, *args: Any, scope: str = "local.var", init: Any = None) -> Any:
    """A value that assignments can change. It starts as `init`, or as zero.

    That and the scope may also come by position.
    """
    for argument in args:
        scope, init = (argument, init) if isinstance(argument, str) else (scope, argument)
    if scope not in ("local.var", "local"):
        raise CompileError(f"the scope of a variable is 'local.var', not {scope!r}")
    array = _allocate(1, dtype, "local")
    variable = (
        Variable(array._buffer, nodes(0)) if array._width == 1 else VectorVariable(array[0]._places)
    )
    variable._store(0 if init is None else init)
    _trace.current().new_variables.append(variable)
    return variable


def view(src: Buffer, shape: Any = None, dtype: Any = None, strides: Any = None) -> Buffer:
    """The same elements in another shape, or their bits as another dtype.

    They are taken row by row, unless there are strides.
    """
    if not isinstance(src, Buffer):
        raise CompileError(f"only a whole buffer can be viewed or reshaped, not {src!r}")
    trace = _trace.current()
    name = trace.target_name or src._buffer.name
    kind = _dtypes.dtype(dtype or src.dtype)
    if shape is None:
        *outer, last = src.shape
        had, wanted = (each.bits * each.lanes for each in (src.dtype, kind))
        shape = (*outer, last if had == wanted else last * had // wanted)
    sizes, steps = in_lanes(shape, kind), strides_in_lanes(strides, kind)
    scalars = trace.builder.alias(name, src._buffer, kind.with_lanes(1), sizes, steps)
    return Buffer(scalars, kind.lanes)


def reshape(src: Buffer, shape: Any) -> Buffer:
    """The same elements in another shape, row by row."""
    return view(src, shape)


def annotate_safe_value(safe_value_map: Mapping[Buffer, Scalar]) -> None:
    """Says what this kernel reads outside each of these tensors, in place of zero."""
    for tensor, value in safe_value_map.items():
        if not isinstance(tensor, Buffer):
            raise CompileError(f"T.annotate_safe_value takes tensors and values, not {tensor!r}")
        _trace.builder().pad(tensor._buffer, converted(value, tensor._buffer.dtype))
