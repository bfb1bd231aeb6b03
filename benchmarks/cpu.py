"""The operations on the CPU in float32, beside NumPy's OpenBLAS and torch on the same cores.

    python benchmarks/cpu.py [matmul] [linear] [attention] [bfloat16] [--quick]

Each result is checked before it is timed. A ratio is the median over the rounds, then their least
and greatest.
"""

import argparse
import os
import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

# These slow a current OpenBLAS down, and it reads them when NumPy is imported.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import numpy as np
from timing import Comparison, check, compare, cpu_timer, summary

import tilewright as tw

Rows = Iterator[tuple[str, Comparison]]
Shape = tuple[int, int, int]

PRODUCTS = [*((n, n, n) for n in (256, 512, 1024, 2048, 4096)), (16, 4096, 4096), (4096, 64, 4096)]
LAYERS = [*((m, 14336, 4096) for m in (1, 4, 16, 128)), (1, 49152, 576), (1000, 1000, 1000)]
HEADS = [(1, 8, 1024, 64), (1, 8, 2048, 128)]


def _random(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def _label(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))


def _versus_openblas(shape: Shape, transposed: bool, quick: bool) -> tuple[str, Comparison]:
    M, N, K = shape
    a, b = _random(M, K), _random(N, K).T if transposed else _random(K, N) + 0.5
    ours, theirs = np.full((2, M, N), np.nan, np.float32)
    runs = partial(tw.ops.matmul, a, b, out=ours), partial(np.matmul, a, b, out=theirs)
    check(runs[0](), a.astype(np.float64) @ b, 1e-5)
    timer = cpu_timer(calls=1 if M * N * K > 2**34 else 5)
    return _label(shape), compare(*runs, timer, rounds=1 if quick else 7)


def matmul(quick: bool = False) -> Rows:
    """A B over OpenBLAS, M x N x K"""
    for shape in PRODUCTS[:1] if quick else PRODUCTS:
        yield _versus_openblas(shape, False, quick)


def linear(quick: bool = False) -> Rows:
    """A B^T over OpenBLAS, M x N x K"""
    for shape in [(1, 256, 256)] if quick else LAYERS:
        yield _versus_openblas(shape, True, quick)


def attention(quick: bool = False) -> Rows:
    """Attention over torch's, batch x heads x length x size"""
    import torch

    attend = torch.nn.functional.scaled_dot_product_attention
    for shape in [(1, 2, 128, 64)] if quick else HEADS:
        q, k, v = torch.from_numpy(_random(3, *shape))
        for causal in (False, True):
            ours = partial(tw.ops.attention, q, k, v, causal=causal)
            exact = attend(q.double(), k.double(), v.double(), is_causal=causal)
            check(ours(out=torch.full_like(q, torch.nan)), exact, 1e-5)
            peer = partial(attend, q, k, v, is_causal=causal)
            result = compare(ours, peer, cpu_timer(), rounds=1 if quick else 7)
            yield _label(shape) + ", causal" * causal, result


def bfloat16(quick: bool = False) -> Rows:
    """A B^T in bfloat16 over the same with -arch=avx512, which widens the operands to float32"""
    import torch

    def without_dot_products(a: Any, b: Any) -> Any:
        os.environ["TILEWRIGHT_ARCH"] = "avx512"
        try:
            return tw.ops.linear(a, b)
        finally:
            del os.environ["TILEWRIGHT_ARCH"]

    with open("/proc/cpuinfo") as processors:
        if "avx512_bf16" not in processors.read() or "TILEWRIGHT_ARCH" in os.environ:
            return
    for n in (256,) if quick else (1024, 2048):
        a, b = torch.from_numpy(_random(2, n, n)).bfloat16()
        runs = partial(tw.ops.linear, a, b), partial(without_dot_products, a, b)
        for run in runs:
            check(run(), a.double() @ b.double().T, 4e-3)
        yield _label((n, n, n)), compare(*runs, cpu_timer(), rounds=1 if quick else 7)


def main() -> None:
    tables = {table.__name__: table for table in (matmul, linear, attention, bfloat16)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="name", help=", ".join(tables))
    parser.add_argument("--quick", action="store_true", help="one small shape, one round")
    options = parser.parse_args()
    if unknown := set(options.names) - set(tables):
        parser.error(f"unknown table {min(unknown)!r}; the known ones are {', '.join(tables)}")

    for name in options.names or tables:
        print(tables[name].__doc__)
        medians = []
        for label, result in tables[name](options.quick):
            medians.append(statistics.median(result.speedups))
            times = " against ".join(f"{seconds * 1e3:.3g}" for seconds in result.seconds)
            print(f"  {label:28} {summary(result.speedups)}  {times} ms", flush=True)
        if medians:
            print(f"  {'Geometric mean':28} {statistics.geometric_mean(medians):.3f}")


if __name__ == "__main__":
    main()
