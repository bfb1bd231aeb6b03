"""Sweeps along the rows of matrices, at any width, for softmax and the norms to be written in.

Rows are read from memory once. Short ones stay in registers, and longer ones in shared memory. The
longest are split among blocks that exchange their totals, since memory would idle while a block
with a multiprocessor to itself computes. Whatever still does not fit is read again in each sweep.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tilewright.language as T
from tilewright.ops._machines import Machine
from tilewright.ops._operands import Tensor, result
from tilewright.ops._programs import strided
from tilewright.ops._row_costs import MOST_PARTS, Tiling, parts_for

Visitor = Callable[..., Any]
"""Takes a row of the tile, a column, and each matrix's element there as a float32."""

_MOST_POSTS = 4
_BLANK = -1  # The bits of a NaN, but not of the one that is posted.


def board() -> Any:
    """Annotates where blocks post their totals: by row, part and turn. Row 0 counts blocks."""
    return strided((*T.dynamic("board_rows, parts"), _MOST_POSTS), T.int32)


def board_for(machine: Machine, tiling: Tiling, matrix: Tensor) -> Tensor | None:
    if not tiling.is_split:
        return None
    count, width = matrix.shape
    return result(matrix, (count + 1, parts_for(machine, tiling, width), _MOST_POSTS), "int32")


@T.macro
def by_row(totals: Any, function: Callable[[Any], Any]) -> Any:
    """A function of each row's total, worked out once."""
    results = T.alloc_fragment(totals.shape, T.float32)
    for i in T.Parallel(*totals.shape):
        results[i] = function(totals[i])
    return results


def _total(shape: tuple[int, ...], op: str) -> Any:
    total = T.alloc_reducer(shape, T.float32, op)
    # Unlike infinity, the lowest number can be taken from itself.
    T.fill(total, 0 if op == "sum" else T.min_value(T.float32))
    return total


@T.macro
def _combine(op: str, total: Any, at: Any, value: Any) -> None:
    if op == "sum":
        total[at] += value
    else:
        total[at] = T.max(total[at], value)


class Spread(NamedTuple):
    """A sum over a row's distances from its centre."""

    centre: str
    """ "max", or "mean"."""
    term: Callable[[Any], Any]
    moved: Callable[[Any, Any, Any], Any]
    """From a part's sum, its length, and its centre's distance from another: the sum about that."""


def _spread(reduce: Callable[[str, Visitor], Any], spread: Spread, length: Any) -> tuple[Any, Any]:
    centre = reduce("max" if spread.centre == "max" else "sum", lambda i, j, x, *_: x)
    if spread.centre == "mean":
        centre = by_row(centre, lambda total: total / T.max(length, 1))
    return centre, reduce("sum", lambda i, j, x, *_: spread.term(x - centre[i]))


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

    def spread(self, spread: Spread) -> tuple[Any, Any]:
        """Each row's centre in the first matrix, and the sum about it."""
        return _spread(self.reduce, spread, self._width)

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
    """Some columns of one row, which pass through registers in each sweep. Used like `Held`."""

    def __init__(
        self, tiling: Tiling, row: Any, matrices: tuple[Any, ...], start: Any, length: Any
    ):
        self.first, self._matrices, self._start, self._length = row, matrices, start, length
        self._shape, self._step = (tiling.pieces, tiling.columns), tiling.pieces * tiling.columns
        self._kept = tiling.kept
        self._stores = [T.alloc_shared((tiling.kept, self._step), m.dtype) for m in matrices]
        self._fill()

    def _fetch(self, copy: Callable[..., None], step: Any, slot: Any) -> None:
        for source, store in zip(self._matrices, self._stores, strict=True):
            copy(source[self.first, self._start + step * self._step], store[slot, :])

    def _is_passing(self, step: Any) -> Any:
        """If the steps do not all fit, the later ones take turns in the last slot."""
        return T.And(self._length > self._kept * self._step, step >= self._kept - 1)

    @T.macro
    def _fill(self) -> None:
        for step in T.serial(T.min(T.ceildiv(self._length, self._step), self._kept)):
            if not self._is_passing(step):
                self._fetch(T.async_copy, step, step)
        T.ptx_wait_group(0)
        T.sync_threads()

    @T.macro
    def _visit(self, term: Visitor, use: Visitor, step: Any, slot: Any, is_whole: bool) -> None:
        """All terms come before any use, so that what they load is in flight together."""
        terms = T.alloc_fragment(self._shape, T.float32)
        first, lanes = self._start + step * self._step, self._shape[1]
        for piece, lane in T.Parallel(*self._shape):
            values = [T.float32(store[slot, piece * lanes + lane]) for store in self._stores]
            terms[piece, lane] = term(0, first + piece * lanes + lane, *values)
        for piece, lane in T.Parallel(*self._shape):
            j = first + piece * lanes + lane
            use(is_whole or j < self._start + self._length, lane, j, terms[piece, lane])

    @T.macro
    def _sweep(self, term: Visitor, use: Visitor) -> None:
        for step in T.serial(T.ceildiv(self._length, self._step)):
            slot = T.min(step, self._kept - 1)
            if self._is_passing(step):
                self._fetch(T.copy, step, slot)
            if step < self._length // self._step:
                self._visit(term, use, step, slot, is_whole=True)
            else:
                self._visit(term, use, step, slot, is_whole=False)

    def reduce(self, op: str, term: Visitor) -> Any:
        # Threads keep totals of their own, and so need not meet before the end.
        lanes, total = _total(self._shape[1:], op), _total((1,), op)

        @T.macro
        def add(counts: Any, lane: Any, j: Any, value: Any) -> None:
            if counts:
                _combine(op, lanes, lane, value)

        self._sweep(term, add)
        (T.reduce_sum if op == "sum" else T.reduce_max)(lanes, total, clear=False)
        return total

    def spread(self, spread: Spread) -> tuple[Any, Any]:
        return _spread(self.reduce, spread, self._length)

    def write(self, Y: Any, value: Visitor) -> None:
        def store(counts: Any, lane: Any, j: Any, element: Any) -> None:
            Y[self.first, j] = element

        self._sweep(value, store)

    def once(self, action: Callable[[Any], None]) -> None:
        action(0)


class Split:
    """One block's part of a row. Its totals are those of the whole row. Used like `Held`."""

    def __init__(self, tiling: Tiling, Board: Any, matrices: tuple[Any, ...]) -> None:
        self._board, self._width, self._threads = Board, matrices[0].shape[1], tiling.threads
        self._step, self._posts = tiling.pieces * tiling.columns, 0
        self.first, self._part, self._steps = self._take_turn()
        self._own = Streamed(tiling, self.first, matrices, *self._bounds(self._part))
        self.write = self._own.write

    @T.macro
    def _take_turn(self) -> tuple[Any, Any, Any]:
        """Parts go to blocks as those start, so none waits for one that cannot."""
        turn: Any = T.alloc_shared((1,), T.int32)
        for i in T.Parallel(1):
            turn[i] = T.atomic_add(self._board[0, 0, 0], 1, return_prev=True)
        number, parts = T.max(turn[0] - _BLANK, 0), T.max(self._board.shape[1], 1)
        return number // parts, number % parts, T.ceildiv(T.ceildiv(self._width, self._step), parts)

    @T.macro
    def _bounds(self, part: Any) -> tuple[Any, Any]:
        """A part's first column, and its length."""
        start = part * self._steps * self._step
        return start, T.clamp(self._width - start, 0, self._steps * self._step)

    @T.macro
    def _post(self, slot: int, own: Any) -> None:
        for part in T.Parallel(self._threads):
            if part == self._part:
                bits = T.reinterpret(T.if_then_else(T.isnan(own[0]), math.nan, own[0]), T.int32)
                T.atomic_store(self._board[self.first + 1, part, slot], bits, "relaxed")

    @T.macro
    def _await(self, first: int, count: int) -> Any:
        posts = T.alloc_shared((MOST_PARTS, count), T.float32)
        for part, slot in T.Parallel(MOST_PARTS, count):
            if part < self._board.shape[1]:
                bits: Any = T.alloc_var(T.int32, _BLANK)
                while bits == _BLANK:
                    bits = T.atomic_load(self._board[self.first + 1, part, first + slot], "relaxed")
                posts[part, slot] = T.reinterpret(bits, T.float32)
        return posts

    def _exchange(self, *totals: Any) -> Any:
        """Every part's totals, in a row for each."""
        first, self._posts = self._posts, self._posts + len(totals)
        assert self._posts <= _MOST_POSTS
        for slot, own in enumerate(totals, first):
            self._post(slot, own)
        return self._await(first, len(totals))

    @T.macro
    def _over_parts(self, op: str, term: Callable[[Any], Any]) -> Any:
        total = _total((1,), op)
        for part in T.Parallel(self._threads):
            if part < T.min(self._board.shape[1], MOST_PARTS):
                _combine(op, total, 0, term(part))
        return total

    def reduce(self, op: str, term: Visitor) -> Any:
        posts = self._exchange(self._own.reduce(op, term))
        return self._over_parts(op, lambda part: posts[part, 0])

    def spread(self, spread: Spread) -> tuple[Any, Any]:
        """Each part sums about a centre of its own, so that one exchange is enough."""
        posts = self._exchange(*self._own.spread(spread))

        def length(part: Any) -> Any:
            return T.float32(self._bounds(part)[1])

        if spread.centre == "max":
            centre = self._over_parts("max", lambda part: posts[part, 0])
        else:
            centre = self._over_parts(
                "sum", lambda part: posts[part, 0] * length(part) / self._width
            )
        return centre, self._over_parts(
            "sum",
            lambda part: spread.moved(posts[part, 1], length(part), posts[part, 0] - centre[0]),
        )

    @T.macro
    def once(self, action: Callable[[Any], None]) -> None:
        if self._part == 0:
            action(0)


Rows = Held | Streamed | Split


@T.macro
def _wipe(Board: Any, tile: int = 256) -> None:
    with T.Kernel(T.ceildiv(Board.shape[0], tile), Board.shape[1], threads=tile) as (bx, part):
        T.fill(Board[bx * tile : (bx + 1) * tile, part, :], _BLANK)


@contextlib.contextmanager
def kernel(tiling: Tiling, Board: Any, *matrices: Any) -> Iterator[Rows]:
    """Runs its body for each block's rows of some matrices of one shape."""
    count, width = matrices[0].shape
    if tiling.is_split:
        _wipe(Board)
        with T.Kernel(count * Board.shape[1], threads=tiling.threads):
            yield Split(tiling, Board, matrices)
    elif tiling.pieces:
        with T.Kernel(count, threads=tiling.threads) as row:
            yield Streamed(tiling, row, matrices, 0, width)
    else:
        with T.Kernel(T.ceildiv(count, tiling.rows), threads=tiling.threads) as block:
            yield Held(tiling, block * tiling.rows, matrices)
