"""PolyBench after `.auto()`, beside the same loops from g++ and from Polly."""

import ctypes
import functools
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polybench
from timing import Comparison, check

import tilewright as tw

Rows = Iterator[tuple[str, Comparison]]
SERIAL = ("g++",)
POLLY = ("clang++-19", "-mllvm", "-polly", "-mllvm", "-polly-parallel", "-lgomp")
PATIENCE = 2.0
"""Once a row has taken so many seconds, it gets no more rounds."""


@functools.cache
def library(compiler: tuple[str, ...]) -> ctypes.CDLL:
    source = Path(__file__).with_name("polybench.cpp")
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O3", "-march=native", "-shared", "-fPIC", "-o", f"{folder}/peer.so"]
        subprocess.run([compiler[0], source, *compiler[1:], *flags], check=True)
        return ctypes.CDLL(f"{folder}/peer.so")


def timed(
    run: Callable[..., object], inputs: list[Any], finish: Callable[[], object]
) -> tuple[float, list[Any]]:
    """The time of a call on copies of the inputs, and what those then hold."""
    arrays = [x.copy() if isinstance(x, np.ndarray) else x.clone() for x in inputs]
    time.sleep(0.05)  # The other side's threads spin for a while after its last call.
    finish()
    start = time.perf_counter()
    run(*arrays)
    finish()
    return time.perf_counter() - start, arrays


def beside(compiler: tuple[str, ...], target: str, rounds: int) -> Rows:
    for make, sizes in polybench.LARGE.items():
        kernel = tw.loops.Schedule(make(*sizes)).auto(target, verbose=False).compile(target)
        random = np.random.default_rng(0)
        inputs = placed = [random.random(param.shape) for param in kernel.params]
        if make is polybench.lu:
            inputs[0] += sizes[0] * np.eye(sizes[0])
        finish: Callable[[], object] = tuple
        if target == "cuda":
            import torch

            placed, finish = [torch.from_numpy(x).cuda() for x in inputs], torch.cuda.synchronize
        function = getattr(library(compiler), make.__name__)

        def peer(*arrays: np.ndarray, function: Any = function) -> None:
            function(*(ctypes.c_void_p(x.ctypes.data) for x in arrays))

        results = [
            x if target == "cpu" else x.cpu().numpy() for x in timed(kernel, placed, finish)[1]
        ]
        times = Comparison([], [])
        while len(times.ours) < rounds and sum(times.ours + times.peer) < PATIENCE:
            seconds, expected = timed(peer, inputs, finish)
            for result, right in zip(results, expected, strict=True):
                check(result, right, 1e-11)
            times.peer.append(seconds)
            times.ours.append(timed(kernel, placed, finish)[0])
        yield make.__name__, times


on_cpu = functools.partial(beside, SERIAL, "cpu")
beside_polly = functools.partial(beside, POLLY, "cpu")
on_gpu = functools.partial(beside, SERIAL, "cuda")
