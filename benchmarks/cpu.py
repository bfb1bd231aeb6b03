"""The operations on the CPU, beside NumPy's OpenBLAS and torch on the same cores.

Alone, `python benchmarks/cpu.py` makes those of run.py's tables that are here.
"""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

# These slow a current OpenBLAS down, and it reads them when NumPy is imported.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import numpy as np
from timing import Comparison, check, compare, cpu_timer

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


def _versus_openblas(shape: Shape, transposed: bool, rounds: int) -> tuple[str, Comparison]:
    M, N, K = shape
    a, b = _random(M, K), _random(N, K).T if transposed else _random(K, N) + 0.5
    ours, theirs = np.full((2, M, N), np.nan, np.float32)
    runs = partial(tw.ops.matmul, a, b, out=ours), partial(np.matmul, a, b, out=theirs)
    check(runs[0](), a.astype(np.float64) @ b, 1e-5)
    timer = cpu_timer(calls=1 if M * N * K > 2**34 else 5)
    return _label(shape), compare(*runs, timer, rounds)


def matmul(rounds: int) -> Rows:
    for shape in PRODUCTS:
        yield _versus_openblas(shape, False, rounds)


def linear(rounds: int) -> Rows:
    for shape in LAYERS:
        yield _versus_openblas(shape, True, rounds)


def attention(rounds: int) -> Rows:
    import torch

    attend = torch.nn.functional.scaled_dot_product_attention
    for shape in HEADS:
        q, k, v = torch.from_numpy(_random(3, *shape))
        for causal in (False, True):
            ours = partial(tw.ops.attention, q, k, v, causal=causal)
            exact = attend(q.double(), k.double(), v.double(), is_causal=causal)
            check(ours(out=torch.full_like(q, torch.nan)), exact, 1e-5)
            peer = partial(attend, q, k, v, is_causal=causal)
            result = compare(ours, peer, cpu_timer(), rounds)
            yield _label(shape) + ", causal" * causal, result


def bfloat16(rounds: int) -> Rows:
    """The peer is the same product for `avx512`, which widens its operands to float32."""
    import torch

    def linear_for(arch: str, a: Any, b: Any) -> Any:
        os.environ["TILEWRIGHT_ARCH"] = arch
        try:
            return tw.ops.linear(a, b)
        finally:
            del os.environ["TILEWRIGHT_ARCH"]

    for n in (1024, 2048):
        a, b = torch.from_numpy(_random(2, n, n)).bfloat16()
        runs = [partial(linear_for, arch, a, b) for arch in ("avx512bf16", "avx512")]
        for product in runs:
            check(product(), a.double() @ b.double().T, 4e-3)
        yield _label((n, n, n)), compare(runs[0], runs[1], cpu_timer(), rounds)


if __name__ == "__main__":
    import run

    for table in run.TABLES.values():
        if table.module == "cpu" and all(map(run.is_present, table.needs)):
            run.measure(table, 7)
