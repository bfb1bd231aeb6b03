"""The cost model that shares rows out among blocks and threads."""

import functools
from typing import NamedTuple

from tilewright.math import cdiv, next_power_of_2
from tilewright.ops._machines import Machine

_VECTOR_BYTES = 16
_STEP_BYTES = 16384
_MOST_HELD = 16384  # Elements in the registers of a block, such that two blocks still fit.
MOST_PARTS = 16


class Tiling(NamedTuple):
    rows: int
    columns: int
    threads: int
    pieces: int = 0
    """If a row does not fit in registers: so many runs of `columns` are read at a time."""
    kept: int = 0
    """How many such reads stay in shared memory."""
    is_split: bool = False
    """Whether several blocks share a row."""


def tiling_for(machine: Machine, count: int, width: int, itemsize: int, inputs: int = 1) -> Tiling:
    few = count <= machine.units and not machine.is_batch_invariant
    return _tiling(machine, few, width, itemsize, inputs)


def parts_for(machine: Machine, tiling: Tiling, width: int) -> int:
    wanted = cdiv(width, tiling.kept * tiling.pieces * tiling.columns)
    return min(wanted, MOST_PARTS, machine.units)


def _round_up(n: int) -> int:
    """To one of four sizes in each octave."""
    step = max(next_power_of_2(n) // 8, 1)
    return cdiv(n, step) * step


@functools.lru_cache(1024)
def _tiling(machine: Machine, few: bool, width: int, itemsize: int, inputs: int) -> Tiling:
    is_long = width * inputs > _MOST_HELD
    if not machine.is_gpu:
        columns = _round_up(max(width, 16))
        return Tiling(1, 256, 1, 16, 1) if is_long else Tiling(max(512 // columns, 1), columns, 1)

    run = _VECTOR_BYTES // itemsize
    if is_long:
        steps = cdiv(width * inputs * itemsize, _STEP_BYTES)
        if width % run:
            return Tiling(1, 256 * run, 256, 4 // inputs, 2, steps > 2)
        if 2 * (steps + 2) * _STEP_BYTES <= machine.shared_bytes:  # Two blocks, and some cache.
            return Tiling(1, 512 * run, 512, 2 // inputs, steps)
        return Tiling(1, 256 * run, 256, 4 // inputs, 3, True)
    # A few rows are done soonest by many threads; many rows, by threads with many loads in flight.
    vectors, each = cdiv(width, run), 1 if few else 4 // inputs
    lanes = min(next_power_of_2(cdiv(vectors, each)), 1024 if few else 256)
    if lanes < 32:
        lanes = min(next_power_of_2(vectors), 32)
    if not few and lanes > 128 and cdiv(vectors, 128) <= 8 // inputs:
        lanes = 128  # Less of the tile is left empty.
    turns = _round_up(cdiv(vectors, lanes))
    threads = max(lanes, 128)
    rows = 1 if width % run else max(each // turns, 1)  # Narrow loads are many enough.
    return Tiling(threads // lanes * rows, lanes * turns * run, threads)
