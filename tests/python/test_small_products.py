"""Products with few rows or few tiles: swapped operands, and sums that blocks share."""

import warnings

import numpy as np
import pytest
from gemms import poisoned, small_integers

import tilewright as tw
import tilewright.language as T

SIM90 = "sim -arch=sm_90a"


def product(rows, depth, splits=0, threads=128, halves=False, b_scope=T.alloc_shared):
    """C += A B^T. If it `halves`, each turn also scales the sums, which no split can share."""

    @T.prim_func
    def program(
        A: T.Tensor((rows, depth), T.float16),
        B: T.Tensor((200, depth), T.float16),
        Start: T.Tensor((rows, 200), T.float32),
        C: T.Tensor((rows, 200), T.float32),
    ):
        with T.Kernel(2, threads=threads) as n:
            a, b = T.alloc_shared((rows, 32), T.float16), b_scope((128, 32), T.float16)
            c = T.alloc_fragment((rows, 128), T.float32)
            T.copy(Start[0, n * 128], c)
            for k in T.Pipelined(T.ceildiv(depth, 32), num_stages=3, splits=splits):
                T.copy(A[0, k * 32], a)
                T.copy(B[n * 128, k * 32], b)
                if halves:
                    for i, j in T.Parallel(rows, 128):
                        c[i, j] /= 2
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C[0, n * 128])

    return program


def run(program, target, rows, depth):
    a, b = small_integers((rows, depth), "float16"), small_integers((200, depth), "float16")
    start, c = small_integers((rows, 200), "float32"), poisoned((rows, 200), "float32")
    kernel = tw.compile(program, target=target)
    kernel(a, b, start, c)
    return kernel, a.astype(float), b, start, c


@pytest.mark.parametrize(
    ("rows", "depth", "splits", "threads"),
    [(64, 200, 2, 128), (128, 264, 4, 256), (16, 40, 8, 128), (48, 104, 3, 96), (64, 35, 2, 128)],
)
def test_blocks_share_a_sum(target, rows, depth, splits, threads):
    kernel, a, b, start, c = run(product(rows, depth, splits, threads), target, rows, depth)
    np.testing.assert_array_equal(c, start + a @ b.T)
    assert target != SIM90 or "store_remote" in kernel._lowered()


@pytest.mark.parametrize(("rows", "splits", "threads"), [(256, 2, 256), (192, 4, 384)])
def test_large_partial_sums_take_the_memory_of_the_stages(target, rows, splits, threads):
    kernel, a, b, start, c = run(product(rows, 520, splits, threads), target, rows, 520)
    np.testing.assert_array_equal(c, start + a @ b.T)
    if target == SIM90:
        small = tw.compile(product(64, 520, splits), target=SIM90)._lowered()
        assert kernel._lowered().count("cluster_sync") == small.count("cluster_sync") + 1


def test_a_long_sum_of_few_tiles_is_shared_unasked():
    assert "store_remote" in tw.compile(product(64, 4096), target=SIM90)._lowered()
    assert "store_remote" not in tw.compile(product(64, 4096, 1), target=SIM90)._lowered()
    assert "store_remote" not in tw.compile(product(64, 512), target=SIM90)._lowered()


@pytest.mark.parametrize("splits", [0, 2])
def test_a_sum_is_not_shared_without_room(splits):
    @T.prim_func
    def program(A: T.Tensor((128, 384 * 64), T.float16), C: T.Tensor((128, 128), T.float32)):
        with T.Kernel(1, threads=256):
            a, b = (T.alloc_shared((128, 416), T.float16) for _ in "ab")
            c = T.alloc_fragment((128, 128), T.float32)
            T.clear(c)
            for k in T.Pipelined(64, num_stages=1 + (splits == 0), splits=splits):
                T.copy(A[0, k * 384], a)
                T.copy(A[0, k * 384], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tw.PerformanceWarning)
        assert "store_remote" not in tw.compile(program, target=SIM90)._lowered()


def test_a_loop_that_does_more_than_add_is_not_shared(target):
    _, a, b, expected, c = run(product(64, 96, 2, halves=True), target, 64, 96)
    for left, right in zip(np.split(a, 3, 1), np.split(b, 3, 1), strict=True):
        expected = expected / 2 + left @ right.T
    np.testing.assert_array_equal(c, expected)


def test_too_many_splits_are_refused():
    with pytest.raises(tw.CompileError, match="splits must be from 1 to 8, but is 9"):
        product(64, 96, 9)


@pytest.mark.parametrize(
    ("rows", "b_scope", "instruction"),
    [
        (8, T.alloc_shared, "wgmma.8"),
        (40, T.alloc_shared, "wgmma.40"),
        (64, T.alloc_fragment, "wgmma_registers.64"),
    ],
)
def test_operands_are_swapped(target, rows, b_scope, instruction):
    kernel, a, b, start, c = run(product(rows, 104, b_scope=b_scope), target, rows, 104)
    np.testing.assert_array_equal(c, start + a @ b.T)
    assert target != SIM90 or instruction in kernel._lowered()
