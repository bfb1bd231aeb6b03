"""A GEMM in tiles, checked and timed beside the platform's library.

    python examples/gemm.py

It runs on the GPU if torch has one, and otherwise on the CPU.
"""

import time
from collections.abc import Callable

import numpy as np

import tilewright as tw
import tilewright.language as T


@tw.jit
def matmul(A, B, dtype, block_M, block_N, block_K, stages=4, threads=256):
    M, N, K = T.const("M, N, K")
    A: T.Tensor((M, K), dtype)
    B: T.Tensor((K, N), dtype)
    C = T.empty((M, N), dtype)

    with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=threads) as (bx, by):
        a = T.alloc_shared((block_M, block_K), dtype)
        b = T.alloc_shared((block_K, block_N), dtype)
        c = T.alloc_fragment((block_M, block_N), T.float32)

        T.clear(c)
        for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=stages):
            T.copy(A[by * block_M, k * block_K], a)
            T.copy(B[k * block_K, bx * block_N], b)
            T.gemm(a, b, c)
        T.copy(c, C[by * block_M, bx * block_N])

    return C


def seconds(run: Callable[[], object], finish: Callable[[], None], calls: int) -> float:
    """The time of one call, in the second of two batches."""
    for _ in range(2):
        finish()
        start = time.perf_counter()
        for _ in range(calls):
            run()
        finish()
    return (time.perf_counter() - start) / calls


def report(what: str, size: int, error: float, tolerance: float, times: dict[str, float]) -> None:
    print(f"{what}, {size} x {size} x {size}: relative error {error:.1e}")
    if not error < tolerance:
        raise SystemExit("the result is wrong")
    for name, taken in times.items():
        print(f"  {name:12}{2 * size**3 / taken / 1e9:12,.0f} GFLOP/s")


def on_gpu(size: int = 4096) -> None:
    import torch

    a, b = torch.randn(2, size, size, device="cuda", dtype=torch.bfloat16)
    tiles = (128, 256, 64) if torch.cuda.get_device_capability()[0] == 9 else (128, 128, 32)
    runs = {"Tilewright": lambda: matmul(a, b, T.bfloat16, *tiles), "cuBLAS": lambda: a @ b}
    expected = a.double() @ b.double()
    error = ((runs["Tilewright"]() - expected).norm() / expected.norm()).item()
    times = {name: seconds(run, torch.cuda.synchronize, 20) for name, run in runs.items()}
    report(f"{torch.cuda.get_device_name()}, bfloat16", size, error, 4e-3, times)


def on_cpu(size: int = 2048) -> None:
    a, b = np.random.default_rng().standard_normal((2, size, size), dtype=np.float32)
    runs = {"Tilewright": lambda: matmul(a, b, T.float32, 256, 512, 512), "NumPy": lambda: a @ b}
    times = {name: seconds(run, lambda: None, 5) for name, run in runs.items()}
    expected = a.astype(np.float64) @ b
    error = float(np.linalg.norm(runs["Tilewright"]() - expected) / np.linalg.norm(expected))
    report("CPU, float32", size, error, 1e-5, times)


def has_gpu() -> bool:
    try:
        import torch
    except ImportError:
        return False
    return bool(torch.cuda.is_available())


if __name__ == "__main__":
    if has_gpu():
        on_gpu()
    else:
        on_cpu()
