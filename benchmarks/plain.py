"""Plain programs, as a user would write them, on large shapes that are drawn at random."""

import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import programs
import spellings
import torch
from attention import cudnn
from timing import Comparison, check, compare, gpu_timer

import tilewright as tw

Rows = Iterator[tuple[str, Comparison]]
normal = partial(torch.randn, device="cuda", dtype=torch.bfloat16)


def size(least: int, most: int, step: int) -> int:
    """Each doubling is as likely as the next."""
    return round(least * (most / least) ** random.random() / step) * step


def gemm(rounds: int) -> Rows:
    timer = gpu_timer(8)
    cases = [
        ([size(2048, 16384, step) for _ in "MNK"], transposed)
        for step in (1024, 256, 64, 8) * 3
        for transposed in (True, False)
    ]
    made = [programs.gemm(*shape, "bfloat16", (128, 256, 64), transpose_B=t) for shape, t in cases]
    with ThreadPoolExecutor() as pool:
        kernels = list(pool.map(partial(tw.compile, target="cuda"), made))
    for ((M, N, K), transposed), kernel in zip(cases, kernels, strict=True):
        a, b, c = normal(M, K), normal((N, K) if transposed else (K, N)), normal(M, N)
        ours = partial(kernel, a, b, normal(N), c.fill_(torch.nan))
        peer = partial(torch.matmul, a, b.T if transposed else b, out=normal(M, N))
        ours()
        check(c.float(), peer().float(), 4e-3)
        yield f"{M} x {N} x {K}, A B{'^T' * transposed}", compare(ours, peer, timer, rounds)


def attention(rounds: int) -> Rows:
    timer = gpu_timer(8)
    lengths = [size(1024, 16384, step) for step in (1024, 128, 8) * 4]
    shapes = [
        (size(2**17, 2**19, length) // length, length, head)
        for length, head in zip(lengths, (64, 128) * 6, strict=True)
    ]
    made = [spellings.attention(*shape) for shape in shapes]
    fast = {tw.PassConfigKey.TL_ENABLE_FAST_MATH: True}
    with ThreadPoolExecutor() as pool:
        kernels = list(pool.map(partial(tw.compile, target="cuda", pass_configs=fast), made))
    for shape, kernel in zip(shapes, kernels, strict=True):
        q, k, v, out = normal(4, *shape)
        documents = torch.zeros(shape[1], device="cuda", dtype=torch.int32)
        ours = partial(kernel, q, k, v, documents, out.fill_(torch.nan))
        peer = partial(cudnn, q[None], k[None], v[None], True)
        ours()
        check(out.float(), peer()[0].float(), 6e-3)
        yield " x ".join(map(str, shape)), compare(ours, peer, timer, rounds)
