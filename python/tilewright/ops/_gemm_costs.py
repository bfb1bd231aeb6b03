"""The tiles of a product on a GPU, of which the compiler's cost model picks the fastest."""

import functools
from typing import NamedTuple

from tilewright import _native
from tilewright.math import next_power_of_2
from tilewright.ops._machines import Machine
from tilewright.ops._tiles import GemmTiles as Tiles


class Problem(NamedTuple):
    matrices: int
    rows: int
    columns: int
    depth: int
    element: int
    """The bytes of an operand's element."""
    alignment: int = 128
    """What the rows of both operands start on a multiple of: 128, 32 or 16 bytes."""


def tiles_of(tiling: tuple[int, ...]) -> Tiles:
    m, n, k, stages, threads, splits, cluster_m, cluster_n = tiling
    paired = "m" if cluster_m > 1 else "n" if cluster_n > 1 else ""
    return Tiles(m, n, k, stages, threads, splits, paired)


def _best(machine: Machine, problem: Problem, tilings: list[tuple[int, ...]]) -> Tiles:
    gpu = machine.arch, machine.units
    return tiles_of(_native.best_gemm_tiling(problem, tilings, gpu, _native.GemmCosts()))


@functools.lru_cache(maxsize=4096)
def gemm_tiles(machine: Machine, problem: Problem, b_transposed: bool) -> Tiles:
    if problem.element == 4:
        return Tiles(16 if problem.rows <= 16 else 64, 64, 16, 2, 256)
    return _best(machine, problem, _native.gemm_tilings(problem, b_transposed, machine.arch))


@functools.lru_cache(maxsize=4096)
def scaled_tiles(machine: Machine, problem: Problem, blocks: bool) -> Tiles:
    """With `blocks` of scales, a tile must lie within one."""
    if not machine.is_gpu:
        return Tiles(16 if problem.rows <= 16 else 128, 128, 128)
    return _best(machine, problem, _native.scaled_gemm_tilings(blocks, machine.arch))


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
