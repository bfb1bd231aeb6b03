"""Where elements lie, who holds them, and in which banks."""

import collections
import math
from collections.abc import Callable, Sequence, Sized
from typing import Any

from tilewright.layout._grids import CORNER, Cell, Picture, draw
from tilewright.layout._layouts import (
    Layout,
    SwizzledLayout,
    as_any_layout,
    as_layout,
    as_matrix,
    draw_offsets,
    integer,
    without_swizzle,
)

AnyLayout = Layout | SwizzledLayout | str

_BANKS, _BANK_BYTES, _LANES, _WIDEST_ACCESS = 32, 4, 32, 16
_MOST_PLACES = 1 << 20


def _require_rows_and_columns(name: str, given: Any, meaning: str) -> None:
    is_pair = isinstance(given, Sized) and len(given) == 2
    if not is_pair or min(integer(n, f"each side of {name}") for n in given) < 1:
        raise ValueError(f"{name} is {meaning}, not {given!r}")


def _require_corner(corner: Sequence[int]) -> None:
    _require_rows_and_columns("corner", corner, "the most rows and columns to draw")


def _draw(
    title: str,
    shape: Sequence[int],
    corner: Sequence[int],
    cell: Callable[[int, int], Cell],
    *notes: str,
) -> Picture:
    _require_corner(corner)
    return draw(title, shape, corner, cell, *notes)


def offsets(layout: AnyLayout, *, corner: Sequence[int] = CORNER) -> Picture:
    """The offset of each coordinate. Each run of eight offsets has a colour."""
    a = as_any_layout(layout)
    _require_corner(corner)
    return draw_offsets(a, corner)


def owners(
    layout: Layout | str, shape: Sequence[int], *, corner: Sequence[int] = CORNER
) -> Picture:
    """Which thread holds each element of a matrix, and as which of its values.

    The layout takes (thread, value) to an index of the matrix, in which rows go fastest.
    """
    a = as_layout(layout)
    _require_rows_and_columns("shape", shape, "the rows and columns of a matrix")
    notes = ["The layout also reaches outside this matrix."] * (a.cosize > math.prod(shape))
    return owners_within(a, shape, corner, lambda i, j: i + shape[0] * j, *notes)


def owners_within(
    a: Layout,
    shape: Sequence[int],
    corner: Sequence[int],
    index: Callable[[int, int], int],
    *notes: str,
) -> Picture:
    if a.rank != 2 or a.size > _MOST_PLACES:
        raise ValueError(f"{a} is no layout of (thread, value) with at most {_MOST_PLACES} places")
    threads, values = (list(map(mode, range(mode.size))) for mode in (a[0], a[1]))
    holders = collections.defaultdict(list)
    for thread, first in enumerate(threads):
        for value, step in enumerate(values):
            holders[first + step].append((thread, value))

    def cell(i: int, j: int) -> Cell:
        if not (found := holders.get(index(i, j))):
            return Cell("-", None)
        return Cell("T{}V{}".format(*found[0]) + "+" * (len(found) > 1), found[0][0])

    is_shared = any(len(found) > 1 for found in holders.values())
    marks = ["+ marks what others hold too."] * is_shared
    return _draw(str(a), shape, corner, cell, *marks, *notes)


def _ways(starts: Sequence[int], size: int) -> int:
    """Shared memory serves a warp in phases of 128 bytes, and a bank gives one word at a time."""
    words = collections.defaultdict(set)
    for lane, start in enumerate(starts):
        phase = lane * max(size, _BANK_BYTES) // (_BANKS * _BANK_BYTES)
        for word in range(start // _BANK_BYTES, (start + size - 1) // _BANK_BYTES + 1):
            words[phase, word % _BANKS].add(word)
    return max(map(len, words.values()))


def _require_size(name: str, size: Any) -> None:
    if integer(size, f"the size of {name} in bytes") not in (1, 2, 4, 8, 16):
        raise ValueError(f"{name} is 1, 2, 4, 8 or 16 bytes, not {size}")


def conflicts(layout: AnyLayout, itemsize: int, vector: int = 1) -> int:
    """The busiest bank's wavefronts, if lane i reads `vector` elements at `layout(i)`."""
    a = as_any_layout(layout)
    _require_size("an element", itemsize)
    _require_size("an access", itemsize * integer(vector, "vector"))
    return _ways(
        [a(i) * itemsize for i in range(min(without_swizzle(a).size, _LANES))], itemsize * vector
    )


def banks(layout: AnyLayout, itemsize: int, *, corner: Sequence[int] = CORNER) -> Picture:
    """The bank of shared memory in which each element starts, and what that costs a warp."""
    a = as_any_layout(layout)
    _require_size("an element", itemsize)
    return banks_within(str(a), *as_matrix(a), itemsize, corner)


def banks_within(
    title: str,
    shape: Sequence[int],
    offset: Callable[[int, int], int],
    itemsize: int,
    corner: Sequence[int],
) -> Picture:
    def cell(i: int, j: int) -> Cell:
        bank = offset(i, j) * itemsize // _BANK_BYTES % _BANKS
        return Cell(str(bank), bank * _BANK_BYTES // _WIDEST_ACCESS)

    notes, vector = [], _WIDEST_ACCESS // itemsize
    for way, (lanes, depth), at in (
        ("down a column", shape, offset),
        ("along a row", shape[::-1], lambda j, i: offset(i, j)),
    ):
        starts = [at(lane, 0) * itemsize for lane in range(min(lanes, _LANES))]
        is_run = depth >= vector > 1 and all(at(0, k) == at(0, 0) + k for k in range(vector))
        sizes = [itemsize] + [_WIDEST_ACCESS] * (is_run and math.gcd(*starts) % _WIDEST_ACCESS == 0)
        for size in sizes if lanes > 1 else ():
            ways = _ways(starts, size)
            verdict = f"{ways}-way conflicts" if ways > 1 else "no conflict"
            notes.append(f"Lanes {way}, {size} bytes each: {verdict}.")
    return _draw(title, shape, corner, cell, *notes)
