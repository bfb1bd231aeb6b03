"""A pipelined loop means a serial one, whatever is in it or around it."""

import numpy as np
import pytest
from gemms import check_call, gemm, poisoned, small_integers

import tilewright as tw
import tilewright.language as T


@pytest.mark.parametrize("stages", [1, 3])
@pytest.mark.parametrize("trips", [1, 3, 5])
def test_a_pipeline_without_a_product(target, stages, trips):
    @T.prim_func
    def program(
        x: T.Tensor((64 * trips,), T.bfloat16),
        W: T.Tensor((64 * trips, 512), T.bfloat16),
        y: T.Tensor((512,), T.float32),
    ):
        with T.Kernel(2, threads=256) as b:
            piece = T.alloc_shared((64,), T.bfloat16)
            weights = T.alloc_shared((64, 256), T.bfloat16)
            sums = T.alloc_fragment((256,), T.float32)
            T.clear(sums)
            for k in T.Pipelined(trips, num_stages=stages):
                T.copy(x[k * 64], piece)
                T.copy(W[k * 64, b * 256], weights)
                for j in T.Parallel(256):
                    for i in T.serial(64):
                        sums[j] += T.cast(piece[i], T.float32) * weights[i, j]
            T.copy(sums, y[b * 256])

    x, w = small_integers((64 * trips,), "bfloat16"), small_integers((64 * trips, 512), "bfloat16")
    y = poisoned((512,), "float32")
    tw.compile(program, target=target)(x, w, y)
    np.testing.assert_array_equal(y, x.astype(np.float64) @ w.astype(np.float64))


def test_conditional_steps_within_a_loop_over_tiles(target):
    @T.prim_func
    def program(
        A: T.Tensor((3, 64, 128), T.float16),
        B: T.Tensor((128, 64), T.float16),
        wanted: T.Tensor((3, 4), T.int32),
        C: T.Tensor((3, 64, 64), T.float32),
    ):
        with T.Kernel(1, threads=128):
            a = T.alloc_shared((64, 32), T.float16)
            b = T.alloc_shared((32, 64), T.float16)
            c = T.alloc_fragment((64, 64), T.float32)
            for tile in T.serial(3):
                T.clear(c)
                for k in T.Pipelined(4, num_stages=2):
                    if wanted[tile, k] != 0:
                        T.copy(A[tile, 0, k * 32], a)
                        T.copy(B[k * 32, 0], b)
                        T.gemm(a, b, c)
                T.copy(c, C[tile, 0, 0])

    a, b = small_integers((3, 64, 128), "float16"), small_integers((128, 64), "float16")
    wanted = np.array([[1, 1, 0, 1], [0, 0, 0, 0], [0, 1, 1, 0]], np.int32)
    c = poisoned((3, 64, 64), "float32")
    tw.compile(program, target=target)(a, b, wanted, c)
    np.testing.assert_array_equal(c, (a * wanted.repeat(32, axis=1)[:, None]) @ b)


def running_sums():
    @T.prim_func
    def program(X: T.Tensor((48, 64), T.float32), Y: T.Tensor((48, 64), T.float32)):
        with T.Kernel(1):
            tile = T.alloc_shared((8, 64), T.float32)
            for k in T.Pipelined(5, num_stages=3):
                T.copy(X[k * 8, 0], tile)
                for i, j in T.Parallel(8, 64):
                    Y[k * 8 + 8 + i, j] = tile[7 - i, j] + 1

    return program


def test_a_copy_does_not_pass_a_store_to_the_same_memory(target):
    x = small_integers((48, 64), "float32")
    expected = x.copy()
    for k in range(5):
        expected[k * 8 + 8 : k * 8 + 16] = expected[k * 8 : k * 8 + 8][::-1] + 1
    tw.compile(running_sums(), target=target)(x, x)
    np.testing.assert_array_equal(x, expected)


def test_a_tile_that_is_read_before_its_copy_and_after_the_loop(target):
    @T.prim_func
    def program(X: T.Tensor((40, 64), T.float32), Y: T.Tensor((48, 64), T.float32)):
        with T.Kernel(1):
            tile = T.alloc_shared((8, 64), T.float32)
            T.fill(tile, 9)
            for k in T.Pipelined(5, num_stages=3):
                T.copy(tile, Y[k * 8, 0])
                T.copy(X[k * 8, 0], tile)
            T.copy(tile, Y[40, 0])

    x, y = small_integers((40, 64), "float32"), poisoned((48, 64), "float32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, np.concatenate([np.full((8, 64), 9), x]))


def test_a_loop_that_ends_early(target):
    @T.prim_func
    def program(X: T.Tensor((64, 64), T.float32), Y: T.Tensor((64, 64), T.float32)):
        with T.Kernel(1):
            tile = T.alloc_shared((8, 64), T.float32)
            for k in T.Pipelined(8, num_stages=3):
                T.copy(X[k * 8, 0], tile)
                if k == 1:
                    continue
                if tile[0, 0] > 50:
                    break
                T.copy(tile, Y[k * 8, 0])

    x, y = small_integers((64, 64), "float32"), np.zeros((64, 64), np.float32)
    x[32, 0] = 99
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, x * np.isin(np.arange(64) // 8, [0, 2, 3])[:, None])


def test_an_operand_that_is_changed_in_place_and_a_result_staged_by_hand(target):
    @T.prim_func
    def program(
        A: T.Tensor((320, 96), T.float16),
        B: T.Tensor((96, 128), T.float16),
        C: T.Tensor((320, 128), T.float16),
    ):
        with T.Kernel(2, 5, threads=128) as (bx, by):
            a = T.alloc_shared((64, 32), T.float16)
            b = T.alloc_shared((32, 64), T.float16)
            c = T.alloc_fragment((64, 64), T.float32)
            staged = T.alloc_shared((64, 64), T.float16)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[by * 64, k * 32], a)
                T.copy(B[k * 32, bx * 64], b)
                for i, j in T.Parallel(64, 32):
                    a[i, j] = a[i, j] * 2
                T.gemm(a, b, c, clear_accum=k == 0)
            T.copy(c, staged)
            T.copy(staged, C[by * 64, bx * 64])

    a, b = small_integers((320, 96), "float16"), small_integers((96, 128), "float16")
    c = poisoned((320, 128), "float16")
    tw.compile(program, target=target)(a, b, c)
    np.testing.assert_array_equal(c, 2 * a.astype(np.float64) @ b)


@pytest.mark.parametrize(("arch", "kept"), [("sm_90a", 3), ("sm_80", 2)])
def test_stages_that_do_not_fit_are_dropped(arch, kept):
    program = gemm((128, 128, 640), (128, 128, 128), stages=5)
    with pytest.warns(tw.PerformanceWarning, match=f"has {kept} of the 5 stages"):
        check_call(tw.compile(program, target=f"sim -arch={arch}"), (128, 128, 640))


def test_tiles_that_cannot_fit_are_named():
    with pytest.raises(
        tw.CompileError, match=r"gemms.py:\d+: .*one stage \('a' 131072, 'b' 131072\)"
    ):
        tw.compile(gemm((128, 128, 512), (128, 128, 512)), target="sim")


@pytest.mark.parametrize("present", [0, 1, 2, 5])
def test_a_gather_whose_mask_is_known_for_the_turns_ahead(target, present):
    @T.prim_func
    def program(X: T.Tensor((6, 32, 64)), Y: T.Tensor((6, 32, 64))):
        with T.Kernel(1):
            s = T.alloc_shared((32, 64), T.float32)
            for k in T.Pipelined(6, num_stages=4):
                for i, j in T.Parallel(32, 64):
                    s[i, j] = T.if_then_else(k < present, X[k, 31 - i, j], 0)
                T.copy(s, Y[k, :, :])

    x, y = small_integers((6, 32, 64), "float32"), poisoned((6, 32, 64), "float32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, x[:, ::-1] * (np.arange(6) < present)[:, None, None])


def test_a_stage_is_not_refilled_while_threads_still_load_from_it(target):
    """The odd tile slows the loads down with bank conflicts."""

    @T.prim_func
    def program(
        A: T.Tensor((320, 64), T.float16), B: T.Tensor((320, 65), T.float16), C: T.Tensor((64, 64))
    ):
        with T.Kernel(1, threads=256):
            a = T.alloc_shared((64, 64), T.float16)
            b = T.alloc_shared((64, 65), T.float16)
            c = T.alloc_fragment((64, 64), T.float32)
            T.clear(c)
            for k in T.Pipelined(5, num_stages=2):
                T.copy(B[k * 64, 0], b)
                T.copy(A[k * 64, 0], a)
                T.gemm(a, b[:, 1:65], c, transpose_B=True)
            T.copy(c, C)

    a, b = small_integers((320, 64), "float16"), small_integers((320, 65), "float16")
    parts = a.astype(np.float64).reshape(5, 64, 64), b[:, 1:].reshape(5, 64, 64)
    expected = np.einsum("sik,sjk->ij", *parts)
    kernel = tw.compile(program, target=target)
    for _ in range(200 if target == "cuda" else 1):
        c = poisoned((64, 64), "float32")
        kernel(a, b, c)
        np.testing.assert_array_equal(c, expected)


def test_nested_pipelines_that_fill_one_tile(target):
    @T.prim_func
    def program(X: T.Tensor((3, 4, 8, 6)), Y: T.Tensor((3, 4, 8, 6))):
        with T.Kernel(1):
            s = T.alloc_shared((8, 6), T.float32)
            for i in T.Pipelined(3, num_stages=2):
                T.copy(X[i, 0, :, :], s)
                T.copy(s, Y[i, 0, :, :])
                for j in T.Pipelined(1, 4, num_stages=2):
                    T.copy(X[i, j, :, :], s)
                    T.copy(s, Y[i, j, :, :])

    x, y = small_integers((3, 4, 8, 6), "float32"), poisoned((3, 4, 8, 6), "float32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, x)


def test_a_wait_that_precedes_the_tile_of_a_later_copy(target):
    @T.prim_func
    def program(X: T.Tensor((8, 16)), Y: T.Tensor((8, 16))):
        with T.Kernel(1):
            T.ptx_wait_group(0)
            s = T.alloc_shared((8, 16), T.float32)
            T.async_copy(X, s)
            T.ptx_wait_group(0)
            T.copy(s, Y)

    x, y = small_integers((8, 16), "float32"), poisoned((8, 16), "float32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, x)


@pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")
def test_operands_that_the_compiler_stages_need_not_fit():
    @T.prim_func
    def program(X: T.Tensor((128, 128)), Y: T.Tensor((128, 128))):
        with T.Kernel(1):
            s = T.alloc_shared((128, 128), T.float32)
            a = T.alloc_fragment((128, 128), T.float32)
            c = T.alloc_fragment((128, 128), T.float32)
            T.copy(X, s)
            T.copy(X, a)
            T.gemm(a, a, c, clear_accum=True)
            for i, j in T.Parallel(128, 128):
                Y[i, j] = c[i, j] + s[j, i]

    x, y = small_integers((128, 128), "float32"), poisoned((128, 128), "float32")
    tw.compile(program, target="sim -arch=sm_80", pass_configs={"tw.exact_float32": True})(x, y)
    np.testing.assert_array_equal(y, x @ x + x.T)
