"""Code for single threads."""

import numpy as np
import pytest
from gemms import poisoned, small_integers

import tilewright as tw
import tilewright.language as T

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")


def test_a_tree_of_sums_in_shared_memory(target):
    @T.prim_func
    def program(X: T.Tensor((3, 1000), T.int32), Y: T.Tensor((3,), T.int32)):
        with T.Kernel(3, threads=(16, 8)):
            t = T.get_thread_binding(1) * 16 + T.get_thread_binding(0)
            sums = T.alloc_shared((128,), T.int32)
            mine = T.alloc_var(T.int32)
            for i in T.serial(t, 1000, 128):
                mine += X[T.get_block_binding(), i]
            sums[t] = mine
            for level in T.serial(7):
                if t < 64 >> level:
                    sums[t] += sums[t + (64 >> level)]
            T.sync_threads()
            Y[T.get_block_binding()] = sums[0]

    x, y = small_integers((3, 1000), "int32"), poisoned((3,), "int32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, x.sum(1))


@pytest.mark.parametrize("dtype", ["float16", "int32", "float64"])
def test_shuffles(target, dtype):
    @T.prim_func
    def program(X: T.Tensor((64,), dtype), Y: T.Tensor((7, 64), dtype)):
        with T.Kernel(1, threads=64):
            t = T.get_warp_idx() * 32 + T.get_lane_idx()
            x = X[t]
            Y[0, t] = T.shfl_sync(x, 11, width=8)
            Y[1, t] = T.shfl_xor(x, 5)
            Y[2, t] = T.shfl_down(x, 3, width=16)
            Y[3, t] = T.shfl_up(x, 2)
            Y[4, t] = T.warp_reduce_sum(x)
            Y[5, t] = T.warp_reduce_max(x)
            Y[6, t] = T.shfl_xor(x, 16, width=16)

    x, y = np.random.default_rng(0).permutation(64).astype(dtype), poisoned((7, 64), dtype)
    tw.compile(program, target=target)(x, y)
    t, warps = np.arange(64), x.reshape(2, 32)
    sources = [
        t // 8 * 8 + 3,
        t ^ 5,
        np.where(t % 16 < 13, t + 3, t),
        np.where(t % 32 >= 2, t - 2, t),
    ]
    totals = [warps.sum(1).repeat(32), warps.max(1).repeat(32)]
    np.testing.assert_array_equal(y, [*(x[source] for source in sources), *totals, x[t & ~16]])


def test_threads_beside_a_pipelined_product(target):
    @T.prim_func
    def program(
        A: T.Tensor((192, 96), T.float16),
        Y: T.Tensor((3, 64), T.float32),
        order: T.Tensor((385,), T.int32),
    ):
        with T.Kernel(3, threads=128) as b:
            t = T.thread_binding(0, 128, thread="threadIdx.x")
            a = T.alloc_shared((64, 32), T.float16)
            product = T.alloc_fragment((64, 64), T.float32)
            flags = T.alloc_fragment((4,), T.float32)
            if t < 4:
                flags[t] = t
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[b * 64, k * 32], a)
                if t < 64:
                    a[t, 0] = 1
                T.gemm(a, a, product, transpose_B=True, clear_accum=k == 0)
            for i in T.serial(64):
                if i == t:
                    Y[b, i] = product[i, 63 - i] + flags[3]
                    break
            order[T.atomic_add(order[384], 1, return_prev=True)] = b * 128 + t

    a, y, order = (
        small_integers((192, 96), "float16"),
        poisoned((3, 64), "float32"),
        np.zeros(385, np.int32),
    )
    tw.compile(program, target=target)(a, y, order)
    a[:, ::32] = 1
    blocks = a.astype(np.float64).reshape(3, 64, 96)
    np.testing.assert_array_equal(y, (blocks * blocks[:, ::-1]).sum(2) + 3)
    np.testing.assert_array_equal(np.sort(order), np.arange(385))


@T.macro
def barrier_for_some(t, tile):
    if t < 32:
        T.sync_threads()


@T.macro
def tile_work_after_an_uneven_break(t, tile):
    for i in T.serial(4):
        if i == t:
            break
        T.clear(tile)


@T.macro
def tile_work_for_half_a_warp(t, tile):
    if t < 16:
        T.clear(tile)


@T.macro
def thread_in_a_tile_operation(t, tile):
    T.fill(tile, t)


@T.macro
def exchange_within_a_branch(t, tile):
    if t % 4 == 0:
        tile[t] = t
        tile[t + 1] = tile[(t + 4) % 64]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (barrier_for_some, "all threads must get here together"),
        (tile_work_after_an_uneven_break, "all threads must get here together"),
        (tile_work_for_half_a_warp, "one thread, or to a run of whole warps"),
        (thread_in_a_tile_operation, "differs from thread to thread"),
        (exchange_within_a_branch, "what another thread wrote to 'tile'"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(tw.CompileError, match=r"test_threads.py:\d+: .*" + message):

        @T.prim_func
        def program():
            with T.Kernel(1, threads=64):
                tile = T.alloc_shared((64,), T.float32)
                mistake(T.get_thread_binding(), tile)


def test_warps_that_go_their_own_ways(target):
    @T.prim_func
    def program(
        X: T.Tensor((4, 100), T.int32),
        counts: T.Tensor((4,), T.int32),
        Y: T.Tensor((2, 128), T.int32),
    ):
        with T.Kernel(1, threads=128):
            warp, lane = T.get_warp_idx(), T.get_lane_idx()
            mail, total = T.alloc_shared((4, 32), T.int32), T.alloc_var(T.int32)
            for i in range(counts[warp]):
                mail[warp, lane] = X[warp, i * 32 + lane]
                T.sync_warp()
                total += T.warp_reduce_max(mail[warp, 31 - lane] * lane)
                T.sync_warp()
            Y[0, warp * 32 + lane] = total
            if lane < 8:
                Y[1, warp * 32 + lane] = T.tvm_warp_shuffle_up(0xFF, lane * 3, 1, 8, 32)

    x, counts = small_integers((4, 100), "int32"), np.array([2, 0, 3, 1], np.int32)
    y = np.zeros((2, 128), np.int32)
    tw.compile(program, target=target)(x, counts, y)
    peaks = (x[:, :96].reshape(4, 3, 32)[..., ::-1] * np.arange(32)).max(2)
    totals = (peaks * (np.arange(3) < counts[:, None])).sum(1)
    lanes = np.arange(128) % 32
    np.testing.assert_array_equal(
        y, [totals.repeat(32), np.maximum(lanes - 1, 0) * 3 * (lanes < 8)]
    )


def test_threads_that_return(target):
    @T.prim_func
    def program(X: T.Tensor((3, 64), T.int32), Y: T.Tensor((3, 128), T.int32)):
        with T.Kernel(3, threads=128) as b:
            t = T.get_thread_binding()
            if b == 1:
                T.thread_return()
            if t >= 64:
                T.thread_return()
            T.copy(X[b, :], Y[b, 64:])
            for i in range(4):
                for j in range(4):
                    if i * 4 + j == X[b, t]:
                        T.thread_return()
                    Y[b, t] += 1
            Y[b, t] += 100

    x = np.random.default_rng(0).integers(0, 20, (3, 64), np.int32)
    y = np.zeros((3, 128), np.int32)
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, np.hstack([np.where(x < 16, x, 116), x]) * [[1], [0], [1]])


def test_a_fragment_as_each_threads_own_array(target):
    @T.prim_func
    def program(X: T.Tensor((3, 64), T.int32), Y: T.Tensor((64,), T.int32)):
        with T.Kernel(1, threads=64):
            t, mine = T.get_thread_binding(), T.alloc_fragment((2,), T.int32)
            T.clear(mine)
            for i in range(3):
                mine[i % 2] += X[i, t]
            Y[t] = mine[0] - mine[1]

    x, y = small_integers((3, 64), "int32"), poisoned((64,), "int32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, x[0] - x[1] + x[2])


def owners(owner, on_fragment):
    layout = T.Fragment((8, 24), forward_fn=lambda i, j: (owner(i, j), j))

    @T.prim_func
    def program(Y: T.Tensor((8, 24), T.int32), counts: T.Tensor((64,), T.int32)):
        with T.Kernel(1, threads=64):
            t, count = T.get_thread_binding(), T.alloc_var(T.int32)
            tile = T.alloc_fragment((8, 24), T.int32)
            if on_fragment:
                T.annotate_layout({tile: layout})
            for i, j in T.Parallel(8, 24, loop_layout=None if on_fragment else layout):
                tile[i, j] = t
                count += 1
            T.copy(tile, Y)
            counts[t] = count

    return program


@pytest.mark.parametrize("on_fragment", [False, True])
@pytest.mark.parametrize(
    "owner",
    [
        lambda i, j: i + j % 8 * 8,
        lambda i, j: j // 3 + i % 4 * 8,
        lambda i, j: i // 2 * 2 + j // 12,
    ],
)
def test_a_layout_is_kept_where_threads_can_tell(target, owner, on_fragment):
    y, counts = tw.compile(owners(owner, on_fragment), target=target, out_idx=[0, 1])()
    expected = owner(*np.indices((8, 24)))
    np.testing.assert_array_equal(y.tolist(), expected)
    np.testing.assert_array_equal(counts.tolist(), np.bincount(expected.ravel(), minlength=64))


def test_a_layout_that_cannot_be_kept_is_refused():
    with pytest.raises(tw.CompileError, match=r"test_threads.py:\d+: .*cannot be kept"):
        owners(lambda i, j: i ^ j, on_fragment=True)


@pytest.mark.parametrize("count", [1, 32, 50, 64])
def test_barriers_do_not_wait_for_threads_that_have_returned(target, count):
    @T.prim_func
    def program(X: T.Tensor((64,), T.int32), Y: T.Tensor((64,), T.int32), n: T.int32):
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            s = T.alloc_shared((64,), T.int32)
            if t >= n:
                T.thread_return()
            s[t] = X[t]
            for _ in T.serial(3):
                T.sync_threads()
                opposite = s[n - 1 - t]
                T.sync_threads()
                s[t] = opposite + 1
            Y[t] = s[t]

    x, y = small_integers((64,), "int32"), np.full(64, -99, np.int32)
    tw.compile(program, target=target)(x, y, count)
    np.testing.assert_array_equal(y, [*(x[:count][::-1] + 3), *[-99] * (64 - count)])


def test_a_thread_in_a_branch_reads_back_its_own_column(target):
    rows, columns = 5, 24

    @T.prim_func
    def program(X: T.Tensor((rows, columns), T.int32), Y: T.Tensor((columns,), T.int32)):
        with T.Kernel(1, threads=64):
            t, sums = T.get_thread_binding(), T.alloc_shared(((rows + 1) * columns,), T.int32)
            if t < columns:
                sums[t] = 0
                for row in range(rows):
                    sums[(row + 1) * columns + t] = sums[row * columns + t] + X[row, t]
                Y[t] = sums[rows * columns + t]

    x, y = small_integers((rows, columns), "int32"), poisoned((columns,), "int32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, x.sum(0))


@pytest.mark.parametrize(
    ("source_of", "is_anothers"),
    [
        (lambda t, count, at: 2 * (count - 1 - t), True),
        (lambda t, count, at: at[t], True),
        (lambda t, count, at: 2 * t + at[t], False),
    ],
)
def test_an_exchange_in_a_branch_is_found_where_a_call_picks_the_element(source_of, is_anothers):
    def build():
        @T.prim_func
        def program(at: T.Tensor((64,), T.int32), count: T.int32, Y: T.Tensor((64,), T.int32)):
            with T.Kernel(1, threads=64):
                t, tile = T.get_thread_binding(), T.alloc_shared((128,), T.int32)
                T.clear(tile)
                if t < count:
                    tile[2 * t] = t
                    Y[t] = tile[source_of(t, count, at)]

        return tw.compile(program, target="cpu", out_idx=-1)

    if is_anothers:
        with pytest.raises(tw.CompileError, match="what another thread wrote to 'tile'"):
            build()
    else:
        at = np.random.default_rng(0).integers(0, 2, 64, "int32")
        np.testing.assert_array_equal(build()(at, 64), np.arange(64) * (1 - at))
