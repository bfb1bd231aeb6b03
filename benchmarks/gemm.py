"""The plain tile GEMM beside cuBLAS and OpenBLAS, and what compiling and calling it cost.

    python benchmarks/gemm.py [gpu] [ladder] [cpu] [compile] [call] [sim] [--quick]

Without names it runs all parts that this machine can. Each result is checked before it is timed.
A ratio is the median over the rounds, then their least and greatest. If
REFERENCE_KERNEL names a hand-written CUDA file, `compile` also times NVRTC on that.
"""

import argparse
import ctypes
import os
import statistics
import tempfile
import time
from pathlib import Path

# These slow a current OpenBLAS down, and it reads them when NumPy is imported.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import compile_times
import numpy as np
from programs import eager_gemm, gemm
from timing import check, compare, cpu_timer, gpu_timer, host_timer, summary

import tilewright as tw
import tilewright.language as T

GPU_TILE = (128, 256, 64)
CORES = len(os.sched_getaffinity(0))
CPU_TILE = (512, 512, 256)
GPU_SHAPES = [(4096, 4096, 4096), (8192, 8192, 8192), (4096, 14336, 4096)]

# Each step adds one of the compiler's decisions to those above it.
LADDER = [
    ("cp.async and mma.sync", "tl.disable_wgmma"),
    ("wgmma", "tl.disable_wgmma"),
    ("TMA, with a producer", "tl.disable_tma_lower"),
    ("persistent blocks", "tw.disable_persistence"),
    ("multicast", "tw.disable_multicast"),
]


def versus_cublas(shape, transpose_B, fused=False, switches=None):
    import torch

    M, N, K = shape
    a, b, bias = (
        torch.randn(size, device="cuda", dtype=torch.bfloat16)
        for size in [(M, K), (N, K) if transpose_B else (K, N), (N,)]
    )
    ours, theirs = torch.full((2, M, N), torch.nan, device="cuda", dtype=torch.bfloat16)
    program = gemm(M, N, K, T.bfloat16, GPU_TILE, transpose_B=transpose_B, fused=fused)
    kernel = tw.compile(program, target="cuda", pass_configs=switches)
    right = b.T if transpose_B else b

    kernel(a, b, bias, ours)
    expected = a.double() @ right.double()
    check(ours, (expected + bias).relu() if fused else expected, 4e-3)
    result = compare(
        lambda: kernel(a, b, bias, ours), lambda: torch.matmul(a, right, out=theirs), gpu_timer()
    )
    rates = [2 * M * N * K / seconds / 1e12 for seconds in result.seconds]
    return f"{summary(result.speedups)}  {rates[0]:.0f} against {rates[1]:.0f} TFLOP/s"


def gpu(quick):
    """Speed over cuBLAS's plain product, bfloat16"""
    for shape in [(512, 512, 512)] if quick else GPU_SHAPES:
        for transpose_B in (True, False):
            for fused in (False, True):
                form = ("A B^T" if transpose_B else "A B") + (", bias, ReLU" if fused else "")
                yield f"{shape} {form}", versus_cublas(shape, transpose_B, fused)


def ladder(quick):
    """What each decision is worth: speed over cuBLAS, bfloat16 A B^T"""
    for shape in [(512, 512, 512)] if quick else [GPU_SHAPES[0], (4000, 4008, 4104)]:
        for step, (name, _) in enumerate(LADDER):
            switches = {key: True for _, key in LADDER[step + 1 :]}
            yield f"{shape} {name}", versus_cublas(shape, True, switches=switches)


def cpu(quick):
    """Speed over NumPy's OpenBLAS on the same cores, float32"""
    size = 256 if quick else 2048
    a, b = np.random.default_rng(0).standard_normal((2, size, size), dtype=np.float32)
    ours, theirs = np.empty((2, size, size), np.float32)
    for transpose_B in (True, False):
        program = gemm(size, size, size, T.float32, CPU_TILE, transpose_B=transpose_B)
        kernel = tw.compile(program, target="cpu")
        right = b.T if transpose_B else b
        ours.fill(np.nan)
        kernel(a, b, a[0], ours)
        check(ours, a.astype(np.float64) @ right, 1e-5)
        result = compare(
            lambda kernel=kernel: kernel(a, b, a[0], ours),
            lambda right=right: np.matmul(a, right, out=theirs),
            cpu_timer(),
            rounds=1 if quick else 7,
        )
        rates = [2 * size**3 / seconds / 1e9 for seconds in result.seconds]
        yield (
            f"{size}^3 {'A B^T' if transpose_B else 'A B'}, {CORES} cores",
            f"{summary(result.speedups)}  {rates[0]:.0f} against {rates[1]:.0f} GFLOP/s",
        )


def compile_time(quick):
    """From the call to a binary for sm_90a, in a new process: tracing and loading NVRTC included"""
    for fused in (False, True):
        cold, cached, ratios = [], [], []
        for _ in range(1 if quick else 9):
            with tempfile.TemporaryDirectory() as cache:
                cold.append(compile_times.of_gemm(GPU_TILE, fused, cache))
                cached.append(compile_times.of_gemm(GPU_TILE, fused, cache))
            if reference := os.environ.get("REFERENCE_KERNEL"):
                ratios.append(cold[-1] / compile_times.of_cuda_file(Path(reference).resolve()))
        form = "with bias and ReLU" if fused else "plain"
        first, again = (1e3 * statistics.median(times) for times in (cold, cached))
        yield form, f"{first:.0f} ms cold, {again:.1f} ms from disk"
        if ratios:
            yield f"{form}, over NVRTC on the reference", summary(ratios)


def call(quick):
    """Host time of a warm call, over that of torch.add(out=)"""
    import torch

    a, b, c = torch.randn(3, 128, 128, device="cuda", dtype=torch.bfloat16)
    bias = a[0]
    kernel = tw.compile(gemm(128, 128, 128, T.bfloat16, (64, 64, 64), threads=128), target="cuda")
    timer = host_timer(torch.cuda.synchronize, batches=1 if quick else 15)
    styles = {"a kernel": lambda: kernel(a, b, bias, c), "eager style": lambda: eager_gemm(a, b, c)}
    for style, run in styles.items():
        c.fill_(torch.nan)
        run()
        check(c, a.double() @ b.double(), 4e-3)
        result = compare(run, lambda: torch.add(a, b, out=c), timer)
        ours, peer = (1e6 * seconds for seconds in result.seconds)
        ratios = [1 / speedup for speedup in result.speedups]
        yield style, f"{summary(ratios)}  {ours:.2f} against {peer:.2f} us"


def sim(quick):
    """A float16 product in the simulator, with all checks: compiling included"""
    size = 64 if quick else 256
    a, b = np.random.default_rng(0).standard_normal((2, size, size)).astype(np.float16)
    for arch in ("sm_90a", "sm_80"):
        c = np.full_like(a, np.nan)
        start = time.perf_counter()
        program = gemm(size, size, size, T.float16, (128, 128, 32), stages=3, threads=128)
        tw.compile(program, target=f"sim -arch={arch}")(a, b, a[0], c)
        taken = time.perf_counter() - start
        check(c, a.astype(np.float64) @ b, 1e-3)
        yield f"{size}^3 on {arch}", f"{taken:.2f} s"


PARTS = {
    "gpu": gpu,
    "ladder": ladder,
    "cpu": cpu,
    "compile": compile_time,
    "call": call,
    "sim": sim,
}
NEED_GPU = {"gpu", "ladder", "call"}


def has_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="|".join(PARTS))
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    for name in arguments.parts or [name for name in PARTS if name not in NEED_GPU or has_gpu()]:
        print(PARTS[name].__doc__)
        for case, figure in PARTS[name](arguments.quick):
            print(f"  {case:48}{figure}", flush=True)


if __name__ == "__main__":
    main()
