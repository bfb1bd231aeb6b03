"""The operations on the CPU, beside NumPy's OpenBLAS and torch on the same cores.

Alone, `python benchmarks/cpu.py` makes those of run.py's tables that are here.
"""

import os
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

# These slow a current OpenBLAS down, and it reads them when NumPy is imported.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import numpy as np
from programs import gemm
from timing import Comparison, Run, check, compare, cpu_timer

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


def random_shapes(count: int) -> Iterator[tuple[Shape, bool]]:
    """M, N and K, and whether B is transposed. The rows go from 1 to 4096, evenly in octaves."""
    for number in range(count):
        M = int(2 ** (12 * (number + random.random()) / count))
        N, K = (8 * round(2 ** random.uniform(6, 9.5)) for _ in range(2))
        yield (M, N, K), number % 2 == 0


def _versus_onednn(product_for: Callable[..., Run], rounds: int) -> Rows:
    """`product_for(a, b, c)` gives what is timed."""
    import torch

    timer = cpu_timer(3)
    for (M, N, K), transposed in random_shapes(24):
        a, b = torch.randn(M, K).bfloat16(), torch.randn(N, K).bfloat16().T
        b = b if transposed else b.contiguous()
        ours, theirs = torch.full((2, M, N), torch.nan, dtype=torch.bfloat16)
        runs = product_for(a, b, ours), partial(torch.matmul, a, b, out=theirs)
        runs[0]()
        check(ours.float(), a.float() @ b.float(), 3e-3)
        yield _label((M, N, K)) + ", A B" + "^T" * transposed, compare(*runs, timer, rounds)


def bfloat16(rounds: int) -> Rows:
    return _versus_onednn(lambda a, b, c: partial(tw.ops.matmul, a, b, out=c), rounds)


def _even_part(size: int, most: int, unit: int) -> int:
    return tw.cdiv(size, tw.cdiv(size, most) * unit) * unit


def plain_bfloat16(rounds: int) -> Rows:
    """The README's program, with tiles of up to 512 x 512 x 256 that divide it evenly."""

    def product_for(a: Any, b: Any, c: Any) -> Run:
        (M, N), K, transposed = c.shape, len(b), not b.is_contiguous()
        tile = _even_part(M, 512, 1), _even_part(N, 512, 32), _even_part(K, 256, 32)
        program = gemm(M, N, K, "bfloat16", tile, transpose_B=transposed)
        return partial(
            tw.compile(program, target="cpu"), a, b.T if transposed else b, c[0].clone(), c
        )

    return _versus_onednn(product_for, rounds)


def int8(rounds: int) -> Rows:
    """The peer leaves its sums as int32, while ours are scaled and stored as float32."""
    import torch

    timer, one = cpu_timer(3), torch.ones(1)
    for (M, N, K), _ in random_shapes(12):
        a, b = (torch.randint(-128, 128, (rows, K), dtype=torch.int8) for rows in (M, N))
        c, sums = torch.full((M, N), torch.nan), torch.empty((M, N), dtype=torch.int32)
        ours = partial(tw.ops.scaled_matmul, a, b, one, one, out_dtype="float32", out=c)
        check(ours(), a.double() @ b.double().T, 1e-7)
        yield (
            _label((M, N, K)),
            compare(ours, partial(torch._int_mm, a, b.T, out=sums), timer, rounds),
        )


if __name__ == "__main__":
    import run

    for table in run.TABLES.values():
        if table.module == "cpu" and all(map(run.is_present, table.needs)):
            run.measure(table, 7)
