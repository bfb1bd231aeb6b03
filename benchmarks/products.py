"""Products on the GPU, beside cuBLAS; and for 8-bit floats, beside torch's own."""

import itertools
import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from shapes import FORMS, random_shapes
from timing import Comparison, check, compare, gpu_timer, graphed, host_timer

from tilewright import ops

Rows = Iterator[tuple[str, Comparison]]
LLAMA_LAYERS = (6144, 4096), (4096, 4096), (14336, 4096), (4096, 14336)
SQUARES = [(n, n, n) for n in (1024, 2048, 3072, 4096, 8192)]
LAYERS = [(tokens, *layer) for tokens in (16, 128, 1024, 4096) for layer in LLAMA_LAYERS]
RAGGED = [(4000, 4008, 4104), (3001, 5000, 2072)]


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


def large_shapes(least: int, count: int) -> list[tuple[int, ...]]:
    """In multiples of 256, up to three times `least`."""
    return [tuple(random.randrange(least, 3 * least, 256) for _ in "mnk") for _ in range(count)]


def float32(rounds: int) -> Rows:
    """A label ends in our error against float64 over cuBLAS's: on plain data, on badly scaled
    data, and on the same made so small that no tile is computed again."""
    timer = gpu_timer(3)
    for (M, N, K), form in zip([SQUARES[1], *large_shapes(2048, 11)], itertools.cycle(FORMS)):
        a, b = (x.float().normal_() for x in operands(M, N, K, form))
        errors = []
        for spread, shift in (0, 0), (8, 0), (8, -24):
            x, y = (t * (spread * torch.randn_like(t) + shift).exp2() for t in (a, b))
            expected = x.double() @ y.double()
            check(ops.matmul(x, y), expected, 1e-6)
            errors.append((ops.matmul(x, y) - expected).norm() / (x @ y - expected).norm())
        ours, peer = (partial(matmul, a, b) for matmul in (ops.matmul, torch.matmul))
        label = f"{M} x {N} x {K}, {form}: " + ", ".join(f"{error:.2f}" for error in errors)
        yield label, compare(ours, peer, timer, rounds)


def sparse(rounds: int) -> Rows:
    """cuSPARSELt takes the algorithm that its own search finds."""
    timer = gpu_timer(5)
    layers = [
        (8 * random.randint(*ends), *layer)
        for ends in ((1, 16), (64, 1024))
        for layer in LLAMA_LAYERS
    ]
    for M, N, K in layers + large_shapes(4096, 4):
        x, groups = normal(M, K), normal(N, K // 4, 4)
        weight = groups.scatter(-1, groups.abs().topk(2, largest=False).indices, 0).flatten(1)
        packed = torch._cslt_compress(weight)
        ours = partial(ops.sparse_linear, x, *ops.sparsify(weight))
        best = torch._cslt_sparse_mm_search(packed, x.T, transpose_result=True)
        peer = partial(torch._cslt_sparse_mm, packed, x.T, transpose_result=True, alg_id=best)
        for run in (ours, peer):
            check(run().float(), x.float() @ weight.float().T, 3e-3)
        yield f"{M} x {N} x {K}", compare(graphed(ours), graphed(peer), timer, rounds)


def host_time(rounds: int) -> Rows:
    timer = host_timer(torch.cuda.synchronize)
    x, weight, bias = normal(1, 16, 512), normal(512, 512), normal(512)
    for label, arguments in ("plain", (x, weight)), ("with a bias", (x, weight, bias)):
        ours, peer = (partial(f, *arguments) for f in (ops.linear, torch.nn.functional.linear))
        check(ours(), peer(), 1e-2)
        yield label, compare(ours, peer, timer, rounds)


def float8(rounds: int) -> Rows:
    timer = gpu_timer(5)
    for M, N, K in [SQUARES[3], *large_shapes(4096, 5)]:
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
