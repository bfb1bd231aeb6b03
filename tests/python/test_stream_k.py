"""Blocks that hand tiles over to each other, and grids that are padded for multicast."""

from functools import partial

import numpy as np
import pytest
from decisions import SIM90, decisions
from gemms import gemm, poisoned

import tilewright as tw
import tilewright.language as T

on_hopper = pytest.mark.parametrize("target", [SIM90, pytest.param("cuda", marks=pytest.mark.gpu)])
plain = partial(gemm, tile=(128, 128, 32), dtype="float32", threads=256, tb=True)


def taken(program):
    return {note.split(":")[0] for note in decisions(program)}


def check(program, target, shape, epilogue=lambda c, bias: c):
    """The bits are those that a block for each tile gives, in later calls too."""
    M, N, K = shape
    dice = np.random.default_rng(shape)
    a, b, bias = (dice.standard_normal(s, np.float32) for s in [(M, K), (N, K), N])
    whole = poisoned((M, N), "float32")
    tw.compile(program, target=target, pass_configs={"tw.disable_persistence": True})(
        a, b, bias, whole
    )
    np.testing.assert_allclose(whole, epilogue(a.astype(float) @ b.T, bias), atol=0.3)
    kernel = tw.compile(program, target=target)
    for _ in range(1 if target.startswith("sim") else 3):
        c = poisoned((M, N), "float32")
        kernel(a, b, bias, c)
        np.testing.assert_array_equal(c, whole)


@on_hopper
@pytest.mark.parametrize(
    ("shape", "features"),
    [
        pytest.param((15 * 128, 9 * 128, 544), {"stream-K", "no multicast"}, id="single blocks"),
        pytest.param((1700, 10 * 128, 576), {"stream-K", "multicast"}, id="clusters"),
        pytest.param((3400, 600, 580), {"stream-K", "a padded grid", "multicast"}, id="padded"),
        pytest.param((3400, 600, 36), {"no stream-K", "a padded grid"}, id="only padded"),
    ],
)
def test_a_tile_that_is_handed_over_keeps_its_bits(target, shape, features):
    program = plain(shape, fused=True)
    assert taken(program) >= features
    check(program, target, shape, lambda c, bias: np.maximum(c + bias, 0))


@on_hopper
@pytest.mark.parametrize(
    "shape", [(15 * 128, 9 * 128, 548), (14 * 128, 11 * 128, 32), (128, 128, 600)]
)
def test_the_host_decides_for_dynamic_sizes(target, shape):
    M, N, K = T.dynamic("M, N, K")

    @T.prim_func
    def program(
        A: T.Tensor((M, K), T.float32),
        B: T.Tensor((N, K), T.float32),
        bias: T.Tensor((N,), T.float32),
        C: T.Tensor((M, N), T.float32),
    ):
        with T.Kernel(T.ceildiv(N, 128), T.ceildiv(M, 128), threads=256) as (x, y):
            a, b = (T.alloc_shared((128, 32), T.float32) for _ in range(2))
            c, twice = (T.alloc_fragment((128, 128), T.float32) for _ in range(2))
            top = T.alloc_fragment(128, T.float32)
            steps = T.ceildiv(K, 32)
            for i, j in T.Parallel(128, 128):
                c[i, j] = bias[x * 128 + j]
            for k in T.Pipelined(steps, num_stages=3):
                T.copy(A[y * 128, k * 32], a)
                T.copy(B[x * 128, k * 32], b)
                T.gemm(a, b, c, transpose_B=True)
                T.gemm(a, b, twice, transpose_B=True, clear_accum=k == 0)
            T.reduce_max(twice, top, dim=0)
            for i, j in T.Parallel(128, 128):
                C[y * 128 + i, x * 128 + j] = c[i, j] - top[j]

    def epilogue(c, bias):
        return c + bias - c.reshape(-1, 128, c.shape[1]).max(1).repeat(128, 0)

    check(program, target, shape, epilogue)


@on_hopper
@pytest.mark.parametrize("shape", [(1700, 1280, 576), (3400, 600, 36)])
@pytest.mark.parametrize("old_value", ["starts the sum", "comes last"])
def test_what_a_tile_loads_outside_its_loop_is_counted_once(target, shape, old_value):
    M, N, K = shape

    @T.prim_func
    def program(A: T.Tensor((M, K)), B: T.Tensor((N, K)), C: T.Tensor((M, N))):
        with T.Kernel(T.ceildiv(N, 128), T.ceildiv(M, 128), threads=256) as (x, y):
            a, b = (T.alloc_shared((128, 32), T.float32) for _ in range(2))
            old = T.alloc_shared((128, 128), T.float32)
            c = T.alloc_fragment((128, 128), T.float32)
            if old_value == "starts the sum":
                T.copy(C[y * 128, x * 128], c)
            else:
                T.clear(c)
            for k in T.Pipelined(T.ceildiv(K, 32), num_stages=2):
                T.copy(A[y * 128, k * 32], a)
                T.copy(B[x * 128, k * 32], b)
                T.gemm(a, b, c, transpose_B=True)
            if old_value == "comes last":
                T.copy(C[y * 128, x * 128], old)
                for i, j in T.Parallel(128, 128):
                    c[i, j] += old[i, j]
            T.copy(c, C[y * 128, x * 128])

    dice = np.random.default_rng(0)
    a, b, c = (dice.integers(-3, 4, s).astype("float32") for s in [(M, K), (N, K), (M, N)])
    expected = c + a @ b.T
    tw.compile(program, target=target)(a, b, c)
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (plain((12 * 128, 22 * 128, 4096)), "the last wave leaves too little idle"),
        (plain((34 * 128, 6 * 128, 16384)), "the last wave leaves too little idle"),
        (plain((15 * 128, 9 * 128, 4096), stages=0), "the kernel has no producer"),
        (plain((15 * 64, 9 * 128, 4096), tile=(64, 128, 32)), "tiles so small are bound by"),
    ],
)
def test_what_stands_in_the_way_is_named(program, reason):
    assert any(note.startswith(f"no stream-K: {reason}") for note in decisions(program))
