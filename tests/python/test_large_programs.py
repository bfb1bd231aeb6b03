"""Sizes at which 32 bits, or a tree for an expression, would not do."""

import mmap

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T


@pytest.mark.parametrize("static", [False, True])
def test_an_axis_of_more_than_two_to_the_31_elements(static):
    count, step = 2**31 + 2**20 + 5, 2**20
    size = count if static else T.dynamic("n", "int64")

    @T.prim_func
    def program(X: T.Tensor((size,), T.uint8)):
        with T.Kernel(T.ceildiv(size, step)) as b:
            if b % 2048 < 2:
                for i in T.Parallel(16):
                    X[b * step + i] = 1

    memory = np.frombuffer(mmap.mmap(-1, count + 16), np.uint8)  # Only what is touched is there.
    tw.compile(program, target="cpu")(memory[:count])
    assert [memory[b * step :][:21].sum() for b in (0, 1, 2, 2048, 2049)] == [16, 16, 0, 16, 5]


def mixed(a, b, rounds, word):
    for _ in range(rounds):
        a = a + b
        b = (b << word(13) | b >> word(19)) ^ a
    return b


def test_a_helper_that_uses_each_value_several_times(target):
    @T.prim_func
    def program(X: T.Tensor((64,), T.uint32)):
        with T.Kernel(1):
            for i in T.Parallel(64):
                X[i] = mixed(X[i], T.uint32(i), 40, T.uint32)

    x = np.random.default_rng(0).integers(0, 2**32, 64, np.uint32)
    expected = mixed(x, np.arange(64, dtype=np.uint32), 40, np.uint32)
    tw.compile(program, target=target)(x)
    np.testing.assert_array_equal(x, expected)


def test_very_long_straight_code_is_cut_into_pieces(target):
    def make(iterations):
        @T.prim_func
        def program(X: T.Tensor((32, 128), T.uint32)):
            with T.Kernel(1, threads=32):
                f = T.alloc_fragment((32, 128), T.uint32)
                T.copy(X, f)
                for _ in T.unroll(iterations):
                    for i, j in T.Parallel(32, 128):
                        f[i, j] = f[i, j] * 3 + 1
                T.copy(f, X)

        return tw.compile(program, target=target, pass_configs={"tw.disable_widening": True})

    x = np.random.default_rng(0).integers(0, 2**32, (32, 128), np.uint32)
    expected = x * np.uint32(3**40 % 2**32) + np.uint32((3**40 - 1) // 2 % 2**32)
    kernel = make(40)
    kernel(x)
    np.testing.assert_array_equal(x, expected)
    if target != "cpu":
        assert ["blockIdx.y" in k.get_kernel_source() for k in (make(2), kernel)] == [False, True]
