"""TileLang's rarer names."""

import numpy as np
import pytest
from elementwise import T
from gemms import poisoned, small_integers

import tilewright as tw

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")


def test_operations_on_tiles(target):
    @T.prim_func
    def program(X: T.Buffer((6, 40)), Y: T.Buffer((40, 6)), Sums: T.Buffer((6,))):
        with T.Kernel(1):
            s = T.alloc_shared((6, 40), T.float32)
            T.copy(X, s)
            T.transpose(s, Y)
            T.reduce_abssum(s, Sums)

    x = small_integers((6, 40), "float32")
    y, sums = poisoned((40, 6), "float32"), poisoned((6,), "float32")
    tw.compile(program, target=target)(x, y, sums)
    np.testing.assert_array_equal(y, x.T)
    np.testing.assert_array_equal(sums, np.abs(x).sum(1))


def test_atomic_sums_of_runs(target):
    @T.prim_func
    def program(X: T.Tensor((32, 6)), Y: T.Tensor((6,))):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            T.atomic_addx4(Y[0], X[t, 0])
            T.atomic_addx2(Y[4], X[t, 4])

    x, y = small_integers((32, 6), "float32"), np.zeros(6, np.float32)
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, x.sum(0))


@pytest.mark.parametrize(("kind", "reference"), [("abssum", np.abs), ("sum", np.positive)])
def test_reduce_takes_tilelangs_arguments_and_ours(target, kind, reference):
    @T.prim_func
    def program(X: T.Tensor((6, 40)), Y: T.Tensor((2, 6))):
        with T.Kernel(1):
            T.fill(Y, 5)
            T.reduce(X, Y[0, :], kind, 1, False)
            T.reduce(X, Y[1, :], op=lambda a, b: b, init=0)

    x, y = small_integers((6, 40), "float32"), poisoned((2, 6), "float32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, [reference(x).sum(1) + 5, x[:, -1]])


def test_where_guards_a_block_or_chooses(target):
    @T.prim_func
    def program(X: T.Tensor((8,)), Y: T.Tensor((8,))):
        with T.Kernel(8) as b, T.sblock("odd"):
            T.where(b % 2 == 1)
            Y[b] = T.where(X[b] > 0, X[b], 0)

    x, y = small_integers((8,), "float32"), np.full(8, 9, "float32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, np.where(np.arange(8) % 2, x.clip(0), 9))
