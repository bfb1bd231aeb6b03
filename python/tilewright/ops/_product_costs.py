"""The cost model that picks the tiles of a product on a GPU.

Its constants were fitted to the times of 50 tilings on 200 shapes on an H100, where its choice is
on average 3% slower than the best of them. Other GPUs borrow them. Times are in microseconds.
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from tilewright.math import cdiv, next_power_of_2
from tilewright.ops._machines import Machine
from tilewright.ops._tiles import ProductTiles as Tiles

_MULTIPLY = 1.21e-7  # For each byte of depth of each sum, on one multiprocessor.
_RECEIVE = 5.9e-6  # For each byte that a multiprocessor takes in,
_STRADDLE = {128: 0.0, 32: 5.7e-6, 16: 1.24e-5}  # and asks for, by the alignment of its rows.
_FROM_L2, _FROM_MEMORY = 4.9e-8, 3.6e-7  # For each byte, on the whole chip.
_RAGGED, _READ_AGAIN = 1.42, 1.36  # Factors of those two.
_TILE, _STORE, _SPLIT, _PAIR = 0.33, 5e-5, 1.5, 1.9
_NORM = 2.4  # The limits overlap, but not wholly: they add up in this norm.

# For 16-bit operands: rows, columns, depth, stages, threads, splits, and the axis of pairs.
_FEW_ROWS = [
    Tiles(m, n, 128, stages, 128, splits)
    for m in (16, 32)
    for n, stages, splits in ((64, 5, 1), (128, 5, 1), (64, 4, 4), (64, 4, 8))
]
_HOPPER = [
    *_FEW_ROWS,
    Tiles(64, 32, 128, 8),
    Tiles(64, 64, 128, 6),
    Tiles(64, 64, 128, 6, 128, 1, "m"),
    Tiles(64, 64, 128, 6, 128, 4),
    Tiles(64, 96, 64, 10, 128, 1, "m"),
    Tiles(64, 128, 64, 8),
    Tiles(128, 96, 64, 7, 256),
    Tiles(128, 128, 64, 6, 256),
    Tiles(128, 128, 64, 6, 256, 1, "m"),
    Tiles(128, 128, 64, 5, 256, 2),
    Tiles(128, 128, 64, 5, 256, 4),
    Tiles(128, 144, 64, 6, 256),
    Tiles(128, 176, 64, 5, 256),
    Tiles(128, 192, 64, 5, 256),
    Tiles(128, 224, 64, 4, 256),
    Tiles(128, 256, 64, 4, 256),
    Tiles(192, 192, 64, 4, 384),
    Tiles(256, 160, 64, 4, 256),
]
# Among large tiles, pairs pay only where rows straddle the cache's lines.
_HOPPER_PAIRS = [
    *(tiles._replace(paired="m") for tiles in _HOPPER if tiles.n >= 192),
    Tiles(192, 208, 64, 4, 384, 1, "m"),
    Tiles(256, 160, 64, 4, 256, 1, "n"),
]
_AMPERE = [
    *(Tiles(m, 64, 128, 4) for m in (16, 32)),
    Tiles(64, 64, 64, 4),
    Tiles(64, 128, 64, 3),
    Tiles(128, 128, 32, 4),
    Tiles(128, 256, 32, 4, 256),
]
# For 8-bit operands. A depth of 256 is two products in each turn.
_NARROW_FEW = [Tiles(m, n, 128, 8) for m in (16, 32, 64) for n in (64, 128)]
_NARROW_HOPPER = [
    *_NARROW_FEW,
    Tiles(128, 64, 256, 4, 256),
    Tiles(128, 128, 256, 3, 256),
    Tiles(128, 176, 128, 5, 256, 1, "m"),
    Tiles(128, 192, 128, 5, 256, 1, "m"),
]


class Problem(NamedTuple):
    matrices: int
    rows: int
    columns: int
    depth: int
    element: int
    """The bytes of an operand's element."""
    alignment: int = 128
    """What the rows of both operands start on a multiple of: 128, 32 or 16 bytes."""


def _time(machine: Machine, problem: Problem, tiles: Tiles) -> float:
    matrices, rows, columns, depth, element, alignment = problem
    pair_m, pair_n = 1 + (tiles.paired == "m"), 1 + (tiles.paired == "n")
    down, across = cdiv(rows, tiles.m * pair_m), cdiv(columns, tiles.n * pair_n)
    blocks = matrices * down * pair_m * across * pair_n * tiles.splits
    # Clusters of four or more do not fill all of the chip's groups of multiprocessors.
    waves = cdiv(blocks, machine.units if tiles.splits <= 2 else machine.units * 10 // 11)
    line = cdiv(cdiv(depth, tiles.k), tiles.splits) * tiles.k * element
    asked = line * (tiles.m / pair_n + tiles.n / pair_m)
    is_ragged = (rows > tiles.m and rows % tiles.m) or columns % tiles.n
    read = rows * (_READ_AGAIN if across > 1 else 1) + columns * (_READ_AGAIN if down > 1 else 1)
    limits = (
        waves * line * tiles.m * tiles.n * _MULTIPLY,
        waves * line * (tiles.m + tiles.n) * _RECEIVE,
        waves * asked * _STRADDLE[alignment],
        blocks * asked * _FROM_L2 * (_RAGGED if is_ragged else 1),
        matrices * (read * depth * element + 2 * rows * columns) * _FROM_MEMORY,
    )
    each_wave = _TILE + tiles.m * tiles.n * _STORE + _SPLIT * (tiles.splits > 1)
    overlapped: float = sum(limit**_NORM for limit in limits) ** (1 / _NORM)
    return overlapped + waves * each_wave + _PAIR * bool(tiles.paired)


def _best(machine: Machine, problem: Problem, candidates: Iterable[Tiles]) -> Tiles:
    """Up to 128 rows, a class is a power of two; from there on, a multiple of 64."""
    rows = problem.rows
    rows = max(next_power_of_2(rows), 16) if rows <= 128 else cdiv(rows, 64) * 64
    least = 16 if rows == 16 else 32 if rows <= 128 else 64
    fitting = [tiles for tiles in candidates if least <= tiles.m <= rows]
    return min(fitting, key=functools.partial(_time, machine, problem._replace(rows=rows)))


@functools.lru_cache(maxsize=4096)
def product_tiles(machine: Machine, problem: Problem, b_transposed: bool) -> Tiles:
    if problem.element == 4:
        return Tiles(16 if problem.rows <= 16 else 64, 64, 16, 2, 256)
    if not machine.has_wgmma:
        return _best(machine, problem, _AMPERE)
    candidates = _HOPPER + _HOPPER_PAIRS * (problem.alignment < 128)
    if not b_transposed:  # A row of B then comes in pieces, and narrow ones are slow.
        candidates = [t for t in candidates if t.n % 64 == 0 or t.n in (32, 96, 160)]
    return _best(machine, problem, candidates)


@functools.lru_cache(maxsize=4096)
def scaled_tiles(machine: Machine, problem: Problem, blocks: bool) -> Tiles:
    """With `blocks` of scales, a tile must lie within one."""
    if not machine.is_gpu:
        return Tiles(16 if problem.rows <= 16 else 128, 128, 128)
    if not machine.has_wgmma:
        widest = 128 if machine.shared_bytes > 64 << 10 else 64  # There are copies in float16 too.
        return _best(machine, problem, (t._replace(stages=3) for t in _NARROW_FEW if t.n <= widest))
    return _best(machine, problem, (t for t in _NARROW_HOPPER if not blocks or 128 % t.n == 0))


def quantized_tiles(machine: Machine, rows: int, element: int) -> Tiles:
    """The weights are decoded once for each tile of rows, so those are as tall as can be."""
    m = min(max(next_power_of_2(rows), 16), 256 if machine.has_wgmma else 64)
    if element == 4 or not machine.is_gpu:
        return Tiles(min(m, 64), 64, 128)
    if not machine.has_wgmma:
        return Tiles(m, 64, 128, 4)
    if m <= 64:
        return Tiles(m, 64, 512 * 16 // m, 3 if m == 16 else 4)
    return Tiles(m, 128, 128, 5 if m == 128 else 3, 256)
