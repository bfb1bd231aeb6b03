"""Sweeps along the rows of matrices, at any width, for softmax and the norms to be written in.

Rows are read from memory once if they fit in registers. A longer one is kept in shared memory as
far as it goes, and the rest is read again, most likely from the cache.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tilewright.language as T
from tilewright.math import cdiv, next_power_of_2
from tilewright.ops._machines import Machine

Visitor = Callable[..., Any]
"""Takes a row of the tile, a column, and each matrix's element there as a float32."""

_VECTOR_BYTES = 16
_MOST_THREADS = 1024
_MOST_HELD = 32  # Elements in a thread's registers.


class Tiling(NamedTuple):
    rows: int
    columns: int
    threads: int
    pieces: int = 0
    """If rows do not fit: so many runs of `columns` are read at a time."""
    kept: int = 0
    """How many such reads stay in shared memory."""


def _round_up(n: int) -> int:
    """To one of four sizes in each octave."""
    step = max(next_power_of_2(n) // 8, 1)
    return cdiv(n, step) * step


def tiling_for(machine: Machine, count: int, width: int, itemsize: int, inputs: int = 1) -> Tiling:
    return _tiling(machine, count <= machine.units, width, itemsize, inputs)


@functools.lru_cache(1024)
def _tiling(machine: Machine, few: bool, width: int, itemsize: int, inputs: int) -> Tiling:
    if not machine.is_gpu:
        if width > 16384:
            return Tiling(1, 1024, 1, pieces=4)
        columns = _round_up(max(width, 16))
        return Tiling(max(512 // columns, 1), columns, 1)

    run = _VECTOR_BYTES // itemsize
    if width * inputs > _MOST_THREADS * _MOST_HELD:
        columns, pieces = _MOST_THREADS * run, 4 // inputs
        fit = (machine.shared_bytes - 1024) // (inputs * pieces * columns * itemsize)
        return Tiling(1, columns, _MOST_THREADS, pieces, min(fit, width // (pieces * columns)))
    # A few rows are done soonest by many threads; many rows, by threads with many loads in flight.
    vectors, each = cdiv(width, run), 1 if few else 4 // inputs
    lanes = min(next_power_of_2(cdiv(vectors, each)), _MOST_THREADS)
    if lanes < 32:
        lanes = min(next_power_of_2(vectors), 32)
    turns = cdiv(vectors, lanes)
    threads = max(lanes, 128)
    return Tiling(threads // lanes * max(each // turns, 1), lanes * turns * run, threads)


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


class Streamed:
    """One row that passes through registers in each sweep. It is used like `Held`."""

    def __init__(self, tiling: Tiling, first: Any, matrices: tuple[Any, ...]) -> None:
        self.first, self._width = first, matrices[0].shape[1]
        self._matrices, self._kept = matrices, tiling.kept
        self._shape = tiling.pieces, tiling.columns
        self._stores = [
            T.alloc_shared((tiling.kept, *self._shape), m.dtype) if tiling.kept else None
            for m in matrices
        ]
        self._was_read = False

    def _column(self, step: Any, piece: Any, lane: Any) -> Any:
        return (step * self._shape[0] + piece) * self._shape[1] + lane

    @T.macro
    def _fetch(self, source: Any, store: Any, step: Any) -> Any:
        tile = T.alloc_fragment(self._shape, source.dtype)
        if self._kept and self._was_read and step < self._kept:
            T.copy(store[step, :, :], tile)
        else:
            for piece, lane in T.Parallel(*self._shape):
                tile[piece, lane] = source[self.first, self._column(step, piece, lane)]
        if self._kept and not self._was_read and step < self._kept:
            T.copy(tile, store[step, :, :])
        return tile

    @T.macro
    def _sweep(self, visit: Visitor) -> None:
        steps = T.ceildiv(self._width, self._shape[0] * self._shape[1])
        for turn in T.serial(steps):
            # Later sweeps start at the end, which the cache saw last.
            step = steps - 1 - turn if self._was_read else turn
            tiles = [
                self._fetch(*pair, step) for pair in zip(self._matrices, self._stores, strict=True)
            ]
            for piece, lane in T.Parallel(*self._shape):
                values = (T.float32(tile[piece, lane]) for tile in tiles)
                visit(lane, self._column(step, piece, lane), *values)

    def reduce(self, op: str, term: Visitor) -> Any:
        # Threads keep totals of their own, and so need not meet before the end.
        lanes, total = _total(self._shape[1:], op), _total((1,), op)

        @T.macro
        def add(lane: Any, j: Any, *values: Any) -> None:
            if j < self._width:
                _combine(op, lanes, lane, term(0, j, *values))

        self._sweep(add)
        self._was_read = True
        (T.reduce_sum if op == "sum" else T.reduce_max)(lanes, total)
        return total

    def write(self, Y: Any, value: Visitor) -> None:
        def store(lane: Any, j: Any, *values: Any) -> None:
            Y[self.first, j] = value(0, j, *values)

        self._sweep(store)


def load(tiling: Tiling, block: Any, *matrices: Any) -> Held | Streamed:
    """A block's rows of some matrices of one shape."""
    return (Streamed if tiling.pieces else Held)(tiling, block * tiling.rows, matrices)
