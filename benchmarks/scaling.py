"""How compiling grows with the length of a kernel, and what the default checks cost.

Each figure is processor time in a new process without the disk cache, for sm_90a.
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import time
from collections.abc import Callable
from typing import Any

import tilewright as tw
import tilewright.language as T
from tilewright import _native


def layers(count: int) -> Any:
    """Products, each followed by a row norm."""

    @T.macro
    def layer(W, index, x, w):
        y = T.alloc_fragment((64, 64), T.float32)
        top = T.alloc_fragment((64,), T.float32)
        T.copy(W[index, :, :], w)
        T.gemm(x, w, y, clear_accum=True)
        T.reduce_absmax(y, top)
        for i, j in T.Parallel(64, 64):
            x[i, j] = y[i, j] * T.rsqrt(top[i])

    @T.prim_func
    def program(X: T.Tensor((4096, 64), T.float16), W: T.Tensor((count, 64, 64), T.float16)):
        with T.Kernel(64) as b:
            x = T.alloc_shared((64, 64), T.float16)
            w = T.alloc_shared((64, 64), T.float16)
            T.copy(X[b * 64, 0], x)
            [layer(W, index, x, w) for index in range(count)]
            T.copy(x, X[b * 64, 0])

    return program


def stencils(count: int) -> Any:
    """Loops over neighbours, each with a shared tile of its own."""

    @T.macro
    def smooth(tiles):
        new = T.alloc_shared((32, 66), T.float32)
        for i, j in T.Parallel(32, 66):
            new[i, j] = tiles[-1][i, T.max(j - 1, 0)] + tiles[-1][i, T.min(j + 1, 65)]
        tiles.append(new)

    @T.prim_func
    def program(X: T.Tensor((4096, 66))):
        with T.Kernel(128, threads=256) as b:
            tiles = [T.alloc_shared((32, 66), T.float32)]
            T.copy(X[b * 32, 0], tiles[0])
            [smooth(tiles) for _ in range(count)]
            T.copy(tiles[-1], X[b * 32, 0])

    return program


def measure(make: Callable[[int], Any], count: int) -> tuple[float, float, float, float]:
    """Seconds in all, in the checks and outside NVRTC; and the growth of the peak memory in MiB."""
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    tw.compile(make(count), target="cuda -arch=sm_90a")
    compiled, peak = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    program = make(count)
    tw.compile(program, target="sim -arch=sm_90a").get_kernel_source()
    lowered = time.process_time()
    _native.examine(program._function, [], False)
    checks = time.process_time() - lowered
    return compiled - start, checks, lowered - compiled, (peak - before) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    counts, runs = ((2,), 1) if parser.parse_args().quick else ((10, 100), 3)
    os.environ["TILEWRIGHT_DISABLE_FILE_CACHING"] = "1"
    for make in (layers, stencils):
        for count in counts:
            with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
                results = pool.starmap(measure, [(make, count)] * runs, chunksize=1)
            total, checks, own, memory = map(statistics.median, zip(*results, strict=True))
            print(
                f"{count:4} {make.__name__:9}{total:6.2f} s, {own:.3f} s without NVRTC, "
                f"checks {checks / total:.1%}, {memory:.0f} MiB"
            )


if __name__ == "__main__":
    main()
