"""Sweeps along the rows of matrices, at any width, for softmax and the norms to be written in.

Rows are read from memory once. Short ones stay in registers, and longer ones in shared memory. The
longest are split among blocks that exchange their totals, since memory would idle while a block
with an SM to itself computes. Whatever still does not fit is read again in each sweep.
"""

import contextlib
import copy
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
_PATIENCE = 256  # Polls, after which a part that nobody has begun is not waited for.


def board() -> Any:
    """Annotates where blocks post their totals: by row, part and exchange.

    After a row's last part comes the count of those that are taken.
    """
    return strided((*T.dynamic("board_rows, parts"), _MOST_POSTS), T.int32)


def board_for(machine: Machine, tiling: Tiling, matrix: Tensor) -> Tensor | None:
    if not tiling.is_split:
        return None
    count, width = matrix.shape
    return result(matrix, (count, parts_for(machine, tiling, width) + 1, _MOST_POSTS), "int32")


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


@T.macro
def _mean(rows: Any, sample: Callable[[Any], Any], count: int, length: Any) -> Any:
    """It is summed about a sample of the row, so that a constant row has exactly its own value."""
    mean = T.alloc_fragment((count,), T.float32)
    for i in T.Parallel(count):
        mean[i] = sample(i)
    total = rows.reduce("sum", lambda i, j, x, *_: x - mean[i])
    for i in T.Parallel(count):
        mean[i] += total[i] / T.max(length, 1)
    return mean


def _spread(rows: Any, spread: Spread) -> tuple[Any, Any]:
    centre = rows.reduce("max", lambda i, j, x, *_: x) if spread.centre == "max" else rows.mean()
    return centre, rows.reduce("sum", lambda i, j, x, *_: spread.term(x - centre[i]))


class Held:
    """Several rows in registers."""

    def __init__(self, tiling: Tiling, first: Any, matrices: tuple[Any, ...]) -> None:
        self.first, self._matrix, self._width = first, matrices[0], matrices[0].shape[1]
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

    def mean(self) -> Any:
        return _mean(self, lambda i: self._matrix[self.first + i, 0], self._shape[0], self._width)

    def spread(self, spread: Spread) -> tuple[Any, Any]:
        """Each row's centre in the first matrix, and the sum about it."""
        return _spread(self, spread)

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

    def moved(self, start: Any, length: Any) -> "Streamed":
        """Other columns, which take the place of these in shared memory."""
        other = copy.copy(self)
        other._start, other._length = start, length
        T.sync_threads()
        other._fill()
        return other

    def _fetch(self, move: Callable[..., None], step: Any, slot: Any) -> None:
        for source, store in zip(self._matrices, self._stores, strict=True):
            move(source[self.first, self._start + step * self._step], store[slot, :])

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

    def mean(self) -> Any:
        if self._kept > 1:  # A load from the matrix would hold the block up.
            sample = T.if_then_else(self._length > 0, self._stores[0][0, 0], 0)
        else:
            sample = self._matrices[0][self.first, self._start]
        return _mean(self, lambda _: sample, 1, self._length)

    def spread(self, spread: Spread) -> tuple[Any, Any]:
        return _spread(self, spread)

    def write(self, Y: Any, value: Visitor) -> None:
        def store(counts: Any, lane: Any, j: Any, element: Any) -> None:
            Y[self.first, j] = element

        self._sweep(value, store)

    def once(self, action: Callable[[Any], None]) -> None:
        action(0)


class Split:
    """One block's part of a row. Its totals are those of the whole row. Used like `Held`.

    A row's parts go to its blocks as those start, and a block waits only for parts that are taken.
    If some stay free for long, as when the GPU has no room for more blocks, it takes them too.
    """

    def __init__(self, tiling: Tiling, Board: Any, block: Any, matrices: tuple[Any, ...]) -> None:
        self._board, self._threads = Board, tiling.threads
        self._width, self._parts = matrices[0].shape[1], T.max(Board.shape[1] - 1, 1)
        self._step, self._posts = tiling.pieces * tiling.columns, 0
        self._taken: Any = T.alloc_shared((2,), T.int32)  # Its own part, and its first other.
        self.first, self._part, self._steps = self._begin(block)
        self._own = Streamed(tiling, self.first, matrices, *self._bounds(self._part))

    def _take(self, row: Any, count: Any) -> Any:
        before: Any = T.atomic_add(self._board[row, self._parts, 0], count, return_prev=True)
        return T.clamp(before - _BLANK, 0, self._parts)

    @T.macro
    def _begin(self, block: Any) -> tuple[Any, Any, Any]:
        row = block // self._parts
        for _ in T.Parallel(1):
            self._taken[0], self._taken[1] = self._take(row, 1), self._parts
        part = T.clamp(self._taken[0], 0, self._parts)
        return row, part, T.ceildiv(T.ceildiv(self._width, self._step), self._parts)

    @T.macro
    def _bounds(self, part: Any) -> tuple[Any, Any]:
        """A part's first column, and its length."""
        start = part * self._steps * self._step
        return start, T.clamp(self._width - start, 0, self._steps * self._step)

    @T.macro
    def _for_others(self, action: Callable[[Any, Streamed], None]) -> None:
        """Does something for each part that the block has taken besides its own."""
        for part in T.serial(T.max(self._taken[1], 0), self._parts):
            action(part, self._own.moved(*self._bounds(part)))

    @T.macro
    def _come_back(self) -> None:
        if self._taken[1] < self._parts:
            self._own.moved(*self._bounds(self._part))

    @T.macro
    def _post(self, part: Any, slot: int, own: Any) -> None:
        for thread in T.Parallel(self._threads):
            if thread == part and part < self._parts:
                bits = T.reinterpret(T.if_then_else(T.isnan(own[0]), math.nan, own[0]), T.int32)
                T.atomic_store(self._board[self.first, thread, slot], bits, "relaxed")

    @T.macro
    def _poll(self, posts: Any, first: int) -> None:
        """Fetches the posts that come in time. If one does not, takes the parts that are free."""
        for part, slot in T.Parallel(*posts.shape):
            if part < self._parts:
                bits: Any = T.alloc_var(T.int32, _BLANK)
                polls: Any = T.alloc_var(T.int32, 0)
                while bits == _BLANK and polls < _PATIENCE:
                    bits = T.atomic_load(self._board[self.first, part, first + slot], "relaxed")
                    polls += 1
                posts[part, slot] = T.reinterpret(bits, T.float32)
                if bits == _BLANK:
                    T.atomic_min(self._taken[1], self._take(self.first, self._parts))

    @T.macro
    def _await(self, posts: Any, first: int, is_polled: bool) -> None:
        for part, slot in T.Parallel(*posts.shape):
            if part < self._parts:
                known = T.reinterpret(posts[part, slot], T.int32) if is_polled else _BLANK
                bits: Any = T.alloc_var(T.int32, known)
                while bits == _BLANK:
                    bits = T.atomic_load(self._board[self.first, part, first + slot], "relaxed")
                posts[part, slot] = T.reinterpret(bits, T.float32)

    def _exchange(self, measure: Callable[[Streamed], tuple[Any, ...]], count: int) -> Any:
        """Every part's `count` totals, in a row for each."""
        first, self._posts = self._posts, self._posts + count
        assert self._posts <= _MOST_POSTS
        posts = T.alloc_shared((MOST_PARTS, count), T.float32)

        def post(part: Any, columns: Streamed) -> None:
            for slot, total in enumerate(measure(columns), first):
                self._post(part, slot, total)

        post(self._part, self._own)
        if first == 0:
            self._poll(posts, first)
        self._for_others(post)
        self._come_back()
        self._await(posts, first, is_polled=first == 0)
        return posts

    @T.macro
    def _over_parts(self, op: str, term: Callable[[Any], Any]) -> Any:
        total = _total((1,), op)
        for part in T.Parallel(self._threads):
            if part < T.min(self._parts, MOST_PARTS):
                _combine(op, total, 0, term(part))
        return total

    def reduce(self, op: str, term: Visitor) -> Any:
        posts = self._exchange(lambda columns: (columns.reduce(op, term),), 1)
        return self._over_parts(op, lambda part: posts[part, 0])

    def spread(self, spread: Spread) -> tuple[Any, Any]:
        """Each part sums about a centre of its own, so that one exchange is enough."""
        posts = self._exchange(lambda columns: columns.spread(spread), 2)

        def length(part: Any) -> Any:
            return T.float32(self._bounds(part)[1])

        if spread.centre == "max":
            centre = self._over_parts("max", lambda part: posts[part, 0])
        else:
            total = self._over_parts(
                "sum", lambda part: (posts[part, 0] - posts[0, 0]) * length(part)
            )
            centre = by_row(total, lambda total: posts[0, 0] + total / self._width)
        return centre, self._over_parts(
            "sum",
            lambda part: spread.moved(posts[part, 1], length(part), posts[part, 0] - centre[0]),
        )

    def write(self, Y: Any, value: Visitor) -> None:
        self._own.write(Y, value)
        self._for_others(lambda _, columns: columns.write(Y, value))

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
        with T.Kernel(count * (Board.shape[1] - 1), threads=tiling.threads) as block:
            yield Split(tiling, Board, block, matrices)
    elif tiling.pieces:
        with T.Kernel(count, threads=tiling.threads) as row:
            yield Streamed(tiling, row, matrices, 0, width)
    else:
        with T.Kernel(T.ceildiv(count, tiling.rows), threads=tiling.threads) as block:
            yield Held(tiling, block * tiling.rows, matrices)
