"""Kinds of fault that kernel compilers are known for, each tried over its whole range."""

import mmap
import operator

import numpy as np
import pytest
from gemms import check_gemm, numpy_type, poisoned, small_integers

import tilewright as tw
import tilewright.language as T

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")

# The CPU has no threads or instruction shapes to get wrong, and its compiler is slow for a sweep.
on_gpus = pytest.mark.parametrize(
    "target", ["sim -arch=sm_90a", "sim -arch=sm_80", pytest.param("cuda", marks=pytest.mark.gpu)]
)
NO_PRODUCER = {"tl.disable_warp_specialized": True}
NO_COPY_ENGINE = NO_PRODUCER | {"tl.disable_tma_lower": True}


@on_gpus
@pytest.mark.parametrize(("rows", "threads"), [(128, 128), (128, 256), (64, 256)])
def test_every_tile_width_that_is_a_multiple_of_eight(target, rows, threads):
    for width in range(8, 136, 8):
        options = {"stages": 2, "threads": threads, "tb": width % 32 == 8}
        check_gemm(target, (128, width, 128), (rows, width, 64), NO_PRODUCER, **options)


@on_gpus
def test_every_tile_depth(target):
    for depth in [*range(1, 26), 40, 56, 72]:
        check_gemm(target, (64, 64, 3 * depth), (64, 64, depth), stages=2, tb=depth % 3 == 0)


@on_gpus
@pytest.mark.parametrize("switches", [None, NO_COPY_ENGINE], ids=["usual", "plain copies"])
def test_a_last_step_of_any_length(target, switches):
    for rest in (1, 2, 3, 4, 7, 8, 16, 31):
        check_gemm(target, (72, 64, 32 + rest), (64, 64, 32), switches, stages=2, tb=rest % 3 == 1)


@on_gpus
@pytest.mark.parametrize("threads", [33, 48, 128])
def test_a_row_of_every_width_is_summed_and_broadcast(target, threads):
    @T.macro
    def shift_by_sum(X, Y, width):
        row = T.alloc_fragment((1, width), T.float32)
        total = T.alloc_fragment((1,), T.float32)
        T.copy(X[width, :width], row)
        T.reduce_sum(row, total)
        for i, j in T.Parallel(1, width):
            row[i, j] += total[i]
        T.copy(row, Y[width, :width])

    def rows(widths):
        @T.prim_func
        def program(X: T.Tensor((261, 260), T.float32), Y: T.Tensor((261, 260), T.float32)):
            with T.Kernel(1, threads=threads):
                [shift_by_sum(X, Y, width) for width in widths]

        return program

    x = np.random.default_rng(0).integers(1, 100, (261, 260)).astype(np.float32)
    y, inside = poisoned((261, 260), "float32"), np.tri(261, 260, -1, bool)
    for first in range(1, 261, 20):
        tw.compile(rows(range(first, first + 20)), target=target)(x, y)
    expected = x + x.sum(1, keepdims=True, where=inside)
    np.testing.assert_array_equal(y, np.where(inside, expected, np.nan))


@pytest.mark.parametrize("new", [lambda x: 7, lambda x: T.int32(7), lambda x: x // 2])
def test_a_name_rebound_in_a_branch_is_refused_whatever_its_new_value(new):
    with pytest.raises(tw.CompileError, match=r"test_faults.py:\d+: 'x' is read here, but was"):

        @T.prim_func
        def program(X: T.Tensor((32,), T.int32)):
            with T.Kernel(1):
                for i in T.Parallel(32):
                    x = X[i]
                    if x > 7:
                        x = new(x)
                    X[i] = x


# Each would be a constant, or x itself, if floats were real numbers.
NOT_IDENTITIES = [
    lambda x: x * 0,
    lambda x: 0.0 * x,
    lambda x: x + 0,
    lambda x: 0 - x,
    lambda x: x - x,
    lambda x: x + -x,
    lambda x: x / x,
    lambda x: 0 / x,
    lambda x: x + 1 - x,
    lambda x: x + 1 - 1,
    lambda x: x * 2 / 2,
    lambda x: x < x + 1,
    lambda x: abs(x) >= 0,
    lambda x: operator.eq(x, x),
    lambda x: operator.ne(x, x),
    lambda x: operator.le(x, x),
    lambda x: ~(x < 1),
]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_algebra_that_is_wrong_for_floats_is_not_applied(target, dtype):
    @T.macro
    def store(X, Y, row):
        for i in T.Parallel(16):
            Y[row, i] = NOT_IDENTITIES[row](X[i])

    @T.prim_func
    def program(X: T.Tensor((16,), dtype), Y: T.Tensor((len(NOT_IDENTITIES), 16), dtype)):
        with T.Kernel(1):
            [store(X, Y, row) for row in range(len(NOT_IDENTITIES))]

    largest = {"float16": 6e4, "float64": 1e308}.get(dtype, 3e38)
    sizes = np.array([0, np.inf, np.nan, largest, 2.0**-14, 1, 1.5, 3])
    x = np.concatenate([sizes, -sizes]).astype(numpy_type(dtype))
    y = np.full((len(NOT_IDENTITIES), 16), 77, x.dtype)
    tw.compile(program, target=target)(x, y)

    with np.errstate(all="ignore"):
        expected = np.array([function(x) for function in NOT_IDENTITIES], np.float64)
    y, zeros = y.astype(np.float64), expected == 0
    np.testing.assert_array_equal(y, expected)
    np.testing.assert_array_equal(np.signbit(y[zeros]), np.signbit(expected[zeros]))


@pytest.mark.parametrize("stages", [1, 2, 3])
@pytest.mark.parametrize("way", ["condition", "trip count"])
def test_persistent_tiles_that_take_different_numbers_of_steps(target, way, stages):
    @T.prim_func
    def program(
        A: T.Tensor((6, 64, 128), T.float16),
        B: T.Tensor((128, 64), T.float16),
        C: T.Tensor((6, 64, 64), T.float32),
    ):
        with T.Kernel(1, threads=128) as block:
            a = T.alloc_shared((64, 32), T.float16)
            b = T.alloc_shared((32, 64), T.float16)
            c = T.alloc_fragment((64, 64), T.float32)
            for row, column in T.Persistent([3, 2], 1, block):
                tile = row * 2 + column
                steps = (tile + 2) % 5
                T.clear(c)
                for k in T.Pipelined(4 if way == "condition" else steps, num_stages=stages):
                    if way == "trip count" or k < steps:
                        T.copy(A[tile, 0, k * 32], a)
                        T.copy(B[k * 32, 0], b)
                        T.gemm(a, b, c)
                T.copy(c, C[tile, 0, 0])

    a, b = small_integers((6, 64, 128), "float16"), small_integers((128, 64), "float16")
    c = poisoned((6, 64, 64), "float32")
    tw.compile(program, target=target)(a, b, c)
    taken = np.arange(128) // 32 < (np.arange(6)[:, None, None] + 2) % 5
    np.testing.assert_array_equal(c, (a * taken).astype(np.float64) @ b)


def test_threads_that_exchange_between_two_branches_get_a_barrier(target):
    @T.prim_func
    def program(X: T.Tensor((3, 128), T.float32), Y: T.Tensor((3, 128), T.float32)):
        with T.Kernel(1, threads=128):
            t = T.get_thread_binding()
            slots = T.alloc_shared((128,), T.float32)
            for turn in T.serial(3):
                if t % 4 == 0:
                    slots[t] = X[turn, t]
                if t % 4 == 0:
                    Y[turn, t] = slots[(t + 36) % 128]

    x, y = np.random.default_rng(0).random((3, 128), np.float32), poisoned((3, 128), "float32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, np.where(np.arange(128) % 4, np.nan, np.roll(x, -36, 1)))


@pytest.mark.parametrize("threads", [128, 256])
def test_an_accumulator_is_summed_by_serial_loops_in_any_order(target, threads):
    @T.prim_func
    def program(X: T.Tensor((64, 64), T.float16), Y: T.Tensor((3, 64), T.float32)):
        with T.Kernel(1, threads=threads):
            x = T.alloc_shared((64, 64), T.float16)
            product = T.alloc_fragment((64, 64), T.float32)
            rows = T.alloc_fragment((64,), T.float32)
            columns = T.alloc_fragment((64,), T.float32)
            T.copy(X, x)
            T.gemm(x, x, product, clear_accum=True)
            T.clear(rows)
            T.clear(columns)
            for j in T.serial(64):
                for i in T.Parallel(64):
                    rows[i] += product[i, j]
                    columns[i] += product[j, i]
            T.copy(rows, Y[0, :])
            T.copy(columns, Y[1, :])
            for i in T.serial(64):
                total = T.alloc_var(T.float32)
                for j in T.serial(64):
                    total += product[i, j]
                Y[2, i] = total

    x, y = small_integers((64, 64), "float16"), poisoned((3, 64), "float32")
    tw.compile(program, target=target)(x, y)
    product = x.astype(np.float64) @ x
    np.testing.assert_array_equal(y, [product.sum(1), product.sum(0), product.sum(1)])


@T.macro
def by_elements(X, Y, row):
    for i, j in T.Parallel(4, 32):
        Y[row + i, j] = X[row + i, j]


@T.macro
def by_vectors(X, Y, row):
    t = T.get_thread_binding()
    if t < 16:
        for j in T.vectorized(8):
            Y[row + t // 4, t % 4 * 8 + j] = X[row + t // 4, t % 4 * 8 + j]


@T.macro
def by_a_fragment(X, Y, row):
    tile = T.alloc_fragment((4, 32), T.float32)
    T.copy(X[row, 0], tile)
    T.copy(tile, Y[row, 0])


@T.macro
def by_a_pipeline(X, Y, row):
    tile = T.alloc_shared((2, 32), T.float32)
    for k in T.Pipelined(2, num_stages=2):
        T.copy(X[row + k * 2, 0], tile)
        T.copy(tile, Y[row + k * 2, 0])


@T.macro
def by_atomics(X, Y, row):
    T.fill(Y[row : row + 4, :], 0)
    T.atomic_add(Y[row : row + 4, :], X[row : row + 4, :])


every_way_to_move = pytest.mark.parametrize(
    "move", [by_elements, by_vectors, by_a_fragment, by_a_pipeline, by_atomics]
)


def moving_four_rows(move, rows, width, pitches):
    @T.prim_func
    def program(
        X: T.StridedTensor((rows, width), (pitches[0], 1), T.float32),
        Y: T.StridedTensor((rows, width), (pitches[1], 1), T.float32),
        row: T.int32,
    ):
        with T.Kernel(1):
            move(X, Y, row)

    return program


@every_way_to_move
@pytest.mark.parametrize("static", [False, True])
def test_padded_rows_are_followed_and_their_padding_is_left_alone(target, move, static):
    for width, *pitches in [(32, 48, 40), (30, 33, 32)]:
        program = moving_four_rows(move, 7, width, pitches if static else T.dynamic("p, q"))
        x = np.random.default_rng(0).random((7, pitches[0]), np.float32)
        y, expected = np.full((2, 7, pitches[1]), -77, np.float32)
        tw.compile(program, target=target)(x[:, :width], y[:, :width], 2)
        expected[2:6, :width] = x[2:6, :width]
        np.testing.assert_array_equal(y, expected)


@every_way_to_move
@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_a_row_number_times_a_pitch_passes_32_bits(target, move, static):
    rows, pitch = 2**11 + 2, 2**20

    def sparse():  # Only the pages that are touched exist.
        no_reserve = getattr(mmap, "MAP_NORESERVE", 0x4000)  # Named from Python 3.13.
        memory = mmap.mmap(-1, rows * pitch * 4, mmap.MAP_PRIVATE | no_reserve)
        return np.frombuffer(memory, np.float32).reshape(rows, pitch)[:, :32]

    x, y = sparse(), sparse()
    x[-4:], y[-4:] = np.random.default_rng(0).random((4, 32)), np.nan
    sizes = (rows, 32, (pitch, pitch)) if static else (T.dynamic("rows"), 32, T.dynamic("p, q"))
    tw.compile(moving_four_rows(move, *sizes), target=target)(x, y, rows - 4)
    np.testing.assert_array_equal(y, x)


def distances(term):
    """A product's loops, with any function of the differences in place of the multiplication."""

    @T.prim_func
    def program(
        A: T.Tensor((64, 32), T.float32),
        B: T.Tensor((64, 32), T.float32),
        C: T.Tensor((64, 64), T.float32),
    ):
        with T.Kernel(1, threads=128):
            a = T.alloc_shared((64, 16), T.float32)
            b = T.alloc_shared((64, 16), T.float32)
            c = T.alloc_fragment((64, 64), T.float32)
            T.clear(c)
            for step in T.Pipelined(2, num_stages=2):
                T.copy(A[0, step * 16], a)
                T.copy(B[0, step * 16], b)
                for i, j in T.Parallel(64, 64):
                    for k in T.unroll(16):
                        c[i, j] += term(abs(a[i, k] - b[j, k]))
            T.copy(c, C)

    return program


COSTLY = {"pow": lambda m, x: m.pow(x, 1.3), "sin": lambda m, x: m.sin(x)}


@pytest.mark.parametrize("name", COSTLY)
def test_a_costly_function_in_an_unrolled_tile_loop(target, name):
    a, b = np.random.default_rng(0).standard_normal((2, 64, 32), np.float32)
    c = poisoned((64, 64), "float32")
    tw.compile(distances(lambda x: COSTLY[name](T, x)), target=target)(a, b, c)
    differences = np.abs(a.astype(np.float64)[:, None] - b)
    np.testing.assert_allclose(c, COSTLY[name](np, differences).sum(2), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("name", COSTLY)
def test_a_costly_function_is_not_copied_for_each_unrolled_call(name):
    def size(term):
        return len(tw.compile(distances(term), target="cuda -arch=sm_90a")._binary())

    assert size(lambda x: COSTLY[name](T, x)) < 3 * size(lambda x: x)
