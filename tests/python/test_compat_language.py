"""TileLang's rarer names."""

import numpy as np
import pytest
from gemms import poisoned, small_integers

import tilewright as tw
import tilewright.language as T
from tilewright.compat import _language as rare

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")


def test_operations_on_tiles(target):
    @T.prim_func
    def program(X: rare.Buffer((6, 40)), Y: rare.Buffer((40, 6)), Sums: rare.Buffer((6,))):
        with T.Kernel(1):
            s = T.alloc_shared((6, 40), T.float32)
            T.copy(X, s)
            rare.transpose(s, Y)
            rare.reduce_abssum(s, Sums)

    x = small_integers((6, 40), "float32")
    y, sums = poisoned((40, 6), "float32"), poisoned((6,), "float32")
    tw.compile(program, target=target)(x, y, sums)
    np.testing.assert_array_equal(y, x.T)
    np.testing.assert_array_equal(sums, np.abs(x).sum(1))


def test_votes(target):
    @T.prim_func
    def program(X: T.Tensor((3, 32), T.int32), Y: T.Tensor((3, 32, 3), T.int64)):
        with T.Kernel(1, threads=96):
            warp, lane = T.get_warp_idx(), T.get_lane_idx()
            Y[warp, lane, 0] = rare.ballot(X[warp, lane])
            Y[warp, lane, 1] = rare.any_sync(X[warp, lane])
            Y[warp, lane, 2] = rare.all_sync(X[warp, lane])

    x = np.stack([np.zeros(32), np.full(32, 2), small_integers((32,), "int32") > 0]).astype("int32")
    y = poisoned((3, 32, 3), "int64")
    tw.compile(program, target=target)(x, y)
    expected = np.stack([(x != 0) @ 2 ** np.arange(32), x.any(1), x.all(1)], 1)
    np.testing.assert_array_equal(y, np.broadcast_to(expected[:, None], y.shape))


def test_atomic_sums_of_runs(target):
    @T.prim_func
    def program(X: T.Tensor((32, 6)), Y: T.Tensor((6,))):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            T.atomic_addx4(Y[0], X[t, 0])
            rare.atomic_addx2(Y[4], X[t, 4])

    x, y = small_integers((32, 6), "float32"), np.zeros(6, np.float32)
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, x.sum(0))


@pytest.mark.parametrize(
    ("name", "reference"), [("__exp10", lambda x: 10**x), ("__log10", np.log10), ("__tan", np.tan)]
)
def test_fast_functions(target, name, reference):
    function = getattr(rare, name)

    @T.prim_func
    def program(X: T.Tensor((64,)), Y: T.Tensor((64,))):
        with T.Kernel(1):
            for i in T.Parallel(64):
                Y[i] = function(X[i])

    x = np.random.default_rng(0).uniform(0.1, 1.4, 64).astype(np.float32)
    y = poisoned((64,), "float32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_allclose(y, reference(x.astype(np.float64)), 1e-5, 1e-6)
