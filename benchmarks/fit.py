"""Times the ready GEMM in many tilings, and fits the constants of its cost model to those times.

    python benchmarks/fit.py measure   # On a Hopper GPU. It writes gemm_times.csv.
    python benchmarks/fit.py fit       # On any machine, with scipy. It prints the constants.

The model is `gemm_time` in src/cost. The shapes that are held out judge it, and are never fitted.
"""

import argparse
import csv
import itertools
import math
import random
import re
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from shapes import Shape, random_shapes
from timing import Run, Timer, check, gpu_timer

from tilewright import _native
from tilewright._native import GemmCosts

TIMES = Path(__file__).with_name("gemm_times.csv")
HOPPER = "sm_90a", 132
SHAPES, SEED, MOST_TIMED = 1000, 3, 32
CONSTANTS = [name for name in vars(GemmCosts) if not name.startswith("_")]

Tiling = tuple[int, ...]
"""M, N, K, stages, threads, splits, the cluster's M and N, and the parts."""


def problem_of(shape: Shape) -> tuple[int, ...]:
    """The matrices, M, N, K, an element's bytes; and each operand's alignment and orientation."""
    m, n, k, form = shape
    operands = (m, form == "A^T B"), (n, form != "A B^T")
    lies = (x for own, first in operands for x in (math.gcd(128, 2 * (own if first else k)), first))
    return 1, m, n, k, 2, *lies


def candidates(shape: Shape) -> list[Tiling]:
    return _native.gemm_tilings(problem_of(shape), HOPPER)


def predict(shape: Shape, tilings: list[Tiling], costs: GemmCosts) -> list[float]:
    problem = problem_of(shape)
    return [_native.gemm_time(problem, tiling, HOPPER, costs) for tiling in tilings]


class Sample(NamedTuple):
    """The microseconds that one shape took."""

    shape: Shape
    cublas: float
    times: dict[Tiling, float]


def write(samples: list[Sample], path: Path) -> None:
    """A column has the times of one tile, each after its number of parts."""
    tiles = sorted({tiling[:-1] for sample in samples for tiling in sample.times})
    names = ["{}x{}x{}/{}/{}/{}/{}x{}".format(*tile) for tile in tiles]
    with path.open("w") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow([*Shape._fields, "cublas", *names])
        for shape, cublas, times in samples:
            cells = (
                " ".join(f"{own[-1]}:{t:.4g}" for own, t in times.items() if own[:-1] == tile)
                for tile in tiles
            )
            table.writerow([*shape, f"{cublas:.4g}", *cells])


def read(path: Path) -> dict[str, list[Sample]]:
    """Every second shape is held out. Tilings that are no longer offered are left out."""
    header, *rows = csv.reader(path.read_text().splitlines())
    tiles = [tuple(map(int, re.findall(r"\d+", name))) for name in header[5:]]
    samples = []
    for m, n, k, form, cublas, *cells in rows:
        times = {
            (*tile, int(parts)): float(t)
            for tile, cell in zip(tiles, cells, strict=True)
            for parts, t in re.findall(r"(\d+):(\S+)", cell)
        }
        shape = Shape(int(m), int(n), int(k), form)
        if offered := {tiling: times[tiling] for tiling in candidates(shape) if tiling in times}:
            samples.append(Sample(shape, float(cublas), offered))
    return {"fitted": samples[::2], "held out": samples[1::2]}


def worth_timing(shape: Shape) -> list[Tiling]:
    """The candidates that the model finds most hopeful, but for those that are far too tall."""
    tilings = [tiling for tiling in candidates(shape) if tiling[0] < 2 * max(shape.m, 16)]
    ranked = sorted(zip(predict(shape, tilings, GemmCosts()), tilings, strict=True))
    return [tiling for t, tiling in ranked[:MOST_TIMED] if t < 1.6 * ranked[0][0]]


def runs_of(shape: Shape, tilings: list[Tiling]) -> tuple[Any, list[Run]]:
    """A result, and what computes it: first cuBLAS, and then each tiling."""
    import torch
    from products import normal, operands

    (a, b), c = operands(*shape), normal(shape.m, shape.n)

    def ours(tiling: Tiling) -> None:
        _native.overrule_gemm_tiling(tiling)
        _native.ops.matmul(a, b, None, None, c)

    return c, [partial(torch.matmul, a, b, out=c), *(partial(ours, tiling) for tiling in tilings)]


def compile_for(shapes: list[Shape]) -> None:
    """Sizes are dynamic, so a small call compiles the kernel that serves them all."""
    needed = {(s.form, (*t[:-1], min(t[-1], 2))) for s in shapes for t in worth_timing(s)}
    calls = [runs_of(Shape(256, 256, 256, form), [tiling])[1][-1] for form, tiling in needed]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda call: call(), calls))


def sample_of(shape: Shape, timer: Timer, rounds: int = 3) -> Sample:
    tilings = worth_timing(shape)
    c, runs = runs_of(shape, tilings)
    expected = runs[0]().clone()
    for run in runs[1:]:
        c.fill_(math.nan)
        run()
        check(c, expected, 1e-2)
    times: dict[Run, list[float]] = {run: [] for run in runs}
    for _ in range(rounds):
        for run in random.sample(runs, len(runs)):
            times[run].append(timer(run) * 1e6)
    cublas, *ours = map(statistics.median, times.values())
    return Sample(shape, cublas, dict(zip(tilings, ours, strict=True)))


def measure(seconds: float) -> list[Sample]:
    deadline = time.monotonic() + seconds
    shapes = list(itertools.islice(random_shapes(SEED), SHAPES))
    compile_for(shapes)
    timer = gpu_timer(calls=3)
    return [sample_of(shape, timer) for shape in shapes if time.monotonic() < deadline]


def errors(sample: Sample, costs: GemmCosts) -> np.ndarray:
    """The logarithm of each tiling's predicted time over its measured one."""
    predicted = predict(sample.shape, list(sample.times), costs)
    return np.log(np.divide(predicted, list(sample.times.values())))


def fit(samples: list[Sample]) -> GemmCosts:
    """Fast tilings count most. An error that all of a shape's share spoils no choice, so less."""
    from scipy.optimize import least_squares

    times = [np.array(list(sample.times.values())) for sample in samples]
    weights = [(each.min() / each) ** 2 for each in times]

    def scaled(logarithms: np.ndarray) -> GemmCosts:
        costs = GemmCosts()
        for name, factor in zip(CONSTANTS, np.exp(logarithms), strict=True):
            setattr(costs, name, getattr(costs, name) * factor)
        return costs

    def residuals(logarithms: np.ndarray) -> np.ndarray:
        costs, parts = scaled(logarithms), []
        for sample, weight in zip(samples, weights, strict=True):
            error = errors(sample, costs)
            parts.append(weight * (error - 0.7 * np.average(error, weights=weight**2)))
        return np.concatenate(parts)

    start = np.zeros(len(CONSTANTS))
    return scaled(least_squares(residuals, start, loss="soft_l1", f_scale=0.05).x)


class Quality(NamedTuple):
    errors: np.ndarray
    """Of each predicted time, as a fraction of the measured one."""
    over_best: list[float]
    """For each shape, the time of the model's choice over that of the fastest tiling."""
    over_cublas: list[float]


def judge(samples: list[Sample], costs: GemmCosts) -> Quality:
    over_best, over_cublas = [], []
    for shape, cublas, times in samples:
        chosen = times[_native.best_gemm_tiling(problem_of(shape), list(times), HOPPER, costs)]
        over_best.append(chosen / min(times.values()))
        over_cublas.append(chosen / cublas)
    logarithms = np.concatenate([errors(sample, costs) for sample in samples])
    return Quality(abs(np.expm1(logarithms)), over_best, over_cublas)


def report(name: str, quality: Quality) -> None:
    median, high = np.percentile(quality.errors, (50, 95))
    print(f"{len(quality.over_best)} shapes {name}")
    print(f"  error of a time:    median {median:.1%}, 95th percentile {high:.1%}")
    for peer, ratios in ("best:  ", quality.over_best), ("cuBLAS:", quality.over_cublas):
        mean, high = statistics.geometric_mean(ratios), np.percentile(ratios, 95)
        spread = f"95th percentile {high:.2f}, worst {max(ratios):.2f}"
        print(f"  choice over {peer} geometric mean {mean:.3f}, {spread}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("command", choices=["measure", "fit"])
    parser.add_argument("--csv", type=Path, default=TIMES, help="the file of times")
    parser.add_argument("--seconds", type=float, default=math.inf, help="when to stop measuring")
    arguments = parser.parse_args()
    if arguments.command == "measure":
        write(measure(arguments.seconds), arguments.csv)
        return
    samples = read(arguments.csv)
    costs = fit(samples["fitted"])
    for name in CONSTANTS:
        print(f"    .{name} = {getattr(costs, name):.3g},")
    for name, part in samples.items():
        report(name, judge(part, costs))


if __name__ == "__main__":
    main()
