"""Wishes for where elements are kept."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tilewright import _native
from tilewright._errors import CompileError
from tilewright.language import _trace
from tilewright.language._buffers import Buffer
from tilewright.language._values import Expr, node, nodes

Mapper = Callable[..., Any]


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, Sequence) else [values]


def _number(indices: Iterable[Any], shape: Iterable[Any]) -> Any:
    """That of an element, row by row."""
    number = 0
    for index, size in zip(indices, shape, strict=True):
        number = number * size + index
    return number


def _points(shape: Sequence[int]) -> Iterable[tuple[int, ...]]:
    return itertools.product(*map(range, shape))


class Layout:
    """A wish for how a tile lies in memory. It is kept if the kernel sees the tile's addresses."""

    def __init__(self, shape: Any, forward_fn: Mapper) -> None:
        self.shape, self.forward_fn = _listed(shape), forward_fn

    def map_forward_index(self, indices: Sequence[Any]) -> list[Any]:
        return _listed(self.forward_fn(*indices))

    def __call__(self, *indices: Any) -> list[Any]:
        return self.map_forward_index(indices)

    def map_linearized_forward_index(self, indices: Sequence[Any]) -> Any:
        return _number(self(*indices), self.get_output_shape())

    def get_input_shape(self) -> list[Any]:
        return list(self.shape)

    def get_output_shape(self) -> list[int]:
        places = (self(*point) for point in _points(self.shape))
        return [max(map(int, axis)) + 1 for axis in zip(*places, strict=True)]

    def is_equal(self, other: Layout) -> bool:
        return type(self) is type(other) and self._table() == other._table()

    def _table(self) -> dict[tuple[int, ...], list[int]]:
        return {point: list(map(int, self(*point))) for point in _points(self.shape)}

    def repeat(self, dim: int, factor: int) -> Layout:
        """So many of it along an axis. A new first index says which."""
        size, shape = self.shape[dim], list(self.shape)
        shape[dim] *= factor

        def place(*indices: Any) -> list[Any]:
            within = list(indices)
            within[dim] %= size
            return [indices[dim] // size, *self(*within)]

        return self if factor == 1 else Layout(shape, place)

    def expand(self, leading_shape: Any) -> Layout:
        """One of it for each point of further, outer axes."""
        rank = len(outer := _listed(leading_shape))
        return Layout([*outer, *self.shape], lambda *at: [*at[:rank], *self(*at[rank:])])

    def _impose(self, on: Any) -> None:
        indices = [_native.variable(f"i{axis}", "int32") for axis in range(len(self.shape))]
        try:
            place = nodes(self(*map(Expr, indices)))
        except (CompileError, TypeError):
            place = []  # A kernel that could tell is refused for this.
        _trace.builder().place_tile(on, 0, indices, place)


class Swizzled(Layout):
    """Panels with lines of 32, 64 or 128 bytes, as TMA and wgmma have them."""

    def __init__(self, shape: Any, line_bytes: int, element_bytes: int) -> None:
        width, piece = line_bytes // element_bytes, 16 // element_bytes

        def place(*indices: Any) -> list[Any]:
            *outer, row, column = indices
            moved = (column % width // piece) ^ (row % 8 * line_bytes // 128)
            within = row % 8 * width + moved * piece + column % piece
            return [*outer, column // width, row // 8, within]

        super().__init__(shape, place)
        self._line_bytes = line_bytes

    def _impose(self, on: Any) -> None:
        _trace.builder().place_tile(on, self._line_bytes, [], [])


class Fragment(Layout):
    """Which threads hold a fragment's elements, or run a loop's iterations.

    `forward_fn` gives (thread, slot) for the indices, or `forward_thread_fn` the thread. If there
    are several replicas, their number comes last. The slots are the compiler's to choose.
    """

    def __init__(
        self,
        shape: Any,
        forward_fn: Mapper | None = None,
        forward_thread_fn: Mapper | None = None,
        replicate: int = 1,
        forward_index_fn: Mapper | None = None,
    ) -> None:
        self.shape, self._replicas = _listed(shape), replicate
        self._place_fn, self._thread_fn = forward_fn, forward_thread_fn
        self._slot_fn = forward_index_fn

    def _apply(self, function: Any, indices: Sequence[Any], replica: Any) -> Any:
        return function(*indices, replica) if self._replicas > 1 else function(*indices)

    def _thread(self, indices: Sequence[Any], replica: Any = 0) -> Any:
        if self._place_fn is not None:
            return self._apply(self._place_fn, indices, replica)[0]
        return self._apply(self._thread_fn, indices, replica)

    def map_forward_thread(self, indices: Sequence[Any]) -> list[Any]:
        return [self._thread(indices)]

    def map_forward_index(self, indices: Sequence[Any]) -> list[Any]:
        if self._place_fn is not None:
            return _listed(self._apply(self._place_fn, indices, 0)[1])
        if self._slot_fn is None:
            raise CompileError("this T.Fragment leaves its slots to the compiler")
        return _listed(self._slot_fn(*indices))

    def _table(self) -> dict[tuple[int, ...], list[int]]:
        replicas = range(self._replicas)
        return {at: [int(self._thread(at, r)) for r in replicas] for at in _points(self.shape)}

    def get_thread_size(self) -> int:
        return max(map(max, self._table().values())) + 1

    def repeat(  # type: ignore[override]
        self, repeats: Sequence[int], repeat_on_thread: bool = False, lower_dim_first: bool = True
    ) -> Fragment:
        """So many of it along each axis, on further threads or in further slots."""
        rank, order = len(self.shape), 1 if lower_dim_first else -1
        threads = self.get_thread_size() if repeat_on_thread else 0

        def split(indices: Sequence[Any]) -> tuple[Any, list[Any]]:
            pairs = list(zip(indices, self.shape, strict=True))
            which = [index // size for index, size in pairs]
            return _number(which[::order], repeats[::order]), [i % size for i, size in pairs]

        def thread(*arguments: Any) -> Any:
            copy, within = split(arguments[:rank])
            return copy * threads + self._thread(within, *arguments[rank:])

        def slot(*indices: Any) -> Any:
            copy, within = split(indices)
            slots = 0 if repeat_on_thread else math.prod(self.get_output_shape())
            return copy * slots + self.map_linearized_forward_index(within)

        shape = [size * count for size, count in zip(self.shape, repeats, strict=True)]
        return Fragment(shape, None, thread, self._replicas, slot)

    def replicate(self, replicate: int) -> Fragment:
        """So many times the threads, each group holding what these do."""
        threads, old = self.get_thread_size(), self._replicas

        def thread(*arguments: Any) -> Any:
            *indices, replica = arguments
            return replica // old * threads + self._thread(indices, replica % old)

        return self if replicate == 1 else Fragment(self.shape, None, thread, old * replicate, self)

    def _impose(self, on: _native.Buffer | _native.Expr | None) -> None:
        """On a fragment, on the loop of an index, or on the copy that has just been written."""
        indices = [_native.variable(f"i{axis}", "int32") for axis in range(len(self.shape) + 1)]
        *point, replica = map(Expr, indices)
        try:
            sizes = list(map(operator.index, self.shape))
            thread = node(self._thread(point, replica))
        except (CompileError, TypeError):
            # It matters only to a kernel that can tell, and that one is refused for this.
            sizes, thread = [1] * len(self.shape), node(-1)
        _trace.builder().place(on, sizes, self._replicas, indices, thread)


def annotate_layout(layout_map: Mapping[Buffer, Layout | Mapper]) -> None:
    """Asks for layouts. They are kept if the kernel could tell."""
    for buffer, layout in layout_map.items():
        if not isinstance(buffer, Buffer) or not callable(layout):
            raise CompileError(
                f"T.annotate_layout takes buffers and layouts, not {buffer}: {layout!r}"
            )
        (layout if isinstance(layout, Layout) else Layout(buffer.shape, layout))._impose(
            buffer._buffer
        )
