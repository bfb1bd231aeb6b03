"""Leaves each barrier, wait, arrival and fence out of a lowered kernel in step.

The simulator must report every deletion. That shows both that it is strict, and that nothing is
wasted but what is listed here.
"""

import collections
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from gemms import gemm, poisoned, small_integers

import tilewright as tw
import tilewright.language as T

ORDERING = re.compile(r"_sync|wait|fence|commit|arrive|mbarrier_init")
SEEDS = 4


def instructions(kernel):
    """The opcodes of the lowered program, in order."""
    return re.findall(r"^ +([a-z_]+)[.\w]*\(.*\)$", kernel._lowered(), re.MULTILINE)


def is_needed(kernel, arguments, number):
    for seed in range(SEEDS):
        kernel._configure_simulator(seed=seed, resident_blocks=1, omitted_instruction=number)
        try:
            kernel(*arguments)
        except tw.KernelFault:
            return True
    return False


def needless(kernel, arguments, least):
    """Names, like "warp_sync 2" for the third of its kind, those that nothing seems to need."""
    kernel._configure_simulator(resident_blocks=1)
    kernel(*arguments)
    seen, result = collections.Counter(), set()
    for number, opcode in enumerate(instructions(kernel)):
        if not ORDERING.search(opcode):
            continue
        if not is_needed(kernel, arguments, number):
            result.add(f"{opcode} {seen[opcode]}")
        seen[opcode] += 1
    assert seen.total() >= least
    return result


@pytest.mark.parametrize(
    ("arch", "shape", "tile", "threads", "least"),
    [
        ("sm_80", (64, 64, 160), (64, 64, 32), 128, 4),
        ("sm_90a", (192, 64, 160), (64, 64, 32), 128, 15),
        ("sm_90a", (256, 512, 256), (128, 256, 64), 256, 15),
    ],
)
def test_gemm(arch, shape, tile, threads, least):
    M, N, K = shape
    program = gemm(shape, tile, out="float16", threads=threads)
    kernel = tw.compile(program, target=f"sim -arch={arch}")
    a, b = small_integers((M, K), "float16"), small_integers((K, N), "float16")
    arguments = a, b, b[0], poisoned((M, N), "float16")
    assert needless(kernel, arguments, least) == set()


NEEDLESS_IN_ATTENTION = {
    # It publishes q before the loop, whose every iteration starts with a barrier anyway.
    "sm_80": {"barrier_sync 0"},
    "sm_90a": {
        # The producer's waits for a tile's q and first k, whose slots its other waits show free.
        "mbarrier_wait 0",
        "mbarrier_wait 1",
        # The wait of ping-pong, which is for speed alone.
        "barrier_sync 1",
        # The second of two wgmmas that start with no register written between them.
        "wgmma_fence 2",
    },
}


@pytest.mark.parametrize(("arch", "least"), [("sm_80", 5), ("sm_90a", 30)])
def test_attention(arch, least, settings):
    settings(TARGET=f"sim -arch={arch}")
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "flash_attention.py"))
    sizes = {"batch": 1, "heads": 1, "length": 300, "size": 64}
    kernel = example["attention"].compile(dtype=T.float16, **sizes)
    arguments = np.random.default_rng(0).standard_normal((3, 1, 1, 300, 64)).astype(np.float16)
    assert needless(kernel, arguments, least) == NEEDLESS_IN_ATTENTION[arch]


@pytest.mark.parametrize(("width", "iterations"), [(64, 1), (128, 1), (64, 2)])
def test_stores_that_share_a_staging_tile(width, iterations):
    """It is used again by a later chunk, a later store, or a later iteration of a loop."""

    @T.prim_func
    def twice(
        A: T.Tensor((64, 32), T.float16),
        B: T.Tensor((32, width), T.float16),
        C: T.Tensor((64 * iterations, width), T.float16),
        D: T.Tensor((64 * iterations, width), T.float16),
    ):
        with T.Kernel(1, threads=128):
            a = T.alloc_shared((64, 32), T.float16)
            b = T.alloc_shared((32, width), T.float16)
            c = T.alloc_fragment((64, width), T.float32)
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
            for step in T.serial(iterations):
                T.copy(c, C[64 * step, 0])
                T.copy(c, D[64 * step, 0])

    kernel = tw.compile(twice, target="sim -arch=sm_80")
    assert "_staging" in kernel._lowered()
    a, b = small_integers((64, 32), "float16"), small_integers((32, width), "float16")
    results = [poisoned((64 * iterations, width), "float16") for _ in range(2)]
    kernel(a, b, *results)
    for result in results:
        np.testing.assert_array_equal(result, np.tile(a @ b, (iterations, 1)))
    # Each iteration of a loop has a barrier of the block and one of the warp, and either is enough.
    spare = {"barrier_sync 1", "warp_sync 0"} if iterations > 1 else set()
    assert needless(kernel, (a, b, *results), 4) == spare
