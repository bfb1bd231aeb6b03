"""The tiles of a product on a GPU, of which the compiler's cost model picks the fastest."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from tilewright import _native
from tilewright.math import cdiv, next_power_of_2
from tilewright.ops._machines import Machine
from tilewright.ops._tiles import ProductTiles as Tiles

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
    cluster = 1 + (tiles.paired == "m"), 1 + (tiles.paired == "n")
    tiling = tiles.m, tiles.n, tiles.k, tiles.splits, *cluster
    return _native.product_time(problem, tiling, machine.units)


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
