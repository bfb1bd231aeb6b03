"""Sweeps along the rows of matrices, at any width, for softmax and the norms to be written in.

Rows are read from memory once. Short ones stay in registers. A long one is split among blocks,
which keep their parts in shared memory and exchange their totals; whatever still does not fit is
read again in each sweep.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import tilewright.language as T
from tilewright.ops._machines import Machine
from tilewright.ops._operands import Tensor, result
from tilewright.ops._row_costs import Tiling, parts_for

Visitor = Callable[..., Any]
"""Takes a row of the tile, a column, and each matrix's element there as a float32."""

_MOST_REDUCTIONS = 4
_BLANK = -1  # The bits of a NaN, but not of the one that is posted.


def board() -> Any:
    """Annotates where blocks post their totals: by row, part and reduction. Row 0 counts blocks."""
    return T.Tensor((*T.dynamic("board_rows, parts"), _MOST_REDUCTIONS), T.int32)


def board_for(machine: Machine, tiling: Tiling, matrix: Tensor) -> Tensor | None:
    if not tiling.is_split:
        return None
    count, width = matrix.shape
    return result(matrix, (count + 1, parts_for(machine, tiling, width), _MOST_REDUCTIONS), "int32")


@T.macro
def by_row(totals: Any, function: Callable[[Any], Any]) -> Any:
    """A function of each row's total, worked out once."""
    results = T.alloc_fragment(totals.shape, T.float32)
    for i in T.Parallel(*totals.shape):
        results[i] = function(totals[i])
    return results


def _total(shape: tuple[int, ...], op: str) -> Any:
    total = T.alloc_reducer(shape, T.float32, op)
    T.fill(total, 0 if op == "sum" else -T.infinity(T.float32))
    return total


@T.macro
def _combine(op: str, total: Any, at: Any, value: Any) -> None:
    if op == "sum":
        total[at] += value
    else:
        total[at] = T.max(total[at], value)


class Held:
    """Several rows in registers."""

    def __init__(self, tiling: Tiling, first: Any, matrices: tuple[Any, ...]) -> None:
        self.first, self._width = first, matrices[0].shape[1]
        self._shape = tiling.rows, tiling.columns
        self._tiles = [T.alloc_fragment(self._shape, T.float32) for _ in matrices]
        for source, tile in zip(matrices, self._tiles, strict=True):
            T.copy(source[first, 0], tile)

    @T.macro
    def reduce(self, op: str, term: Visitor) -> Any:
        """Each row's "sum" or "max" of the terms."""
        total = _total(self._shape[:1], op)
        for i, j in T.Parallel(*self._shape):
            if j < self._width:
                _combine(op, total, i, term(i, j, *(tile[i, j] for tile in self._tiles)))
        return total

    @T.macro
    def write(self, Y: Any, value: Visitor) -> None:
        for i, j in T.Parallel(*self._shape):
            Y[self.first + i, j] = value(i, j, *(tile[i, j] for tile in self._tiles))

    @T.macro
    def once(self, action: Callable[[Any], None]) -> None:
        """Does something for each row of the tile."""
        for i in T.Parallel(self._shape[0]):
            action(i)


class Streamed:
    """A row, or a part of one, that passes through registers in each sweep. Used like `Held`."""

    def __init__(
        self, tiling: Tiling, row: Any, matrices: tuple[Any, ...], Board: Any = None, part: Any = 0
    ) -> None:
        self.first, self._width = row, matrices[0].shape[1]
        self._matrices, self._kept = matrices, tiling.kept
        self._threads = tiling.threads
        self._board, self._part = Board, part
        self._parts = 1 if Board is None else Board.shape[1]
        self._shape = tiling.pieces, tiling.columns
        self._stores = [
            T.alloc_shared((tiling.kept, *self._shape), m.dtype) if tiling.kept else None
            for m in matrices
        ]
        self._reductions = 0

    def _column(self, step: Any, piece: Any, lane: Any) -> Any:
        return ((step * self._parts + self._part) * self._shape[0] + piece) * self._shape[1] + lane

    @T.macro
    def _fetch(self, source: Any, store: Any, step: Any) -> Any:
        tile = T.alloc_fragment(self._shape, source.dtype)
        if self._kept and self._reductions and step < self._kept:
            T.copy(store[step, :, :], tile)
        else:
            for piece, lane in T.Parallel(*self._shape):
                tile[piece, lane] = source[self.first, self._column(step, piece, lane)]
        if self._kept and not self._reductions and step < self._kept:
            T.copy(tile, store[step, :, :])
        return tile

    @T.macro
    def _sweep(self, visit: Visitor) -> None:
        reads = T.ceildiv(self._width, self._shape[0] * self._shape[1])
        steps = T.ceildiv(T.max(reads - self._part, 0), T.max(self._parts, 1))
        for step in T.serial(steps):
            tiles = [
                self._fetch(*pair, step) for pair in zip(self._matrices, self._stores, strict=True)
            ]
            for piece, lane in T.Parallel(*self._shape):
                values = (T.float32(tile[piece, lane]) for tile in tiles)
                visit(lane, self._column(step, piece, lane), *values)

    @T.macro
    def _exchange(self, op: str, own: Any) -> Any:
        """The total of all parts. Each block combines them in the same order."""
        Board, row, slot = self._board, self.first + 1, self._reductions
        total = _total((1,), op)
        for part in T.Parallel(self._threads):
            if part == self._part:
                bits = T.reinterpret(T.if_then_else(T.isnan(own[0]), math.nan, own[0]), T.int32)
                T.atomic_store(Board[row, part, slot], bits, "relaxed")
        for part in T.Parallel(self._threads):
            if part < self._parts:
                posted: Any = T.alloc_var(T.int32, _BLANK)
                while posted == _BLANK:
                    posted = T.atomic_load(Board[row, part, slot], "relaxed")
                _combine(op, total, 0, T.reinterpret(posted, T.float32))
        return total

    def reduce(self, op: str, term: Visitor) -> Any:
        assert self._reductions < _MOST_REDUCTIONS
        # Threads keep totals of their own, and so need not meet before the end.
        lanes, total = _total(self._shape[1:], op), _total((1,), op)

        @T.macro
        def add(lane: Any, j: Any, *values: Any) -> None:
            if j < self._width:
                _combine(op, lanes, lane, term(0, j, *values))

        self._sweep(add)
        (T.reduce_sum if op == "sum" else T.reduce_max)(lanes, total)
        total = total if self._board is None else self._exchange(op, total)
        self._reductions += 1
        return total

    def write(self, Y: Any, value: Visitor) -> None:
        def store(lane: Any, j: Any, *values: Any) -> None:
            Y[self.first, j] = value(0, j, *values)

        self._sweep(store)

    @T.macro
    def once(self, action: Callable[[Any], None]) -> None:
        if self._part == 0:
            action(0)


Rows = Held | Streamed


@T.macro
def _wipe(Board: Any, tile: int = 256) -> None:
    with T.Kernel(T.ceildiv(Board.shape[0], tile), Board.shape[1], threads=tile) as (bx, part):
        T.fill(Board[bx * tile : (bx + 1) * tile, part, :], _BLANK)


@T.macro
def _take_turn(Board: Any) -> tuple[Any, Any]:
    """A row and a part. They go to blocks as those start, so none waits for one that cannot."""
    turn: Any = T.alloc_shared((1,), T.int32)
    for i in T.Parallel(1):
        turn[i] = T.atomic_add(Board[0, 0, 0], 1, return_prev=True)
    number, parts = T.max(turn[0] - _BLANK, 0), T.max(Board.shape[1], 1)
    return number // parts, number % parts


@contextlib.contextmanager
def kernel(tiling: Tiling, Board: Any, *matrices: Any) -> Iterator[Rows]:
    """Runs its body for each block's rows of some matrices of one shape."""
    count, parts = matrices[0].shape[0], Board.shape[1]
    if tiling.is_split:
        _wipe(Board)
        with T.Kernel(count * parts, threads=tiling.threads):
            row, part = _take_turn(Board)
            yield Streamed(tiling, row, matrices, Board, part)
    else:
        with T.Kernel(T.ceildiv(count, tiling.rows), threads=tiling.threads) as block:
            yield (Streamed if tiling.pieces else Held)(tiling, block * tiling.rows, matrices)
