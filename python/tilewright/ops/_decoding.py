"""What the decoding kernels share: pages, a running softmax, and keys split among blocks.

A block that has only a part of a sequence leaves its accumulator unnormalised, with its greatest
score and total weight after it, and a second kernel merges the parts in a fixed order.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tilewright.language as T
from tilewright.language._debugging import report_unless
from tilewright.math import cdiv
from tilewright.ops._machines import Machine
from tilewright.ops._operands import (
    INDICES,
    Tensor,
    as_column,
    dtype_of,
    require,
    require_writable,
    result,
)
from tilewright.ops._programs import LOG2_E

MARGIN = 4
"""Room after a part's accumulator for its two statistics. It keeps the rows aligned."""

_MOST_SPLITS = 64
# A division that ignores the batch must not waste much on a large one, nor starve a small one.
_MOST_FIXED_SPLITS = 16
_LEAST_FIXED_STEPS = 8
_LOWEST = -3.4028234663852886e38  # The top of no scores. Unlike -inf, it can be taken from itself.
_START_IN_STEPS = 2  # A block takes about so many steps' time to start and to finish.


class Tiling(NamedTuple):
    rows: int
    """Query heads in a block. All share one head of keys."""
    keys: int
    stages: int
    threads: int = 128


def sequences(block_table: Tensor, lengths: Tensor, batch: int) -> tuple[Tensor, Tensor]:
    require("block_table", block_table, (batch, None), INDICES)
    require("lengths", lengths, (batch,), [dtype_of(block_table)])
    return as_column(block_table), as_column(lengths)


def require_pages(name: str, cache: Tensor, page_size: int) -> None:
    """A cache is never copied: that would cost more than reading it, and lose what is written."""
    if page_size == 0:
        raise ValueError(f"'{name}' has shape {tuple(cache.shape)}, but a page must hold a token")
    require_writable(name, cache)


@functools.lru_cache(4096)
def _splits(blocks: int, steps: int, at_once: int) -> int:
    def time(splits: int) -> int:
        waves = cdiv(blocks * splits, at_once)
        return waves * (cdiv(steps, splits) + _START_IN_STEPS) + (splits > 1) * _START_IN_STEPS

    return min(range(1, min(max(steps, 1), _MOST_SPLITS) + 1), key=time)


class Division(NamedTuple):
    """How the keys of each sequence are shared among blocks."""

    most_parts: int = 0
    """If not 0, a sequence is cut by its own length alone, however many blocks it is given."""

    def share(self, steps: Any, splits: Any) -> Any:
        """The steps of each block but the last."""
        if not self.most_parts:
            return T.ceildiv(steps, splits)
        return T.ceildiv(steps, T.clamp(steps // _LEAST_FIXED_STEPS, 1, self.most_parts))


def divide(
    machine: Machine, out: Tensor, blocks: int, steps: int, at_once: int
) -> tuple[Division | None, Tensor | None]:
    """A division and room for partial results, if it pays. Each sequence has so many `blocks`."""
    batch, heads, size = out.shape
    if machine.is_batch_invariant:
        division = Division(min(cdiv(at_once, blocks), _MOST_FIXED_SPLITS))
        splits = min(steps // _LEAST_FIXED_STEPS, division.most_parts)
    else:
        division, splits = Division(), _splits(batch * blocks, steps, at_once)
    if splits <= 1:
        return None, None
    return division, result(out, (batch, heads, splits, size + MARGIN), "float32")


class Pages:
    """One block's share of a sequence, in steps of `keys` tokens."""

    def __init__(
        self,
        Table: Any,
        listed: Any,
        Lengths: Any,
        b: Any,
        page_size: int,
        keys: int,
        split: Any,
        splits: Any,
        division: Division | None,
    ) -> None:
        self._table, self._sequence, self._page_size, self._keys = Table, b, page_size, keys
        self._listed, self._is_in_one_page = listed, page_size % keys == 0
        self._given, self._division = Lengths[b, 0], division or Division()
        self._length, self._first, self.steps = self._divide(self._given, split, splits)

    @T.macro
    def _divide(self, length: Any, split: Any, splits: Any) -> tuple[Any, Any, Any]:
        known = T.int32(T.clamp(length, 0, self._listed * self._page_size))
        steps = T.ceildiv(known, self._keys)
        share = self._division.share(steps, splits)
        return known, split * share, T.clamp(steps - split * share, 0, share)

    def left(self, step: Any) -> Any:
        """How many tokens the sequence has from this step on."""
        return self._length - (self._first + step) * self._keys

    def _place(self, step: Any, row: Any) -> tuple[Any, Any]:
        """A token's page and slot."""
        token = (self._first + step) * self._keys + row
        entry = self._sequence * self._listed + token // self._page_size
        return self._table[entry, 0], token % self._page_size

    @T.macro
    def load(self, step: Any, tile: Any, element: Callable[..., Any]) -> None:
        """Fills a tile with `element(page, slot, column)`."""
        if self._is_in_one_page:
            T.copy(element(*self._place(step, 0), 0), tile)
        else:
            for i, j in T.Parallel(*tile.shape):
                tile[i, j] = T.if_then_else(
                    i < self.left(step), element(*self._place(step, i), j), tile.dtype(0)
                )

    @T.macro
    def check(self, pages: Any, threads: int) -> Any:
        """Whether the length, and this share of the table, are right. Loads are guarded anyway."""
        start = self._first * self._keys
        end = T.min(start + self.steps * self._keys, self._length)
        first, last = start // self._page_size, T.ceildiv(end, self._page_size)
        strays = T.alloc_reducer((1,), T.int32)
        T.clear(strays)
        for turn in T.serial(T.ceildiv(last - first, threads)):
            for i in T.Parallel(threads):
                entry = first + turn * threads + i
                if entry < last:
                    page = self._table[self._sequence * self._listed + entry, 0]
                    strays[0] += T.int32(page < 0 or page >= pages)
        fits = self._given == self._length
        report_unless(fits, "'lengths' has one that is negative, or beyond 'block_table'")
        report_unless(strays[0] == 0, "'block_table' names a page that the cache lacks")
        return fits and strays[0] == 0

    @T.macro
    def trim(self, step: Any, values: Any) -> None:
        """Clears what lies past the sequence: it may be NaN, which no weight of zero would hide."""
        if self._is_in_one_page and self.left(step) < self._keys:
            for i, j in T.Parallel(*values.shape):
                if i >= self.left(step):
                    values[i, j] = 0


class RunningSoftmax:
    """The state of attention for some queries, over the keys so far."""

    def __init__(self, rows: int, keys: int, size: int, scale: Any) -> None:
        self.sums = T.alloc_fragment((rows, size), T.float32)
        self._top = T.alloc_fragment((rows,), T.float32)
        # Columns are summed only at the end, which spares the threads a meeting in each step.
        self._totals = T.alloc_fragment((rows, keys), T.float32)
        self._scale = scale * LOG2_E
        T.clear(self.sums)
        T.clear(self._totals)
        T.fill(self._top, _LOWEST)

    @T.macro
    def weigh(self, scores: Any, valid: Any, weights: Any) -> None:
        """Turns the first `valid` columns of scores into weights, and rescales the accumulator."""
        top, totals = self._top, self._totals
        shrink = T.alloc_fragment(top.shape, T.float32)
        for i, j in T.Parallel(*scores.shape):
            scores[i, j] = T.if_then_else(
                j < valid, scores[i, j] * self._scale, -T.infinity(T.float32)
            )
        T.copy(top, shrink)
        T.reduce_max(scores, top, clear=False)
        for i in T.Parallel(*top.shape):
            shrink[i] = T.exp2(shrink[i] - top[i])
        for i, j in T.Parallel(*scores.shape):
            scores[i, j] = T.exp2(scores[i, j] - top[i])
            totals[i, j] = totals[i, j] * shrink[i] + scores[i, j]
        T.copy(scores, weights)
        self._rescale(shrink, weights.dtype)

    @T.macro
    def _rescale(self, factors: Any, dtype: str) -> None:
        if dtype == "float32":  # Without tensor cores, the two GEMMs lay their rows out apart.
            held, factors = factors, T.alloc_shared(factors.shape, T.float32)
            T.copy(held, factors)
        for i, j in T.Parallel(*self.sums.shape):
            self.sums[i, j] *= factors[i]

    @T.macro
    def store(
        self, Out: Any, b: Any, first: Any, end: Any, split: Any, is_valid: Any, spare: Any
    ) -> None:
        """Stores heads `first` up to `end`: in the result, or in the parts if given those.

        The result passes through `spare`, a shared tile of its shape, so that stores are wide.
        """
        sums, top, total = self.sums, self._top, T.alloc_fragment(self._top.shape, T.float32)
        rows, size = sums.shape
        T.reduce_sum(self._totals, total)
        for i in T.Parallel(rows):
            total[i] = total[i] if is_valid else math.nan
        if len(Out.shape) == 3:
            for i in T.Parallel(rows):
                total[i] = _reciprocal(total[i])
            self._rescale(total, Out.dtype)
            T.copy(sums, spare)
            for i, j in T.Parallel(rows, size):
                if first + i < end:
                    Out[b, first + i, j] = spare[i, j]
        else:
            for i, j in T.Parallel(rows, size):
                if first + i < end:
                    Out[b, first + i, split, j] = sums[i, j]
            for i in T.Parallel(rows):
                if first + i < end:
                    Out[b, first + i, split, size] = top[i]
                    Out[b, first + i, split, size + 1] = total[i]


def _reciprocal(total: Any) -> Any:
    return T.if_then_else(total == 0, 0.0, 1 / total)


@T.macro
def merge(Parts: Any, Out: Any, warps: int = 8) -> None:
    """The kernel that turns the parts into the result. Each warp takes some of them."""
    batch, heads, size = Out.shape
    splits, columns, turns = Parts.shape[2], min(size, 128), _MOST_SPLITS // warps
    with T.Kernel(cdiv(size, columns), heads, batch, threads=32 * warps) as (bx, h, b):
        parts = T.alloc_fragment((turns, warps, columns), T.float32)
        weights = T.alloc_fragment((turns, warps), T.float32)
        totals = T.alloc_fragment((turns, warps), T.float32)
        top, total = T.alloc_reducer((1,), T.float32, "max"), T.alloc_reducer((1,), T.float32)
        own = T.alloc_reducer((warps, columns), T.float32)
        sums = T.alloc_shared((warps, columns), T.float32)

        for t, w, j in T.Parallel(turns, warps, columns):
            parts[t, w, j] = Parts[b, h, t * warps + w, bx * columns + j]
        T.fill(top, _LOWEST)
        T.clear(total)
        T.clear(own)
        for t, w in T.Parallel(turns, warps):
            part = t * warps + w
            weights[t, w] = T.if_then_else(part < splits, Parts[b, h, part, size], _LOWEST)
            totals[t, w] = Parts[b, h, part, size + 1]
            top[0] = T.max(top[0], weights[t, w])
        for t, w in T.Parallel(turns, warps):
            weights[t, w] = T.exp2(weights[t, w] - top[0])
            total[0] += totals[t, w] * weights[t, w]
        for t, w, j in T.Parallel(turns, warps, columns):
            own[w, j] += parts[t, w, j] * weights[t, w]
        T.copy(own, sums)
        for j in T.Parallel(columns):
            merged = sum(sums[w, j] for w in range(warps))
            Out[b, h, bx * columns + j] = merged * _reciprocal(total[0])
