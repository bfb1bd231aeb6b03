"""The tiles of products and of attention on a CPU.

Sizes come from a few classes in each octave, so that most new shapes find their kernel built. Costs
are in cycles.
"""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from tilewright.math import cdiv, next_power_of_2
from tilewright.ops._machines import Machine
from tilewright.ops._tiles import AttentionTiles, ProductTiles

_FEW_ROWS = (1, 2, 3, 4, 6, 8, 12, 16, 24)
_MOST_DOTTED = 8  # The compiler multiplies so many rows by a transposed operand in place.
_MOST_SUMS = 1 << 20  # In a block.

# For each element that is: read from a long run; packed from afar, and also transposed; copied into
# a strip; added to the sums; and stored across the rows of the result.
_READ, _PACK, _TRANSPOSE, _COPY, _UPDATE, _SCATTER = 0.5, 1.0, 0.4, 1.0, 0.3, 1.5
_START = 3000  # Of a block, until memory is streaming.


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
    lanes, rows = (16, 12) if arch.startswith("avx512") else (8, 6) if arch == "avx2" else (4, 6)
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
    """Threads are not equally fast, and the last block keeps the others waiting."""
    straggling = 0.1 if machine.units > 1 else 0
    return (cdiv(blocks, machine.units) + straggling) * (cycles + _START)


def _depth(depth: int, unit: int, most: int, step_cost: float) -> int:
    """The steps through K that waste least, if each costs as much as so many more elements."""
    return min(_classes(unit, depth, most), key=lambda k: cdiv(depth, k) * (k + step_cost))


def _dots(machine: Machine, count: int, m: int, columns: int, depth: int) -> ProductTiles:
    """Whole rows of B if they are not too long, so that a block reads one run of memory."""
    most = 65536 // next_power_of_2(max(m, 4))
    k = min(
        (cdiv(depth, steps) for steps in range(cdiv(depth, most), 4 * cdiv(depth, most) + 1)),
        key=lambda k: depth % k != 0,
    )

    def cost(n: int) -> float:
        whole = _makespan(machine, count * cdiv(columns, n), n * depth * _READ)
        return whole + (n * depth * 3 * _READ if columns % n else 0)  # An edge is copied.

    return ProductTiles(m, min(range(16, 129, 16), key=cost), k)


def _few_rows(machine: Machine, count: int, m: int, columns: int, depth: int) -> ProductTiles:
    """Blocks are wide, since each row of B that they read is a run of memory of its own."""
    lanes = _core(machine.arch).lanes

    def cost(n: int) -> float:
        each_row = n * (_READ + m / (2 * lanes)) + 100
        return _makespan(machine, count * cdiv(columns, n), depth * each_row)

    n = min(_classes(32, columns, 4096 if m <= 6 else 1024), key=cost)
    return ProductTiles(m, n, _depth(depth, 32, 256, 4))


def _strips(
    machine: Machine,
    count: int,
    shape: tuple[int, int, int],
    transposed: tuple[bool, bool],
    swapped: bool,
) -> Iterator[tuple[float, Strips, int]]:
    """Each way to cut the product: its cost, its tiles, and the strips in a block."""
    (rows, columns, depth), core = shape, _core(machine.arch)
    strip = 48 if transposed[0] else core.rows  # Whole cache lines, if it lies across them.
    strips = cdiv(rows, strip)
    for n, room in itertools.product(_classes(core.lanes, columns, 1024), {core.near, core.panel}):
        k = _depth(depth, 16, min(room // n, 1024), _UPDATE * 2 * core.lanes)
        steps = cdiv(depth, k)
        # A last panel of one vector is no faster than one of two.
        multiplying = k * max(n + n % (2 * core.lanes) / 2, 2 * core.lanes) / (2 * core.lanes)
        multiplying *= 1.01 if n * k > core.near else 1
        each_row = steps * (multiplying + k * _COPY + n * _UPDATE) + n * _SCATTER * swapped
        packing = steps * k * n * (_PACK * (1 + (n * k > core.near)) + _TRANSPOSE * transposed[1])
        fewest = cdiv(strips, max(_MOST_SUMS // (n * strip), 1))
        for bands in range(fewest, min(fewest + 2 * machine.units, strips + 1)):
            height = cdiv(strips, bands)
            blocks = count * cdiv(columns, n) * cdiv(strips, height)
            most = 4 ** cdiv(height.bit_length(), 2) if height < 64 else cdiv(_MOST_SUMS, n * strip)
            cost = _makespan(machine, blocks, packing + height * strip * each_row)
            yield cost, Strips(strip, n, k, most, swapped), height


@functools.lru_cache(4096)
def product(
    machine: Machine, a_transposed: bool, b_transposed: bool, *shape: int
) -> tuple[ProductTiles | Strips, int]:
    """For so many matrices, rows, columns and depth: the tiles, and how many strips a block has."""
    count, rows, columns, depth = (max(size, 1) for size in shape)
    if rows <= (_MOST_DOTTED if b_transposed else _FEW_ROWS[-1]) and not a_transposed:
        m = next(m for m in _FEW_ROWS if m >= rows)
        return (_dots if b_transposed else _few_rows)(machine, count, m, columns, depth), 1
    ways = list(
        _strips(machine, count, (rows, columns, depth), (a_transposed, b_transposed), False)
    )
    if b_transposed and rows <= 64:
        ways += _strips(machine, count, (columns, rows, depth), (False, not a_transposed), True)
    return min(ways)[1:]


def attention_tiles(machine: Machine, queries: int, size: int) -> AttentionTiles:
    return AttentionTiles(8 if queries <= 8 else 128, 128)
