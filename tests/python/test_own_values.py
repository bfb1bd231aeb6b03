"""Variables and fragments that a program treats as its threads' own registers."""

import numpy as np
import pytest
from gemms import poisoned, small_integers

import tilewright as tw
import tilewright.language as T

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")


def run(program, target, x, shape):
    y = poisoned(shape, x.dtype)
    tw.compile(program, target=target)(x, y)
    return y


@pytest.mark.parametrize("op", ["sum", "max"])
@pytest.mark.parametrize("count", [64, 50, 200])
def test_a_reducer_gathers_from_single_threads(target, op, count):
    @T.prim_func
    def program(X: T.Tensor((count,)), Y: T.Tensor((64,))):
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            r = T.alloc_reducer((1,), T.float32, op=op, replication="all")
            T.fill(r, -9)
            for i in T.serial(t, count, 64):
                r[0] = r[0] + X[i] if op == "sum" else T.max(r[0], X[i])
            T.finalize_reducer(r)
            Y[t] = r[0]

    x = small_integers((count,), "float32")
    expected = x.sum() - 9 if op == "sum" else x.max()
    np.testing.assert_array_equal(run(program, target, x, (64,)), np.full(64, expected))


def test_threads_cannot_each_set_an_element_that_they_share():
    with pytest.raises(tw.CompileError, match="same element of 'total'"):

        @T.prim_func
        def program(X: T.Tensor((1, 64)), Y: T.Tensor((64,))):
            with T.Kernel(1, threads=64):
                t = T.get_thread_binding()
                total = T.alloc_fragment((1,), T.float32)
                T.reduce_sum(X, total)
                total[0] += X[0, t]
                Y[t] = total[0]


def test_a_team_takes_a_fragment_over_from_another(target):
    @T.prim_func
    def program(X: T.Tensor((2, 64)), Y: T.Tensor((2, 64))):
        with T.Kernel(1, threads=256):
            f = T.alloc_fragment((2, 64), T.float32)
            with T.ws(0):
                T.copy(X, f)
            with T.ws(1):
                for i, j in T.Parallel(2, 64):
                    f[i, j] += 1
                T.copy(f, Y)

    x = small_integers((2, 64), "float32")
    np.testing.assert_array_equal(run(program, target, x, x.shape), x + 1)


@pytest.mark.parametrize("turns", [1, 4])
def test_a_variable_goes_from_one_parallel_loop_to_the_next(target, turns):
    @T.prim_func
    def program(X: T.Tensor((128, turns)), Y: T.Tensor((128,))):
        with T.Kernel(1, threads=128):
            v = T.alloc_var(T.float32)
            for k in T.serial(turns):
                for i in T.Parallel(128):
                    v += X[i, k]
            for i in T.Parallel(128):
                Y[i] = v * 2

    x = small_integers((128, turns), "float32")
    np.testing.assert_array_equal(run(program, target, x, (128,)), x.sum(1) * 2)


@pytest.mark.parametrize("shape", [(5, 100), (3, 7), (64, 64)])
def test_partial_sums_in_a_variable_end_in_an_atomic(target, shape):
    @T.prim_func
    def program(X: T.Tensor(shape), Y: T.Tensor((1,))):
        with T.Kernel(1, threads=128):
            f = T.alloc_fragment(shape, T.float32)
            v = T.alloc_var(T.float32)
            T.copy(X, f)
            for i, j in T.Parallel(*shape):
                v += f[i, j]
            T.atomic_add(Y[0], v)

    x, y = small_integers(shape, "float32"), np.zeros(1, np.float32)
    tw.compile(program, target=target)(x, y)
    assert y[0] == x.sum()
