"""The one way to time: beside a peer, in turns, from cold caches."""

import functools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Run = Callable[[], object]
Timer = Callable[[Run], float]


@dataclass(frozen=True)
class Comparison:
    """The seconds that a call took in each round."""

    ours: list[float]
    peer: list[float]

    @property
    def speedups(self) -> list[float]:
        return [peer / ours for ours, peer in zip(self.ours, self.peer, strict=True)]

    @property
    def seconds(self) -> tuple[float, float]:
        return statistics.median(self.ours), statistics.median(self.peer)


def check(result: Any, expected: Any, tolerance: float) -> None:
    """Stops unless the norm of the error is small beside that of the expected result."""
    error = float(((result - expected) ** 2).sum() ** 0.5 / (expected**2).sum() ** 0.5)
    if not error < tolerance:
        raise SystemExit(f"wrong result: relative error {error}")


def check_equal(result: Any, expected: Any) -> None:
    if result.shape != expected.shape or not (result == expected).all():
        raise SystemExit("wrong result: it differs from the reference")


def summary(ratios: list[float]) -> str:
    return f"{statistics.median(ratios):.3f} ({min(ratios):.2f}-{max(ratios):.2f})"


def compare(ours: Run, peer: Run, timer: Timer, rounds: int = 7) -> Comparison:
    """Times both in every round, and lets them take turns at going first."""
    result = Comparison([], [])
    turns = [(ours, result.ours), (peer, result.peer)]
    for _ in range(rounds):
        for run, times in turns:
            times.append(timer(run))
        turns.reverse()
    return result


def gpu_timer(calls: int = 30) -> Timer:
    """The median device time of a call, from a cold and clean L2 cache.

    The cache is filled by reading before each call, which then has nothing to write back.
    """
    import torch

    erase = torch.zeros(64 << 20, device="cuda").sum

    def timer(run: Run) -> float:
        run()
        spans = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(calls)]
        for start, end in spans:
            erase()
            start.record()
            run()
            end.record()
        torch.cuda.synchronize()
        return float(statistics.median(start.elapsed_time(end) for start, end in spans)) / 1e3

    return timer


def graphed(run: Run) -> Run:
    """Its kernels in a CUDA graph, so that the host has no part in their time."""
    import torch

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run()
    with torch.cuda.graph(graph, stream=stream):
        run()
    return functools.partial(lambda _operands: graph.replay(), run)


def copy_with_traffic(traffic: int) -> Run:
    """A copy on the GPU that reads and writes so many bytes in all."""
    import torch

    source = torch.empty(traffic // 8, device="cuda").normal_()
    return functools.partial(torch.empty_like(source).copy_, source)


def cpu_timer(calls: int = 5) -> Timer:
    """The median wall time of a call, with the caches overwritten before each."""
    import numpy as np

    eraser = np.empty(256 << 20, dtype=np.uint8)

    def timer(run: Run) -> float:
        time.sleep(0.3)  # The other side's threads spin for a while after its last call.
        run()
        times = []
        for _ in range(calls):
            np.add(eraser, 1, out=eraser)
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        return statistics.median(times)

    return timer


def wall_timer(finish: Run, calls: int = 300) -> Timer:
    """The time of a call in a long run of them, whether the host or the GPU sets the pace."""

    def timer(run: Run) -> float:
        run()
        finish()
        start = time.perf_counter()
        for _ in range(calls):
            run()
        finish()
        return (time.perf_counter() - start) / calls

    return timer


def host_timer(finish: Run, calls: int = 200, batches: int = 15) -> Timer:
    """The time for which a call holds its caller, in batches too short to fill the GPU's queue."""

    def timer(run: Run) -> float:
        times = []
        for _ in range(batches):
            finish()
            start = time.perf_counter()
            for _ in range(calls):
                run()
            times.append((time.perf_counter() - start) / calls)
        return statistics.median(times)

    return timer
