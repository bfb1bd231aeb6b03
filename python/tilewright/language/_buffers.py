"""Tensors and tiles, and their elements and slices."""

from __future__ import annotations

import operator
from typing import Any

from tilewright import _native
from tilewright._errors import CompileError
from tilewright.language import _dtypes, _trace
from tilewright.language._values import Expr, Scalar, converted, node, nodes, plain


class Buffer:
    """A tensor, a tile or a local array."""

    def __init__(self, buffer: _native.Buffer) -> None:
        self._buffer = buffer

    @property
    def dtype(self) -> _dtypes.dtype:
        return _dtypes.dtype(self._buffer.dtype)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(plain, self._buffer.shape))

    @property
    def data(self) -> Buffer:
        """What `T.Tensor(shape, dtype, data)` takes to make a view."""
        return self

    def __repr__(self) -> str:
        return f"the buffer '{self._buffer.name}'"

    def __getitem__(self, key: Any) -> Any:
        items = key if isinstance(key, tuple) else (key,)
        if not any(isinstance(item, slice) for item in items):
            return Element(self._buffer, nodes(items))
        return Slice(self, _trace.builder().view(self._buffer, list(map(_subscript, items))))

    def __setitem__(self, key: Any, value: Scalar) -> None:
        element = self[key]
        if not isinstance(element, Element):
            raise CompileError("a slice cannot be assigned to; use T.copy or T.fill")
        element._store(value)

    def _refuse_arithmetic(self, *_: object) -> Any:
        raise CompileError(f"{self} is not a scalar; work on its elements in a T.Parallel loop")

    def __eq__(self, other: object) -> bool:
        return self._refuse_arithmetic() if isinstance(other, Expr | int | float) else self is other

    __hash__ = object.__hash__
    __lt__ = __le__ = __gt__ = __ge__ = _refuse_arithmetic
    __add__ = __sub__ = __mul__ = __truediv__ = __neg__ = _refuse_arithmetic
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = _refuse_arithmetic
    __iter__ = None  # Or Python would index it for ever.


def _subscript(item: Any) -> Any:
    if not isinstance(item, slice):
        return node(item)
    if item.step is not None and node(item.step).constant != 1:
        raise CompileError(f"the step of a slice must be 1, not {item.step}")
    return tuple(None if end is None else node(end) for end in (item.start, item.stop))


class Slice:
    """A box within a buffer."""

    def __init__(self, buffer: Buffer, view: _native.View) -> None:
        self._of = buffer
        self._view = view

    @property
    def dtype(self) -> _dtypes.dtype:
        return self._of.dtype

    def __repr__(self) -> str:
        return f"a slice of {self._of}"

    def __getitem__(self, key: object) -> Any:
        raise CompileError(f"{self} cannot be indexed; index the buffer itself")

    def __eq__(self, other: object) -> bool:
        return self._of == other if isinstance(other, Expr | int | float) else self is other

    __hash__ = object.__hash__


class Element(Expr):
    """An element of a buffer: a value to read, a place to store, or the corner of a copy."""

    def __init__(self, buffer: _native.Buffer, indices: list[_native.Expr]) -> None:
        super().__init__(buffer.read(indices))
        self._buffer = buffer
        self._indices = indices

    def _store(self, value: Scalar) -> None:
        _trace.builder().store(self._buffer, self._indices, converted(value, self._buffer.dtype))


class Variable(Element):
    """An element that a name stands for, so that assigning to the name stores to it."""

    def __init__(self, buffer: _native.Buffer, indices: list[_native.Expr]) -> None:
        super().__init__(buffer, indices)
        self._made = None  # It is read anew at each use.

    def __getitem__(self, key: Any) -> Any:
        return Buffer(self._buffer)[key]

    def __setitem__(self, key: Any, value: Scalar) -> None:
        Buffer(self._buffer)[key] = value

    __iter__ = None


Tile = Buffer | Slice | Element


def view_of(tile: Tile, role: str) -> _native.View:
    """What a tile operation works on. `role` names the operand in an error."""
    if isinstance(tile, Buffer):
        return tile._buffer.whole()
    if isinstance(tile, Slice):
        return tile._view
    if isinstance(tile, Element):
        return _trace.builder().view(tile._buffer, tile._indices)
    raise CompileError(f"{role} must be a buffer, a slice or an element, but is {tile!r}")


def axis(dim: int) -> int:
    try:
        return operator.index(dim)
    except TypeError:
        raise CompileError(f"dim must be a constant integer, not {dim!r}") from None
