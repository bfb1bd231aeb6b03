"""Allocations, and views of them."""

from typing import Any

from tilewright._errors import CompileError
from tilewright.language import _dtypes, _trace
from tilewright.language._buffers import Buffer, Variable
from tilewright.language._values import Scalar, nodes

_SCOPES = {
    "shared": "shared",
    "shared.dyn": "shared",
    "local.fragment": "fragment",
    "local": "local",
}


def _allocate(shape: Any, dtype: Any, scope: str) -> Buffer:
    trace = _trace.current()
    name = trace.target_name or scope
    return Buffer(trace.builder.allocate(name, _dtypes.dtype(dtype), scope, nodes(shape)))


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


def alloc_global(shape: Any, dtype: Any) -> Buffer:
    """An uninitialised tensor that lasts for one call. Allocate it outside kernels."""
    return _allocate(shape, dtype, "global")


def alloc_buffer(shape: Any, dtype: Any = "float32", scope: str = "global") -> Buffer:
    """TVM's name for any of the above."""
    return _allocate(shape, dtype, scope if scope == "global" else _scope(scope))


def alloc_var(dtype: Any, init: Scalar | str | None = None, scope: str = "local.var") -> Variable:
    """A scalar that assignments can change. It starts as `init`, or as zero."""
    if isinstance(init, str):
        return alloc_var(dtype, scope=init)
    if scope not in ("local.var", "local"):
        raise CompileError(f"the scope of a variable is 'local.var', not {scope!r}")
    variable = Variable(_allocate(1, dtype, "local")._buffer, nodes(0))
    variable._store(0 if init is None else init)
    _trace.current().new_variables.append(variable)
    return variable


def view(src: Buffer, shape: Any = None, dtype: Any = None) -> Buffer:
    """The same elements in another shape, row by row, or their bits as another dtype."""
    if not isinstance(src, Buffer):
        raise CompileError(f"only a whole buffer can be viewed or reshaped, not {src!r}")
    trace = _trace.current()
    name = trace.target_name or src._buffer.name
    kind = _dtypes.dtype(dtype or src.dtype)
    if shape is None:
        *outer, last = src.shape
        shape = (
            *outer,
            last if kind.bits == src.dtype.bits else last * src.dtype.bits // kind.bits,
        )
    return Buffer(trace.builder.alias(name, src._buffer, kind, nodes(shape)))


def reshape(src: Buffer, shape: Any) -> Buffer:
    """The same elements in another shape, row by row."""
    return view(src, shape)
