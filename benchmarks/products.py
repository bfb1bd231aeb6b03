"""Products on the GPU, beside cuBLAS; and for 8-bit floats, beside torch's own."""

import itertools
import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from shapes import FORMS, random_shapes
from timing import Comparison, check, compare, gpu_timer, host_timer

from tilewright import ops

Rows = Iterator[tuple[str, Comparison]]
LLAMA_LAYERS = (6144, 4096), (4096, 4096), (14336, 4096), (4096, 14336)
SQUARES = [(n, n, n) for n in (1024, 2048, 3072, 4096, 8192)]
LAYERS = [(tokens, *layer) for tokens in (16, 128, 1024, 4096) for layer in LLAMA_LAYERS]
RAGGED = [(4000, 4008, 4104), (3001, 5000, 2072)]
NARROW = [(4096, 4096, 4096), (8192, 8192, 8192), *((m, 14336, 4096) for m in (16, 128, 1024))]


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def bfloat16(rounds: int) -> Rows:
    """A is (M, K) and B is (N, K), as in a linear layer."""
    timer = gpu_timer()
    for M, N, K in dict.fromkeys(SQUARES + LAYERS + RAGGED):
        a, b, c = normal(M, K), normal(N, K).T, normal(M, N).fill_(torch.nan)
        ours = partial(ops.matmul, a, b, out=c)
        check(ours(), a.double() @ b.double(), 3e-3)
        yield f"{M} x {N} x {K}", compare(ours, partial(torch.matmul, a, b, out=c), timer, rounds)


def operands(M: int, N: int, K: int, form: str) -> tuple[torch.Tensor, torch.Tensor]:
    a = normal(K, M).T if form == "A^T B" else normal(M, K)
    return a, normal(N, K).T if form == "A B^T" else normal(K, N)


def any_shape(rounds: int) -> Rows:
    timer, shapes = gpu_timer(5), list(itertools.islice(random_shapes(random.getrandbits(32)), 200))
    with ThreadPoolExecutor() as pool:  # To compile on all cores.
        list(pool.map(lambda shape: ops.matmul(*operands(*shape)).shape, shapes))
    for M, N, K, form in shapes:
        (a, b), c = operands(M, N, K, form), normal(M, N).fill_(torch.nan)
        ours, peer = (partial(matmul, a, b, out=c) for matmul in (ops.matmul, torch.matmul))
        check(ours().float(), a.float() @ b.float(), 3e-3)
        yield f"{M} x {N} x {K}, {form}", compare(ours, peer, timer, rounds)


def float32(rounds: int) -> Rows:
    """A label ends in our error against float64, over that of cuBLAS."""
    timer = gpu_timer(5)
    for M, N, K in (*SQUARES[1:], *RAGGED):
        for form in FORMS:
            a, b = (x.float().normal_() for x in operands(M, N, K, form))
            ours, peer = (partial(matmul, a, b) for matmul in (ops.matmul, torch.matmul))
            expected = a.double() @ b.double()
            check(ours(), expected, 1e-6)
            error = (ours() - expected).norm() / (peer() - expected).norm()
            yield f"{M} x {N} x {K}, {form}: {error:.2f}", compare(ours, peer, timer, rounds)


def host_time(rounds: int) -> Rows:
    timer = host_timer(torch.cuda.synchronize)
    x, weight, bias = normal(1, 16, 512), normal(512, 512), normal(512)
    for label, arguments in ("plain", (x, weight)), ("with a bias", (x, weight, bias)):
        ours, peer = (partial(f, *arguments) for f in (ops.linear, torch.nn.functional.linear))
        check(ours(), peer(), 1e-2)
        yield label, compare(ours, peer, timer, rounds)


def float8(rounds: int) -> Rows:
    timer = gpu_timer()
    for M, N, K in NARROW:
        a, b = (normal(rows, K).to(torch.float8_e4m3fn) for rows in (M, N))
        shapes = {
            "tensor": [(), ()],
            "row": [(M,), (N,)],
            "block": [(K // 128, M), (N // 128, K // 128)],
        }
        for scaling, pair in shapes.items():
            left, right = (torch.rand(shape, device="cuda") + 0.5 for shape in pair)
            if scaling == "block":
                left = left.T
                each = left.repeat_interleave(128, 1), right.kron(right.new_ones(128, 128))
                theirs = left, right.T
            else:
                each = left.reshape(-1, 1), right.reshape(-1, 1)
                theirs = (left, right) if scaling == "tensor" else (each[0], each[1].T)
            c = normal(M, N).fill_(torch.nan)
            ours = partial(ops.scaled_matmul, a, b, left, right, out=c)
            check(ours(), (a.double() * each[0]) @ (b.double() * each[1]).T, 3e-3)
            peer = partial(torch._scaled_mm, a, b.T, *theirs, out_dtype=torch.bfloat16, out=c)
            yield f"{M} x {N} x {K}, by {scaling}", compare(ours, peer, timer, rounds)
