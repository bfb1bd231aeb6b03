"""The plain GEMM for sm_80, beside Triton's with wgmma and TMA turned off.

    python benchmarks/ampere.py [--quick]

On a later GPU, ours runs through PTX. Each side gets the fastest of the same tilings.
"""

import argparse
import os
from functools import partial

os.environ["DISABLE_MMA_V3"] = "1"

import torch
import triton
import triton.language as tl
from programs import gemm
from timing import check, compare, gpu_timer, summary

import tilewright as tw
import tilewright.language as T

SHAPES = (2048, 2048, 2048), (4096, 4096, 4096), (8192, 8192, 8192)
# A tile, its stages and its threads.
TILINGS = [
    ((128, 256, 64), 3, 256),
    ((256, 128, 64), 3, 256),
    ((128, 256, 32), 4, 256),
    ((128, 128, 64), 3, 128),
    ((128, 128, 32), 4, 128),
]


@triton.jit
def peer_kernel(
    A,
    B,
    C,
    N: tl.constexpr,
    K: tl.constexpr,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    """DOWN and ACROSS are B's strides. Blocks sweep eight rows of tiles at a time."""
    band, place = 8 * (N // BLOCK_N), tl.program_id(0)
    rows = (place // band * 8 + place % 8) * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = place % band // 8 * BLOCK_N + tl.arange(0, BLOCK_N)
    depths = tl.arange(0, BLOCK_K)
    a = A + rows[:, None] * K + depths
    b = B + depths[:, None] * DOWN + columns * ACROSS
    sums = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for _ in range(K // BLOCK_K):
        sums = tl.dot(tl.load(a), tl.load(b), sums)
        a += BLOCK_K
        b += BLOCK_K * DOWN
    tl.store(C + rows[:, None] * N + columns, sums.to(tl.bfloat16))


def measure(shape, transpose_B):
    M, N, K = shape
    a, b, c = (
        torch.randn(size, device="cuda", dtype=torch.bfloat16)
        for size in [(M, K), (N, K) if transpose_B else (K, N), (M, N)]
    )
    right, bias = b.T if transpose_B else b, c[0].clone()
    expected = a.double() @ right.double()

    def ours(tile, stages, threads):
        program = gemm(M, N, K, T.bfloat16, tile, stages, threads, transpose_B)
        return partial(tw.compile(program, target="cuda -arch=sm_80"), a, b, bias, c)

    def peer(tile, stages, threads):
        launch = peer_kernel[(M // tile[0] * (N // tile[1]),)]
        options = {"num_stages": stages, "num_warps": threads // 32}
        run = partial(launch, a, right, c, N, K, *right.stride(), *tile, **options)
        if "wgmma" in run().asm["ptx"]:
            raise SystemExit("this Triton ignores DISABLE_MMA_V3")
        return run

    def fastest(make):
        run = min((make(*tiling) for tiling in TILINGS), key=gpu_timer(10))
        c.fill_(torch.nan)
        run()
        check(c, expected, 4e-3)
        return run

    result = compare(fastest(ours), fastest(peer), gpu_timer())
    rates = [2 * M * N * K / seconds / 1e12 for seconds in result.seconds]
    return f"{summary(result.speedups)}  {rates[0]:.0f} against {rates[1]:.0f} TFLOP/s"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="only the smallest shape")
    for shape in SHAPES[:1] if parser.parse_args().quick else SHAPES:
        for form in "A B^T", "A B":
            print(f"{shape!s:22}{form:8}{measure(shape, form == 'A B^T')}", flush=True)


if __name__ == "__main__":
    main()
