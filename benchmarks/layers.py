"""A matrix product and convolutions as loop nests, beside the libraries."""

import os
import runpy
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

# These slow a current OpenBLAS down, and it reads them when NumPy is imported.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import numpy as np
from timing import Comparison, check, compare, cpu_timer, gpu_timer

import tilewright as tw
import tilewright.language as T

Rows = Iterator[tuple[str, Comparison]]


def example(name: str) -> dict[str, Any]:
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))


def matmul(M: int, N: int, K: int, dtype: str, target: str) -> Any:
    @T.prim_func
    def matmul(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), dtype)):
        for i, j in T.grid(M, N):
            C[i, j] = 0
            for k in T.serial(K):
                C[i, j] += A[i, k] * B[k, j]

    return tw.loops.Schedule(matmul).auto(target, verbose=False).compile(target)


def matmul_on_cpu(rounds: int) -> Rows:
    for n in (512, 1024, 1500, 2048):
        a, b = np.random.default_rng(n).standard_normal((2, n, n), dtype=np.float32)
        ours, theirs = np.full((2, n, n), np.nan, np.float32)
        run = partial(matmul(n, n, n, "float32", "cpu"), a, b, ours)
        run()
        check(ours, a.astype(np.float64) @ b, 1e-5)
        yield f"{n}^3", compare(run, partial(np.matmul, a, b, out=theirs), cpu_timer(), rounds)


def matmul_on_gpu(rounds: int) -> Rows:
    import torch

    cubes = [(n, n, n) for n in (1000, 1024, 1536, 2048, 3000, 4096, 8192)]
    for M, N, K in [*cubes, (4000, 3000, 5000)]:
        a, b = (torch.randn(s, device="cuda", dtype=torch.bfloat16) for s in ((M, K), (K, N)))
        ours, theirs = a.new_full((2, M, N), torch.nan)
        run = partial(matmul(M, N, K, "bfloat16", "cuda"), a, b, ours)
        run()
        check(ours.float(), a.float() @ b.float(), 1e-2)
        peer = partial(torch.matmul, a, b, out=theirs)
        yield f"{M} x {N} x {K}", compare(run, peer, gpu_timer(), rounds)


def fused_convolution(rounds: int) -> Rows:
    import torch
    from torch.nn.functional import conv2d, max_pool2d

    for batch, inputs, outputs, size in [(8, 3, 32, 224), (32, 3, 32, 224), (8, 32, 32, 112)]:
        x, w = torch.randn(batch, inputs, size + 2, size + 2), torch.randn(outputs, inputs, 3, 3)
        bias, y = (
            torch.randn(outputs),
            torch.full((batch, outputs, size // 2, size // 2), torch.nan),
        )
        schedule = example("loops_conv_relu_pool")["scheduled"](batch, inputs, outputs, size)
        ours = partial(schedule.compile("cpu"), x, w, bias, y)

        def peer(x: Any = x, w: Any = w, bias: Any = bias) -> Any:
            return max_pool2d(conv2d(x, w, bias).relu_(), 2)

        ours()
        check(y, peer(), 1e-5)
        label = f"{batch} x {size}^2, {inputs} to {outputs} channels"
        yield label, compare(ours, peer, cpu_timer(), rounds)


def sparse_convolution(rounds: int) -> Rows:
    import torch

    module = example("loops_sparse")
    for batch, channels, size in [(8, 32, 224), (8, 128, 56)]:
        x = torch.randn(batch, channels, size + 2, size + 2)
        w = torch.randn(channels, channels, 3, 3) * (torch.rand(channels, channels, 3, 3) < 0.05)
        y = torch.full((batch, channels, size, size), torch.nan)
        kernel = module["convolution"](batch, channels, channels, size).compile("cpu")
        ours = partial(kernel, x, *module["compressed"](w.numpy().reshape(channels, -1)), y)
        peer = partial(torch.nn.functional.conv2d, x, w)
        ours()
        check(y, peer(), 1e-5)
        yield f"{batch} x {size}^2, {channels} channels", compare(ours, peer, cpu_timer(), rounds)
