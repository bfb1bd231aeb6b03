"""What keeps the loops of kernels with GEMMs from waiting: helper warps, lookups and layouts."""

import numpy as np
import pytest
from decisions import SIM90
from gemms import poisoned, small_integers

import tilewright as tw
import tilewright.language as T

pytestmark = pytest.mark.filterwarnings("error::tilewright.PerformanceWarning")
TARGETS = [SIM90, "sim -arch=sm_80", pytest.param("cuda", marks=pytest.mark.gpu)]


def source_of(program):
    source = tw.compile(program, target="cuda -arch=sm_90a").get_kernel_source()
    return source[source.index("__global__") :]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("afterwards", ["nothing", "the helper", "the others"])
@pytest.mark.parametrize(("first", "step"), [(0, 32), (-8, 32), (16, 40), (0, 8)])
def test_a_helper_warp_loads_by_cp_async_and_stores_by_tma(target, afterwards, first, step):
    @T.prim_func
    def program(X: T.Tensor((90, 64)), Y: T.Tensor((100, 64)), start: T.int32):
        with T.Kernel(1, threads=160):
            fetched, doubled = (T.alloc_shared((32, 64), T.float32) for _ in range(2))
            is_fetched, is_doubled, is_over = (T.alloc_barrier(n) for n in (32, 128, 32))
            if T.get_thread_binding() < 128:
                for k in T.serial(3):
                    T.barrier_wait(is_fetched, k % 2)
                    for i, j in T.Parallel(32, 64):
                        doubled[i, j] = fetched[i, j] * 2
                    T.barrier_arrive(is_doubled)
                if afterwards == "the others":
                    T.barrier_wait(is_over, 0)
                    for j in T.Parallel(64):
                        Y[start + 2 * step, j] += 1
            else:
                for k in T.serial(3):
                    T.copy(X[k * 32, 0], fetched)
                    T.barrier_arrive(is_fetched)
                    T.barrier_wait(is_doubled, k % 2)
                    T.copy(doubled, Y[start + k * step, 0])
                if afterwards == "the helper":
                    for j in T.Parallel(64):
                        Y[start + 2 * step, j] = 7
                T.barrier_arrive(is_over)

    assert "tma_store_2d" in source_of(program)
    assert "copy_async_16" in source_of(program)
    x, y = small_integers((90, 64), "float32"), poisoned((100, 64), "float32")
    expected = np.pad(y, ((8, 40), (0, 0)))
    for k in range(3):
        expected[8 + first + k * step :][:32] = np.pad(x, ((0, 6), (0, 0)))[k * 32 :][:32] * 2
    row = expected[8 + first + 2 * step]
    row[:] = {"nothing": row, "the helper": 7, "the others": row + 1}[afterwards]
    tw.compile(program, target=target)(x, y, first)
    np.testing.assert_array_equal(y, expected[8:108])


@pytest.mark.parametrize("target", TARGETS)
def test_a_pipeline_whose_gemms_are_started_by_hand_gets_a_producer(target):
    @T.prim_func
    def program(
        A: T.Tensor((64, 256), T.float16), B: T.Tensor((256, 64), T.float16), C: T.Tensor((64, 64))
    ):
        with T.Kernel(1, threads=128):
            a, b = (T.alloc_shared((64, 64), T.float16) for _ in range(2))
            c = T.alloc_fragment((64, 64), T.float32)
            T.clear(c)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(A[0, k * 64], a)
                T.copy(B[k * 64, 0], b)
                T.wgmma_gemm(a, b, c)
                T.wait_wgmma(0)
            T.copy(c, C)

    assert "tma_load" in source_of(program)
    a, b = small_integers((64, 256), "float16"), small_integers((256, 64), "float16")
    c = poisoned((64, 64), "float32")
    tw.compile(program, target=target)(a, b, c)
    np.testing.assert_array_equal(c, a.astype("float64") @ b)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("count", [0, 1, 5])
@pytest.mark.parametrize("clears", [False, True])
def test_flags_are_loaded_one_iteration_early_unless_the_kernel_writes_them(target, count, clears):
    @T.prim_func
    def program(
        A: T.Tensor((5, 32, 32), T.float16),
        Wanted: T.Tensor((6,), T.int32),
        C: T.Tensor((32, 32)),
        n: T.int32,
    ):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((32, 32), T.float16), T.alloc_fragment((32, 32), T.float32)
            T.clear(c)
            for k in T.serial(n):
                if Wanted[k] != 0:
                    T.copy(A[k, :, :], a)
                    T.gemm(a, a, c)
                    if clears:
                        Wanted[k + 1] = 0
            T.copy(c, C)

    assert ("Wanted_next" in source_of(program)) == (not clears)
    a, c = small_integers((5, 32, 32), "float16"), poisoned((32, 32), "float32")
    tw.compile(program, target=target)(a, np.array([1, 1, 0, 1, 1, 1], "int32"), c, count)
    taken = [k for k in ([0, 3] if clears else [0, 1, 3, 4]) if k < count]
    np.testing.assert_array_equal(c, (a.astype("float64") @ a)[taken].sum(0))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("transposes", [False, True])
def test_an_accumulator_meets_a_shared_tile_by_ldmatrix_and_adds_its_sums_in_place(
    target, transposes
):
    @T.prim_func
    def program(A: T.Tensor((64, 64), T.float16), Y: T.Tensor((64,))):
        with T.Kernel(1, threads=128):
            a, tally = T.alloc_shared((64, 64), T.float16), T.alloc_shared(64, T.float32)
            c, sums = T.alloc_fragment((64, 64), T.float32), T.alloc_fragment(64, T.float32)
            T.copy(A, a)
            T.fill(tally, 1)
            T.gemm(a, a, c, clear_accum=True)
            for i, j in T.Parallel(64, 64):
                c[i, j] = c[i, j] * (a[j, i] if transposes else a[i, j]) + j
            T.reduce_sum(c, sums, dim=1)
            for i in T.Parallel(64):
                tally[i] += sums[i]
            T.copy(tally, Y)

    assert "load_matrix_x4" in source_of(program)
    a, y = small_integers((64, 64), "float16"), poisoned((64,), "float32")
    tw.compile(program, target=target)(a, y)
    c = (a.astype("float64") @ a) * (a.T if transposes else a) + np.arange(64)
    np.testing.assert_array_equal(y, c.sum(1) + 1)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("overwrites", [False, True])
def test_a_fragment_that_two_layouts_need_is_read_from_its_tile_while_that_holds_it(
    target, overwrites, recwarn
):
    @T.prim_func
    def program(X: T.Tensor((64, 64)), Y: T.Tensor((2, 64, 64))):
        with T.Kernel(1, threads=128):
            tile, last = T.alloc_shared((64, 64), T.float32), T.alloc_fragment(64, T.float32)
            c = T.alloc_fragment((64, 64), T.float32)
            T.copy(X, tile)
            for i in T.Parallel(64):
                last[i] = tile[63, i]
            T.gemm(tile, tile, c, transpose_B=True, clear_accum=True)
            if overwrites:
                T.clear(tile)
            for i, j in T.Parallel(64, 64):
                Y[0, i, j] = c[i, j] + last[i]
            for i, j in T.Parallel(64, 64):
                Y[1, i, j] = c[i, j] + last[j]

    x, y = small_integers((64, 64), "float32"), poisoned((2, 64, 64), "float32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, [x @ x.T + x[63, :, None], x @ x.T + x[63]])
    assert any("'last' goes through shared memory" in str(w.message) for w in recwarn) == overwrites


@pytest.mark.parametrize("target", TARGETS)
def test_a_serial_scan_of_rows_keeps_them_in_registers(target):
    @T.prim_func
    def program(X: T.Tensor((16, 128)), Y: T.Tensor((16, 128))):
        with T.Kernel(1, threads=128):
            staged = T.alloc_shared((16, 128), T.float32)
            before, after = (T.alloc_fragment((16, 128), T.float32) for _ in range(2))
            total = T.alloc_fragment(16, T.float32)
            T.copy(X, staged)
            T.copy(staged, before)
            T.clear(total)
            for i in T.Parallel(16):
                for j in T.serial(128):
                    total[i] += before[i, j]
                    after[i, j] = total[i]
            T.copy(after, staged)
            T.copy(staged, Y)

    x, y = small_integers((16, 128), "float32"), poisoned((16, 128), "float32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, x.cumsum(1))


def test_no_lookup_moves_above_a_wait_for_another_block():
    @T.prim_func
    def program(
        Rows: T.Tensor((4,), T.int32),
        Ready: T.Tensor((4,), T.int32),
        X: T.Tensor((8, 64)),
        Y: T.Tensor((4, 64)),
    ):
        with T.Kernel(1, threads=32):
            line = T.alloc_shared(64, T.float32)
            for k in T.serial(4):
                while T.atomic_load(Ready[k]) == 0:
                    pass
                T.copy(X[Rows[k], :], line)
                for j in T.Parallel(64):
                    Y[k, j] = line[63 - j]

    source = source_of(program)
    assert source.index("Rows[") > source.index("&Ready[")


@pytest.mark.parametrize("target", TARGETS)
def test_a_tile_that_atomics_hand_to_a_helper_is_fenced_for_tma(target):
    @T.prim_func
    def program(X: T.Tensor((32, 64)), Y: T.Tensor((32, 64))):
        with T.Kernel(1, threads=160):
            tile, count = T.alloc_shared((32, 64), T.float32), T.alloc_shared(1, T.int32)
            count[0] = 0
            T.sync_threads()
            if T.get_thread_binding() < 128:
                for i, j in T.Parallel(32, 64):
                    tile[i, j] = X[i, j] * 2
                T.atomic_add(count[0], 1, memory_order="release")
            else:
                while T.atomic_load(count[0]) < 128:
                    pass
                T.copy(tile, Y)

    assert "tma_store_2d" in source_of(program)
    x, y = small_integers((32, 64), "float32"), poisoned((32, 64), "float32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, x * 2)
