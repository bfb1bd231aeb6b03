"""Tensors and tiles, and their elements and slices."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilewright import _native
from tilewright._errors import CompileError
from tilewright.language import _dtypes, _trace
from tilewright.language._dtype_names import LANES
from tilewright.language._values import (
    Addressable,
    Expr,
    Lanewise,
    Scalar,
    Vector,
    converted,
    lanes_of,
    node,
    nodes,
    plain,
)

_SCOPES = {"shared": "shared.dyn", "fragment": "local.fragment"}


def in_lanes(sizes: Any, kind: _dtypes.dtype) -> list[_native.Expr]:
    """The shape of the scalars that make up a buffer of vectors."""
    shape = nodes(sizes)
    if kind.lanes == 1:
        return shape
    return [*shape[:-1], node(Expr(shape[-1]) * kind.lanes if shape else kind.lanes)]


def strides_in_lanes(strides: Any, kind: _dtypes.dtype) -> list[_native.Expr]:
    steps = [] if strides is None else nodes(strides)
    if kind.lanes == 1 or not steps:
        return steps
    if steps[-1].constant != 1:
        raise CompileError(f"the last stride of a buffer of {kind} must be 1, not {steps[-1]}")
    return [*(node(Expr(step) * kind.lanes) for step in steps[:-1]), steps[-1]]


class Buffer(Addressable):
    """A tensor, a tile or a local array. One of vectors has their lanes along its last axis."""

    def __init__(self, buffer: _native.Buffer, lanes: int = 1) -> None:
        self._buffer, self._width = buffer, lanes

    @property
    def name(self) -> str:
        return self._buffer.name

    @property
    def dtype(self) -> _dtypes.dtype:
        kind = _dtypes.dtype(self._buffer.dtype)
        return kind if self._width == 1 else kind.with_lanes(self._width)

    @property
    def shape(self) -> tuple[Any, ...]:
        *outer, last = map(plain, self._buffer.shape)
        return (*outer, last if self._width == 1 else last // self._width)

    @property
    def strides(self) -> tuple[Any, ...]:
        """In elements. Unless it was given some, those of a tile are as if it lay row by row."""
        steps = [_narrowed(step) for step in self._buffer.strides]
        if not steps:
            return tuple(math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))
        return tuple(steps) if self._width == 1 else (*(s // self._width for s in steps[:-1]), 1)

    @property
    def data(self) -> Buffer:
        """What `T.Tensor(shape, dtype, data)` takes to make a view."""
        return self

    def scope(self) -> str:
        return _SCOPES.get(self._buffer.scope, self._buffer.scope)

    def access_ptr(
        self,
        access_mask: str | int,
        ptr_type: str = "handle",
        content_lanes: int = 1,
        offset: Scalar = 0,
        extent: Scalar | None = None,
    ) -> Any:
        """A pointer to the element that is `offset` after the first."""
        return pointer_after(view_of(self, "what is pointed at"), offset, self._width)

    def _address(self) -> _native.Expr:
        if self._buffer.scope != "global":
            self._refuse_arithmetic()
        return _trace.builder().address_of(self._buffer.whole())

    def __repr__(self) -> str:
        return f"the buffer '{self._buffer.name}'"

    def __getitem__(self, key: Any) -> Any:
        items = tuple(key) if isinstance(key, tuple | list) else (key,)
        if vector := next((len(item._lanes()) for item in items if isinstance(item, Vector)), 0):
            points = zip(*(lanes_of(item, vector) for item in items), strict=True)
            return Elements([self[point] for point in points])
        if len(items) == len(self._buffer.shape) and _trace.now():
            items = tuple(self._from_start(item, axis) for axis, item in enumerate(items))
        if self._width > 1 and items:
            return self._vectors(items[:-1], items[-1])
        if not any(isinstance(item, slice) for item in items):
            return Element(self._buffer, nodes(items))
        return Slice(self, _trace.builder().view(self._buffer, list(map(_subscript, items))))

    def _from_start(self, item: Any, axis: int) -> Any:
        is_turned = isinstance(item, Expr) and _trace.builder().counts_backward(item._node)
        return self.shape[axis] + item if is_turned else item

    def _vectors(self, outer: Sequence[Any], last: Any) -> Elements | Slice:
        scalars, width = Buffer(self._buffer), self._width
        if not any(isinstance(item, slice) for item in (*outer, last)):
            return Elements([scalars[(*outer, last * width + lane)] for lane in range(width)])
        run = last if isinstance(last, slice) else slice(last, last + 1)
        start, stop = (None if end is None else end * width for end in (run.start, run.stop))
        return Slice(self, scalars[(*outer, slice(start, stop, run.step))]._view)

    def __setitem__(self, key: Any, value: Scalar | Lanewise) -> None:
        self[key]._store(value)

    def _refuse_arithmetic(self, *_: object) -> Any:
        raise CompileError(f"{self} is not a scalar; work on its elements in a T.Parallel loop")

    def __eq__(self, other: object) -> bool:
        return self._refuse_arithmetic() if isinstance(other, Expr | int | float) else self is other

    __hash__ = object.__hash__
    __lt__ = __le__ = __gt__ = __ge__ = _refuse_arithmetic
    __add__ = __sub__ = __mul__ = __truediv__ = __neg__ = _refuse_arithmetic
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = _refuse_arithmetic
    __iter__ = None  # Or Python would index it for ever.


def _narrowed(e: _native.Expr) -> Any:
    return Expr(e) if e.constant is None else e.constant


def _subscript(item: Any) -> Any:
    if not isinstance(item, slice):
        return node(item)
    if item.step is not None and node(item.step).constant != 1:
        raise CompileError(f"the step of a slice must be 1, not {item.step}")
    return tuple(None if end is None else node(end) for end in (item.start, item.stop))


class Range(NamedTuple):
    min: Any
    extent: Any


class Slice(Lanewise):
    """A box within a buffer. A short run of elements is also a vector."""

    def __init__(self, buffer: Buffer, view: _native.View) -> None:
        self._of = buffer
        self._view = view
        self._made = _trace.now()  # As a vector, it has what the elements held then.

    @property
    def buffer(self) -> Buffer:
        return self._of

    @property
    def dtype(self) -> _dtypes.dtype:
        return self._of.dtype

    @property
    def region(self) -> list[Range]:
        """Where it starts along each axis of the buffer, and how far it goes."""
        ends = zip(self._view.origin, self._view.extents, strict=True)
        *outer, last = (Range(plain(at), 1 if n is None else plain(n)) for at, n in ends)
        width = self._of._width
        return [*outer, last if width == 1 else Range(last.min // width, last.extent // width)]

    @property
    def shape(self) -> tuple[Any, ...]:
        """An axis that is indexed has the length 1."""
        return tuple(each.extent for each in self.region)

    def _lanes(self) -> Sequence[Expr]:
        lanes = self._places
        for lane in lanes:
            lane._made = self._made
        return lanes

    @property
    def _places(self) -> Sequence[Element]:
        *outer, last = (1 if n is None else n.constant for n in self._view.extents)
        if any(n != 1 for n in outer) or last not in range(1, max(LANES) + 1):
            raise CompileError(
                f"{self} is not a short run of elements; use T.copy, T.fill or a T.Parallel loop"
            )
        *row, first = map(Expr, self._view.origin)
        return [Element(self._view.buffer, nodes([*row, first + lane])) for lane in range(last)]

    def _store(self, value: Scalar | Lanewise) -> None:
        Elements(self._places)._store(value)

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

    @property
    def buffer(self) -> Buffer:
        return Buffer(self._buffer)

    @property
    def indices(self) -> list[Any]:
        return list(map(plain, self._indices))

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


class Elements(Vector):
    """Elements that are read and stored together, as a vector."""

    def __init__(self, places: Sequence[Element]) -> None:
        super().__init__(places)
        self._places = places

    def _store(self, value: Scalar | Lanewise) -> None:
        builder = _trace.builder()
        lanes = lanes_of(value, len(self._places))
        # No lane may see what another has stored.
        values = [builder.snapshot("lane", converted(x, self._values[0].dtype)) for x in lanes]
        indices = [[builder.snapshot("index", i) for i in place._indices] for place in self._places]
        for place, at, lane in zip(self._places, indices, values, strict=True):
            builder.store(place._buffer, at, lane)


class VectorVariable(Elements):
    """The same as a `Variable`, for a vector."""

    def _lanes(self) -> Sequence[Expr]:
        return [Element(place._buffer, place._indices) for place in self._places]


Assignable = Variable | VectorVariable
Tile = Buffer | Slice | Element | Elements


def value_now(value: Any) -> Any:
    """What a variable holds at this point. Anything else is itself."""
    if isinstance(value, VectorVariable):
        return Vector(value._lanes())
    return Expr(value._node) if isinstance(value, Variable) else value


def view_of(tile: Tile, role: str) -> _native.View:
    """What a tile operation works on. `role` names the operand in an error."""
    if isinstance(tile, Buffer):
        return tile._buffer.whole()
    if isinstance(tile, Slice):
        return tile._view
    if isinstance(tile, Elements):
        return view_of(tile._places[0], role)
    if isinstance(tile, Element):
        return _trace.builder().view(tile._buffer, tile._indices)
    raise CompileError(f"{role} must be a buffer, a slice or an element, but is {tile!r}")


def scalars_of(tile: Tile, role: str) -> _native.View:
    """The same, for an operation that would take a vector's lanes for neighbours."""
    view = view_of(tile, role)
    if tile.dtype.lanes > 1:
        raise CompileError(
            f"{role} cannot hold vectors; take a T.view of it as {view.buffer.dtype}"
        )
    return view


def further(view: _native.View, distance: Scalar, run: int = 0) -> Element:
    """The element so far after a view's first, row by row; perhaps within an aligned `run`."""
    shape = list(map(plain, view.buffer.shape))
    indices = list(map(Expr, view.origin))
    stays_in_row = run and isinstance(shape[-1], int) and shape[-1] % run == 0
    carry: Any = distance
    for at in reversed(range(len(shape))):
        total = indices[at] + carry
        if at == 0 or stays_in_row or node(carry).constant == 0:
            indices[at] = total
            break
        wrapped = total % shape[at]
        if run and view.scope == "global":  # What starts outside a tensor stays outside.
            is_inside = (indices[at] >= 0) & (indices[at] < shape[at])
            wrapped = Expr(_native.choose(node(is_inside), node(wrapped), node(indices[at])))
        indices[at], carry = wrapped, total // shape[at]
    return Element(view.buffer, nodes(indices))


def axis(dim: int) -> int:
    try:
        return operator.index(dim)
    except TypeError:
        raise CompileError(f"dim must be a constant integer, not {dim!r}") from None


def in_memory(start: _native.View, distance: Scalar) -> Element:
    """The element so far after another in memory, whatever its buffer's strides."""
    buffer = Buffer(start.buffer)
    shape, strides = buffer.shape, buffer.strides
    dense = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    if all(map(_trace.builder().are_equal, nodes(strides), nodes(dense))):
        return further(start, distance)
    span = 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
    first = sum(Expr(index) * step for index, step in zip(start.origin, strides, strict=True))
    name = _trace.target_name() or buffer.name
    flat = _trace.builder().alias(name, start.buffer, buffer.dtype, nodes(span), nodes(1))
    element: Element = Buffer(flat)[first + distance]
    return element


class Pointer(Addressable):
    """Where an element is."""

    def __init__(self, view: _native.View) -> None:
        self._view = _trace.builder().snapshot_view("pointer", view)

    def _address(self) -> _native.Expr:
        return _trace.builder().address_of(self._view)


def pointer_after(start: _native.View, count: Scalar, lanes: int) -> Pointer:
    """To the element that is `count` values of so many lanes after a view's first."""
    if node(count).constant == 0:
        return Pointer(start)
    return Pointer(view_of(in_memory(start, count * lanes), "what is pointed at"))
