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
def thread_in_a_parallel_loop(t, tile):
    for i in T.Parallel(64):
        tile[i] = t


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
        (thread_in_a_parallel_loop, "differs from thread to thread"),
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
