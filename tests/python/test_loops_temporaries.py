"""Reusing a temporary forbids nothing, unless a value passes through it."""

import numpy as np
import pytest
from small_nests import M, N, cpu_and_simulator, nest, outline

import tilewright.language as T
from tilewright.loops import IllegalSchedule, Schedule


@nest(lambda a: a.sum(1)[:, None] - a.sum(0))
def margins(A: T.Tensor((M, N)), B: T.Tensor((M, N))):
    total = T.alloc_var("float32", 5)
    for i in T.serial(M):
        total = 0
        for k in T.serial(N):
            total += A[i, k]
        for j in T.serial(N):
            B[i, j] = total
    for x in T.serial(N):
        total = 0
        for k in T.serial(M):
            total += A[k, x]
        for y in T.serial(M):
            B[y, x] -= total


@cpu_and_simulator
def test_a_variable_that_each_iteration_starts_afresh_is_its_own(target):
    s = margins.schedule("parallelize('i', 'x')")
    assert outline(s) == "parallel i(S1 k(S2) j(S3)) parallel x(S4 k(S5) y(S6))"
    assert "S5: total_2[0]" in str(s)
    margins.check(s.compile(target))


@nest(lambda a: 2 * a + 2 * a[-1])
def last_value(A: T.Tensor((N,)), B: T.Tensor((N,))):
    twice = T.alloc_var("float32")
    for i in T.serial(N):
        twice = 2 * A[i]
        B[i] = twice
    for j in T.serial(N):
        B[j] += twice


@nest(lambda a: np.pad(a[:-1, -1:], [(1, 0), (0, 0)], constant_values=5) + a)
def next_row(A: T.Tensor((M, N)), B: T.Tensor((M, N))):
    kept = T.alloc_var("float32", 5)
    for t in T.serial(M):
        for j in T.serial(N):
            B[t, j] = kept
        for i in T.serial(N):
            kept = A[t, i]
            B[t, i] += kept


@cpu_and_simulator
@pytest.mark.parametrize("nest", [last_value, next_row])
def test_a_variable_whose_last_value_is_read_stays_one(nest, target):
    s = nest.schedule()
    with pytest.raises(IllegalSchedule, match=r"writes (twice|kept)\[0\]"):
        s.parallelize("i")
    nest.check(s.compile(target))


def test_a_temporary_with_a_cell_for_each_iteration_gets_no_copies():
    @T.prim_func
    def nest(A: T.Tensor((600, 700), "float32"), B: T.Tensor((600, 700), "float32")):
        t = T.alloc_global((600, 700), "float32")
        for i, j in T.grid(600, 700):
            t[i, j] = A[i, j] + 1
            B[i, j] = 2 * t[i, j]

    s = Schedule(nest)
    s.distribute("j").distribute("i")
    a, b = np.random.default_rng(0).random((2, 600, 700), "float32")
    kernel = s.compile("cpu")
    assert "t: global float32[600, 700] " in kernel._lowered()
    kernel(a, b)
    np.testing.assert_array_equal(b, 2 * (a + 1))
