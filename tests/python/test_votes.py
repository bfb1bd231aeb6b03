"""Votes, matches, elections, and reductions among threads."""

import numpy as np
import pytest
from elementwise import T
from gemms import poisoned

import tilewright as tw

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")

RANDOM = np.random.default_rng(5)
BITS = 2 ** np.arange(32)


def run(program, target, x, shape, dtype="int64"):
    tw.compile(program, target=target)(x, y := poisoned(shape, dtype))
    return y


def test_votes_of_whole_warps(target):
    @T.prim_func
    def program(X: T.Tensor((3, 32), T.int32), Y: T.Tensor((3, 32, 4), T.int64)):
        with T.Kernel(1, threads=96):
            warp, lane = T.get_warp_idx(), T.get_lane_idx()
            Y[warp, lane, 0] = T.ballot(X[warp, lane])
            Y[warp, lane, 1] = T.any_sync(X[warp, lane])
            Y[warp, lane, 2] = T.all_sync(X[warp, lane])
            Y[warp, lane, 3] = T.activemask() >> lane & 1

    x = np.stack([np.zeros(32), np.full(32, 2), RANDOM.integers(0, 2, 32)]).astype("int32")
    y = run(program, target, x, (3, 32, 4))
    expected = np.stack([(x != 0) @ BITS, x.any(1), x.all(1), [1] * 3], 1)
    np.testing.assert_array_equal(y, np.broadcast_to(expected[:, None], y.shape))


@pytest.mark.parametrize("dtype", ["int8", "float32", "int64"])
def test_matches(target, dtype):
    @T.prim_func
    def program(X: T.Tensor((2, 32), dtype), Y: T.Tensor((2, 2, 32), T.int64)):
        with T.Kernel(1, threads=64):
            warp, lane = T.get_warp_idx(), T.get_lane_idx()
            Y[0, warp, lane] = T.match_any_sync(X[warp, lane])
            Y[1, warp, lane] = T.match_all_sync(X[warp, lane])

    choices = [1, -1, 2] + [1 + 2**40] * (dtype == "int64")
    x = np.stack([RANDOM.choice(choices, 32), np.full(32, 7)]).astype(dtype)
    y = run(program, target, x, (2, 2, 32))
    np.testing.assert_array_equal(y[0], (x[:, :, None] == x[:, None]) @ BITS)
    np.testing.assert_array_equal(y[1], [[0] * 32, [2**32 - 1] * 32])


def test_votes_among_the_lanes_of_a_mask(target):
    @T.prim_func
    def program(X: T.Tensor((64,), T.int32), Y: T.Tensor((4, 64), T.int64)):
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            kept = T.ballot_sync(X[t] > 0)
            if X[t] > 0:
                Y[0, t] = T.ballot_sync(X[t] % 2, kept)
                Y[1, t] = T.match_any_sync(X[t], kept)
                Y[2, t] = T.all_sync(X[t] < 4, kept)
            else:
                Y[0, t], Y[1, t], Y[2, t] = 0, 0, 0
            Y[3, t] = T.ballot_sync(X[t], T.uint32(0xFF) << t % 32 // 8 * 8)

    x = RANDOM.integers(-1, [[4], [5]], (2, 32), "int32")
    kept = x > 0
    odd = ((x % 2 * kept) @ BITS)[:, None]
    same = (x[:, :, None] == x[:, None]) @ BITS
    eights = ((x != 0) * BITS).reshape(2, 4, 8).sum(2).repeat(8, 1)
    expected = [odd * kept, same * kept, (x < 4).all(1)[:, None] * kept, eights]
    np.testing.assert_array_equal(
        run(program, target, x.ravel(), (4, 64)).reshape(4, 2, 32), expected
    )


def test_elections_pick_one_thread_of_each_group(target):
    @T.prim_func
    def program(X: T.Tensor((1,), T.int32), Y: T.Tensor((2, 2), T.int32)):
        with T.Kernel(1, threads=256):
            T.clear(Y)
            if T.shuffle_elect(0):
                T.atomic_add(Y[0, T.get_warp_group_idx()], X[0])
            if T.shuffle_elect(128):
                T.atomic_add(Y[1, T.get_warp_group_idx()], X[0])

    assert run(program, target, np.array([3], "int32"), (2, 2), "int32").tolist() == [
        [3, 0],
        [3, 3],
    ]


@pytest.mark.parametrize("threads", [20, 32, 96])
def test_barriers_that_count(target, threads):
    @T.prim_func
    def program(X: T.Tensor((3, threads), T.int32), Y: T.Tensor((3, 3, threads), T.int64)):
        with T.Kernel(1, threads=threads):
            t = T.get_thread_binding()
            for i in range(3):
                Y[i, 0, t] = T.syncthreads_count(X[i, t])
                Y[i, 1, t] = T.syncthreads_and(X[i, t])
                Y[i, 2, t] = T.syncthreads_or(X[i, t])

    x = RANDOM.integers([[0], [1], [0]], [[1], [9], [3]], (3, threads), "int32")
    expected = np.stack([(x != 0).sum(1), x.all(1), x.any(1)], 1)
    np.testing.assert_array_equal(
        run(program, target, x, (3, 3, threads)), expected[..., None].repeat(threads, 2)
    )


@pytest.mark.parametrize(
    ("threads", "axes"),
    [
        ((32, 4), [0]),
        ((4, 32), [1]),
        ((64, 2), [0]),
        ((6, 5), [0]),
        ((2, 3, 16), [0, 2]),
        ((24, 4), [0, 1]),
    ],
)
def test_all_reduce_over_some_axes(target, threads, axes):
    shape = (*threads, 1)[:3]

    @T.prim_func
    def program(X: T.Tensor(shape, T.int32), Y: T.Tensor((2, *shape), T.int64)):
        with T.Kernel(1, threads=threads):
            x, y, z = T.get_thread_bindings()
            results = T.alloc_local(2, T.int32)
            reducer = T.comm_reducer(
                lambda a, b, c, d: (a + c, T.max(b, d)), [T.int32(0), T.int32(-99)]
            )
            with T.attr(reducer, "reduce_scope", T.reinterpret(T.uint64(0), dtype="handle")):
                value, over = X[x, y, z], [(x, y, z)[axis] for axis in axes]
                T.tvm_thread_allreduce(
                    T.uint32(2),
                    value,
                    value,
                    value < 40,
                    results[0],
                    results[1],
                    *over,
                    dtype="handle",
                )
            Y[0, x, y, z], Y[1, x, y, z] = results[0], results[1]

    x = RANDOM.integers(-50, 50, shape, "int32")
    options = {"axis": tuple(axes), "keepdims": True, "where": x < 40}
    expected = [
        np.broadcast_to(each, shape) for each in (x.sum(**options), x.max(initial=-99, **options))
    ]
    np.testing.assert_array_equal(run(program, target, x, (2, *shape)), expected)


@pytest.mark.parametrize("width", [3, 100])
def test_any_and_all_of_a_row(target, width):
    @T.prim_func
    def program(X: T.Tensor((3, width), T.bool), Y: T.Tensor((2, 3), T.int64)):
        with T.Kernel(3) as row:
            Y[0, row], Y[1, row] = T.any_of(X[row, :]), T.all_of(X[row, :])

    x = np.stack([np.zeros(width), np.ones(width), np.arange(width) == width - 1]).astype(bool)
    np.testing.assert_array_equal(run(program, target, x, (2, 3)), [x.any(1), x.all(1)])
