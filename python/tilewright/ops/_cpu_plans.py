"""The tiles of GEMMs and of attention on a CPU.

Sizes come from a few classes in each octave, so that most new shapes find their kernel built. Costs
are in cycles.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import NamedTuple

from tilewright.math import cdiv, next_power_of_2
from tilewright.ops._machines import Machine
from tilewright.ops._tiles import AttentionTiles, GemmTiles

Shape = tuple[int, int, int]
"""Rows, columns and depth."""

# Where the classes of rows end. Greater ones end at the powers of two.
_ROWS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 40, 48, 64, 80, 96, 112, 128)
_MOST_FEW = 48  # So many rows are one tile.
_MOST_DOTTED = 8  # The compiler multiplies so many rows by a transposed operand in place.
_MOST_SUMS = 1 << 20  # In a block.

# For each element that is: read from a long run; packed from afar; copied into a strip;
# added to the accumulator; and stored across the rows of the result.
_READ, _PACK, _COPY, _UPDATE, _SCATTER = 0.5, 2.0, 1.0, 0.3, 1.5
_START = 3000  # Of a block, until memory is streaming.
_WAKING = 300_000  # Of a thread.


class Strips(NamedTuple):
    rows: int
    columns: int
    depth: int
    most: int
    """How many strips a block has room for."""
    swapped: bool
    """The strips are of B's transpose."""


class _Core(NamedTuple):
    lanes: int
    rows: int
    """Of the compiler's register block."""
    near: int
    """The float32 elements that can stay in the second-level cache while others pass through."""
    panel: int
    """Those that can stay in any cache that keeps up with the multipliers, as AMD's third does."""


def _read(path: str) -> str:
    with contextlib.suppress(OSError), open(path) as file:
        return file.read(1024).strip()
    return ""


@functools.cache
def _core(arch: str) -> _Core:
    size = _read("/sys/devices/system/cpu/cpu0/cache/index2/size").removesuffix("K")
    # Two threads may share a core, so no more than half of a large cache is counted on.
    near = min(max(int(size) if size.isdigit() else 512, 256), 1024) * 1024 // 2 // 4
    panel = 1 << 19 if "AuthenticAMD" in _read("/proc/cpuinfo") else near
    lanes = 16 if arch.startswith("avx512") else 8 if arch == "avx2" else 4
    rows = 12 if arch.startswith(("avx512", "neon")) else 6
    return _Core(lanes, rows, near, panel)


def _classes(unit: int, size: int, most: int) -> Iterator[int]:
    """Multiples of `unit`, eight in each octave, up to `most` or the first that holds `size`."""
    n = unit
    while n <= most:
        yield n
        if n >= size:
            return
        n += max(next_power_of_2(n + 1) // 16, unit)


def _makespan(machine: Machine, blocks: int, cycles: float) -> float:
    """Threads differ in when they start and how fast they go, so small blocks end more evenly."""
    straggling = max(min(cycles / 2, _WAKING), cycles / 20) if machine.units > 1 else 0
    return cdiv(blocks, machine.units) * (cycles + _START) + straggling


def _depth(depth: int, unit: int, most: int, step_cost: float) -> int:
    """The steps through K that waste least, if each costs as much as so many more elements."""
    return min(_classes(unit, depth, most), key=lambda k: cdiv(depth, k) * (k + step_cost))


def _dots(machine: Machine, count: int, m: int, columns: int, depth: int) -> GemmTiles:
    """Whole rows of B if they are not too long, so that a block reads one run of memory."""
    most = 65536 // next_power_of_2(max(m, 4))
    k = min(
        (cdiv(depth, steps) for steps in range(cdiv(depth, most), 4 * cdiv(depth, most) + 1)),
        key=lambda k: depth % k != 0,
    )

    def cost(n: int) -> float:
        whole = _makespan(machine, count * cdiv(columns, n), n * depth * _READ)
        return whole + (n * depth * 3 * _READ if columns % n else 0)  # An edge is copied.

    return GemmTiles(m, min(range(16, 129, 16), key=cost), k)


def _few_rows(machine: Machine, count: int, m: int, columns: int, depth: int) -> GemmTiles:
    """Blocks are wide, since each row of B that they read is a run of memory of its own."""
    lanes = _core(machine.arch).lanes

    def cost(n: int) -> float:
        each_row = n * (_READ + m / (2 * lanes)) + 400
        return _makespan(machine, count * cdiv(columns, n), depth * each_row)

    most = 4096 if m <= 6 else 2048
    even = (n for n in range(32, most + 1, 16) if columns % n == 0)
    n = min((*_classes(32, columns, most), *even), key=cost)
    return GemmTiles(m, n, _depth(depth, 32, 256, 4))


def _height(machine: Machine, tiles: Strips, count: int, shape: Shape) -> tuple[float, int]:
    """The least cost with these tiles, and how many strips a block then has."""
    rows, columns, depth = (shape[1], shape[0], shape[2]) if tiles.swapped else shape
    n, k, core = tiles.columns, tiles.depth, _core(machine.arch)
    steps, strips, is_far = cdiv(depth, k), cdiv(rows, tiles.rows), n * k > core.near
    # A panel of one vector has too few accumulators to keep the multipliers busy.
    panels = n // (2 * core.lanes) + (0.75 if n % (2 * core.lanes) else 0)
    copying = _COPY if rows * depth > 2 * core.near else _COPY / 4
    each_step = k * panels * (1.01 if is_far else 1) + k * copying + n * _UPDATE
    each_strip = tiles.rows * (steps * each_step + n * _SCATTER * tiles.swapped)
    packing = steps * k * n * _PACK * (1.5 if is_far else 1)

    def cost(height: int) -> float:
        blocks = count * cdiv(columns, n) * cdiv(strips, height)
        return _makespan(machine, blocks, packing + height * each_strip)

    fewest = cdiv(strips, tiles.most)
    heights = {cdiv(strips, bands) for bands in range(fewest, fewest + 2 * machine.units)}
    return min((cost(height), height) for height in heights)


@functools.lru_cache(4096)
def _tiles(
    machine: Machine, a_transposed: bool, b_transposed: bool, count: int, shape: Shape
) -> GemmTiles | Strips:
    (rows, columns, depth), core = shape, _core(machine.arch)
    if rows <= (_MOST_DOTTED if b_transposed else _MOST_FEW) and not a_transposed:
        return (_dots if b_transposed else _few_rows)(machine, count, *shape)

    def candidates(swapped: bool) -> Iterator[Strips]:
        # A strip that lies across cache lines takes whole ones.
        strip = 48 if a_transposed and not swapped else core.rows
        for n in _classes(core.lanes, rows if swapped else columns, 1024):
            for room in {core.near, core.panel}:
                k = _depth(depth, 16, min(room // n, 1024), _UPDATE * 2 * core.lanes)
                yield Strips(strip, n, k, _MOST_SUMS // (n * strip), swapped)

    swaps = (False, True) if b_transposed and rows <= _ROWS[-1] else (False,)
    every = (tiles for swapped in swaps for tiles in candidates(swapped))
    return min(every, key=lambda tiles: _height(machine, tiles, count, shape))


@functools.lru_cache(4096)
def gemm(
    machine: Machine, a_transposed: bool, b_transposed: bool, *sizes: int
) -> tuple[GemmTiles | Strips, int]:
    """For so many matrices, rows, columns and depth: the tiles, and how many strips a block has.

    The tiles are those for the greatest numbers of matrices and of rows in their classes.
    """
    count, rows, columns, depth = (max(size, 1) for size in sizes)
    most = next((m for m in _ROWS if m >= rows), min(next_power_of_2(rows), 4096))
    matrices = min(next_power_of_2(count), 4 * machine.units)
    tiles = _tiles(machine, a_transposed, b_transposed, matrices, (most, columns, depth))
    if isinstance(tiles, Strips):
        return tiles, _height(machine, tiles, count, (rows, columns, depth))[1]
    return tiles, 1


@functools.lru_cache(4096)
def attention_tiles(
    machine: Machine, heads: int, queries: int, keys: int, size: int, masked: bool
) -> AttentionTiles:
    """Tall blocks pack the keys and values less often, but waste more at the edge of a mask."""
    lanes = _core(machine.arch).lanes

    def cost(m: int) -> float:
        seen = max(keys - queries / 2, keys / 2) + m / 2 if masked else keys
        each_key = size * (m / lanes + (2 * _READ if m <= _MOST_DOTTED else 2 * _PACK))
        return _makespan(machine, heads * cdiv(queries, m), seen * each_key)

    return AttentionTiles(min((1, 4, 16, 48, 128, 256), key=cost), 128)
