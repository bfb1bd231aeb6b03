"""Fragments work at any shape and under any indexing; only their speed differs."""

import warnings

import numpy as np
import pytest
from gemms import poisoned, small_integers

import tilewright as tw
import tilewright.language as T

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")


def remarks(program, target="sim"):
    """The warnings and the source of a kernel."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        source = tw.compile(program, target=target).get_kernel_source()
    return [str(warning.message) for warning in caught], source


def scaled_rows(rows, width, threads):
    @T.prim_func
    def program(X: T.Tensor((rows, width), T.float32), Y: T.Tensor((rows, width), T.float32)):
        with T.Kernel(1, threads=threads):
            x = T.alloc_fragment((rows, width), T.float32)
            by_row = T.alloc_fragment((rows,), T.float32)
            by_column = T.alloc_fragment((width,), T.float32)
            T.copy(X[:, 0], by_row)
            T.copy(X[0, :], by_column)
            T.copy(X, x)
            for i, j in T.Parallel(rows, width):
                x[i, j] = x[i, j] * by_row[i] + by_column[j]
            T.copy(x, Y)

    return program


SHAPES = [
    (1, 192, 128),
    (1, 229, 128),
    (1, 257, 128),
    (1, 48, 48),
    (7, 96, 128),
    (40, 33, 160),
    (3, 1, 64),
]


@pytest.mark.parametrize(("rows", "width", "threads"), SHAPES)
def test_broadcasts_at_any_width(target, rows, width, threads):
    x, y = small_integers((rows, width), "float32"), poisoned((rows, width), "float32")
    tw.compile(scaled_rows(rows, width, threads), target=target)(x, y)
    np.testing.assert_array_equal(y, x * x[:, :1] + x[:1])


@pytest.mark.parametrize(("rows", "width", "threads"), SHAPES)
def test_broadcasts_stay_in_registers(rows, width, threads):
    said, source = remarks(scaled_rows(rows, width, threads))
    assert not said
    assert "__shared__" not in source


def chained(dtype, threads):
    @T.prim_func
    def program(X: T.Tensor((64, 64), dtype), Y: T.Tensor((64, 64), T.float32)):
        with T.Kernel(1, threads=threads):
            x = T.alloc_shared((64, 64), dtype)
            first = T.alloc_fragment((64, 64), T.float32)
            operand = T.alloc_fragment((64, 64), dtype)
            second = T.alloc_fragment((64, 64), T.float32)
            T.copy(X, x)
            T.gemm(x, x, first, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(64, 64):
                operand[i, j] = T.min(T.max(first[i, j], -50), 50)
            T.gemm(operand, x, second, transpose_B=True, clear_accum=True)
            T.copy(second, Y)

    return program


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("threads", [128, 256])
def test_one_product_feeds_another(target, dtype, threads):
    x, y = small_integers((64, 64), dtype), poisoned((64, 64), "float32")
    tw.compile(chained(dtype, threads), target=target)(x, y)
    x = x.astype(np.float64)
    np.testing.assert_array_equal(y, np.clip(x @ x.T, -50, 50) @ x.T)


def test_conversions_take_the_cheapest_way():
    def shuffles(source):
        return source.count("ptx::shuffle(")

    renamed, shuffled, staged = (
        remarks(chained(*options), "sim -arch=sm_80")
        for options in [("float16", 128), ("float32", 128), ("float16", 256)]
    )
    assert not renamed[0]
    assert shuffles(renamed[1]) == 0
    assert not shuffled[0]
    assert shuffles(shuffled[1]) > 0
    assert any("goes through shared memory" in text for text in staged[0])


def test_a_serial_loop_over_an_accumulators_columns(target):
    @T.prim_func
    def program(X: T.Tensor((64, 64), T.float16), Y: T.Tensor((64,), T.float32)):
        with T.Kernel(1, threads=128):
            x = T.alloc_shared((64, 64), T.float16)
            product = T.alloc_fragment((64, 64), T.float32)
            sums = T.alloc_fragment((64,), T.float32)
            T.copy(X, x)
            T.gemm(x, x, product, clear_accum=True)
            T.clear(sums)
            for i in T.Parallel(64):
                for j in T.serial(64):
                    sums[i] += product[i, j]
            T.copy(sums, Y)

    x, y = small_integers((64, 64), "float16"), poisoned((64,), "float32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, (x.astype(np.float64) @ x).sum(axis=1))


def test_a_conversion_too_large_for_shared_memory_goes_through_scratch(target):
    @T.prim_func
    def program(X: T.Tensor((512, 256), T.float32), Y: T.Tensor((512, 256), T.float32)):
        with T.Kernel(2, threads=1024) as b:
            x = T.alloc_fragment((256, 256), T.float32)
            T.copy(X[b * 256, 0], x)
            for i, j in T.Parallel(256, 256):
                Y[b * 256 + i, j] = x[255 - i, (j + 1) % 256]

    x, y = small_integers((512, 256), "float32"), poisoned((512, 256), "float32")
    tw.compile(program, target=target)(x, y)
    expected = np.roll(x.reshape(2, 256, 256)[:, ::-1], -1, axis=2)
    np.testing.assert_array_equal(y, expected.reshape(512, 256))
    assert any("global memory" in text for text in remarks(program)[0])


@pytest.mark.parametrize("bounded", [False, True])
def test_a_parallel_loop_of_run_time_extent(target, bounded):
    n = T.dynamic("n")

    @T.prim_func
    def program(X: T.Tensor((3, n), T.int32), Y: T.Tensor((3, n), T.int32)):
        with T.Kernel(1, threads=64):
            for i, j in T.Parallel(3, T.min(n, 1000) if bounded else n):
                Y[i, j] += X[i, j] + j

    kernel = tw.compile(program, target=target)
    for size in (1, 100, 777):
        x, y = small_integers((3, size), "int32"), np.ones((3, size), np.int32)
        kernel(x, y)
        np.testing.assert_array_equal(y, 1 + x + np.arange(size))


@pytest.mark.parametrize("size", [1, 1021, 1024, 4099])
def test_a_vector_that_ends_within_a_wide_access(target, size):
    @T.prim_func
    def program(X: T.Tensor((size,), T.float16), Y: T.Tensor((size,), T.float16)):
        with T.Kernel(T.ceildiv(size, 1024)) as b:
            for i in T.Parallel(1024):
                Y[b * 1024 + i] = X[b * 1024 + i] * 2

    x, padded = small_integers((size,), "float16"), np.full(size + 8, 99, np.float16)
    tw.compile(program, target=target)(x, padded[:size])
    np.testing.assert_array_equal(padded, [*(x * 2), *[99] * 8])


@pytest.mark.parametrize("scope", ["shared", "fragment", "local"])
def test_a_copy_between_overlapping_slices(target, scope):
    @T.prim_func
    def program(X: T.Tensor((8, 16), T.int32), Y: T.Tensor((8, 16), T.int32)):
        with T.Kernel(1):
            x = getattr(T, f"alloc_{scope}")((8, 16), T.int32)
            T.copy(X, x)
            T.copy(x[0:7, :], x[1:8, :])
            T.copy(x, Y)

    x, y = small_integers((8, 16), "int32"), poisoned((8, 16), "int32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, np.concatenate([x[:1], x[:7]]))


def test_dividing_by_the_padding_of_a_ragged_tile(target):
    @T.prim_func
    def program(X: T.Tensor((100,), T.int32), Y: T.Tensor((100,), T.int32)):
        with T.Kernel(1):
            y = T.alloc_fragment((128,), T.int32)
            for i in T.Parallel(128):
                y[i] = Y[i] // X[i] + Y[i] % X[i]
            T.copy(y, Y[0])

    x, y = small_integers((100,), "int32") | 1, np.arange(-50, 50, dtype=np.int32)
    expected = y // x + y % x
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, expected)


@pytest.mark.filterwarnings("error::tilewright.PerformanceWarning")
@pytest.mark.parametrize(("rows", "groups", "width"), [(8, 4, 32), (3, 5, 24), (33, 2, 128)])
def test_scales_for_groups_stay_in_registers(target, rows, groups, width):
    shape = (rows, groups * width)

    @T.prim_func
    def program(X: T.Tensor(shape), Y: T.Tensor(shape)):
        with T.Kernel(1):
            x = T.alloc_fragment(shape, T.float32)
            scale = T.alloc_fragment((rows, groups), T.float32)
            T.copy(X, x)
            T.reduce_absmax(T.reshape(x, (rows, groups, width)), scale, dim=2)
            for i, j in T.Parallel(*shape):
                Y[i, j] = x[i, j] * scale[i, j // width]

    x, y = np.random.default_rng(0).standard_normal(shape, np.float32), poisoned(shape, "float32")
    tw.compile(program, target=target)(x, y)
    scales = np.abs(x).reshape(rows, groups, width).max(2)
    np.testing.assert_array_equal(y, x * np.repeat(scales, width, 1))


@pytest.mark.filterwarnings("error::tilewright.PerformanceWarning")
@pytest.mark.parametrize("run", [2, 4])
def test_runs_of_a_fragment_stay_in_registers(target, run):
    @T.prim_func
    def program(X: T.Tensor((32, 64)), Y: T.Tensor((32, 64))):
        with T.Kernel(1):
            f = T.alloc_fragment((32, 64), T.float32)
            for i, j in T.Parallel(32, 64 // run):
                for v in T.vectorized(run):
                    f[i, j * run + v] = X[i, j * run + v] + v
            T.copy(f, Y)

    x, y = small_integers((32, 64), "float32"), poisoned((32, 64), "float32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, x + np.arange(64) % run)


def test_a_few_walks_along_runs_may_read_what_they_have_stored(target):
    @T.prim_func
    def program(X: T.Tensor((2, 6)), Y: T.Tensor((2, 6))):
        with T.Kernel(1):
            f = T.alloc_fragment((2, 6), T.float32)
            for i in T.Parallel(2):
                for j in T.serial(6):
                    X[i, j] += 1
                    f[i, j] = X[i, j]
            T.copy(f, Y)

    x, y = small_integers((2, 6), "float32"), poisoned((2, 6), "float32")
    expected = x + 1
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal([x, y], [expected, expected])
