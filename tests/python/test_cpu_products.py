"""Products on the CPU are exact however their operands are streamed, packed or read in place."""

import ctypes
import mmap

import numpy as np
import pytest
from gemms import check_call, gemm, poisoned, small_integers

import tilewright as tw
import tilewright.language as T
from tilewright import ops

SHAPE = (29, 150, 141)


@pytest.mark.parametrize(
    ("tile", "ta", "tb", "dtype"),
    [
        ((1, 64, 141), False, True, "float32"),
        ((7, 43, 64), False, True, "float32"),
        ((3, 32, 64), False, True, "bfloat16"),
        ((4, 32, 64), False, True, "float16"),
        ((2, 16, 50), False, True, "float64"),
        ((1, 80, 35), False, False, "float32"),
        ((2, 272, 35), False, False, "float32"),
        ((5, 64, 32), True, False, "float16"),
        ((16, 75, 70), False, False, "float32"),
        ((20, 72, 70), False, False, "bfloat16"),
        ((16, 75, 70), True, True, "float32"),
        ((25, 16, 64), False, False, "float32"),
        ((26, 21, 70), True, True, "float32"),
    ],
)
def test_each_way_of_streaming(tile, ta, tb, dtype):
    """The tiles cross every edge of the tensors."""
    (M, N, K), (bm, bn, bk) = SHAPE, tile
    sums = "float64" if dtype == "float64" else "float32"

    @T.prim_func
    def shifted(
        A: T.Tensor((K, M) if ta else (M, K), dtype),
        B: T.Tensor((N, K) if tb else (K, N), dtype),
        C: T.Tensor((M, N), "float32"),
    ):
        with T.Kernel(T.ceildiv(N + 3, bn), T.ceildiv(M + 1, bm)) as (bx, by):
            a = T.alloc_shared((bk, bm) if ta else (bm, bk), dtype)
            b = T.alloc_shared((bn, bk) if tb else (bk, bn), dtype)
            c = T.alloc_fragment((bm, bn), sums)
            m, n = by * bm - 1, bx * bn - 3
            for k in T.Pipelined(T.ceildiv(K, bk)):
                T.copy(A[k * bk, m] if ta else A[m, k * bk], a)
                T.copy(B[n, k * bk] if tb else B[k * bk, n], b)
                T.gemm(a, b, c, ta, tb, clear_accum=k == 0)
            T.copy(c, C[m, n])

    a, b = small_integers((M, K), dtype, 1), small_integers((K, N), dtype, 2)
    c = poisoned((M, N), "float32")
    tw.compile(shifted, target="cpu")(a.T.copy() if ta else a, b.T.copy() if tb else b, c)
    np.testing.assert_array_equal(c, a.astype(np.float64) @ b.astype(np.float64))


@pytest.mark.parametrize(("tile", "tb"), [((2, 16, 141), True), ((2, 16, 32), False)])
def test_reading_in_place_stops_at_the_end_of_a_tensor(tile, tb):
    _, N, K = SHAPE
    size = -(-4 * N * K // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, size + mmap.PAGESIZE)
    b = np.frombuffer(memory, np.float32, N * K, size - 4 * N * K)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(b.ctypes.data + b.nbytes), 1, 0) == 0
    kernel = tw.compile(gemm(SHAPE, tile, dtype="float32", tb=tb), target="cpu")

    def call(a, given, bias, c):
        b[:] = given.ravel()
        kernel(a, b.reshape(given.shape), bias, c)

    check_call(call, SHAPE, dtype="float32", tb=tb)


def test_a_copy_is_not_moved_past_a_store_to_its_source():
    @T.prim_func
    def overwrite(A: T.Tensor((64, 32), "float32"), C: T.Tensor((2, 64, 64), "float32")):
        with T.Kernel(1):
            a, b, d = (T.alloc_shared((64, 32), "float32") for _ in range(3))
            c = T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            T.copy(A, b)
            T.fill(A, 1)
            T.gemm(a, b, c, transpose_B=True, clear_accum=True)
            T.copy(c, C[0, :, :])
            T.copy(b, d)
            T.fill(b, 2)
            T.gemm(d, b, c, transpose_B=True, clear_accum=True)
            T.copy(c, C[1, :, :])

    a, c = small_integers((64, 32), "float32"), poisoned((2, 64, 64), "float32")
    tw.compile(overwrite, target="cpu")(a.copy(), c)
    np.testing.assert_array_equal(c, [a @ a.T, a @ np.full((32, 64), 2)])


@pytest.mark.parametrize("width", [16, 13])
def test_a_product_into_part_of_a_tile_leaves_the_rest(width):
    @T.prim_func
    def parts(A: T.Tensor((40, 24), "float32"), C: T.Tensor((40, 40), "float32")):
        with T.Kernel(1):
            a = T.alloc_shared((40, 24), "float32")
            b = T.alloc_shared((width, 24), "float32")
            c = T.alloc_shared((40, 40), "float32")
            T.copy(A, a)
            T.copy(A[0, 0], b)
            T.fill(c, 7)
            for step in range(3):
                rows = slice(step * 10, step * 10 + 9)
                T.gemm(a[rows, :], b, c[rows, 3 : 3 + width], transpose_B=True)
            T.copy(c, C)

    a, c = small_integers((40, 24), "float32"), poisoned((40, 40), "float32")
    tw.compile(parts, target="cpu")(a, c)
    expected = np.full((40, 40), 7.0)
    for first in (0, 10, 20):
        expected[first : first + 9, 3 : 3 + width] += a[first : first + 9] @ a[:width].T
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize(
    ("shape", "ta", "tb"),
    [
        ((5, 100, 577), False, True),
        ((2, 40, 20011), False, True),
        ((3, 1301, 300), False, False),
        ((23, 700, 300), False, False),
        ((37, 700, 1100), False, True),
        ((37, 700, 90), True, True),
        ((301, 530, 1100), False, False),
        ((301, 90, 70), True, False),
        ((90, 70, 0), False, False),
    ],
)
def test_each_plan_of_linear(shape, ta, tb):
    M, N, K = shape
    x = small_integers((K, M), "float32").T if ta else small_integers((M, K), "float32")
    weight = small_integers((N, K), "float32") if tb else small_integers((K, N), "float32").T
    bias, y = small_integers((N,), "float32"), small_integers((M, N), "float32")
    expected = np.maximum(x.astype(np.float64) @ weight.T + bias, 0) + y
    tw.ops.linear(x, weight, bias, activation="relu", residual=y, out=y)
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("order", "CF")
def test_a_repeated_product_is_still_right_and_still_checked(order):
    for seed in range(3):
        a, b = (small_integers((40, 40), "float32", seed + 3 * n) for n in range(2))
        b, c = b.copy(order), poisoned((40, 40), "float32")
        np.testing.assert_array_equal(tw.ops.matmul(a, b), a @ b)
        assert tw.ops.matmul(a, b, out=c) is c
        np.testing.assert_array_equal(c, a @ b)
    with pytest.raises(ValueError, match="'out' overlaps 'a'"):
        tw.ops.matmul(a, b, out=a)
    c.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        tw.ops.matmul(a, b, out=c)


@pytest.mark.parametrize("turns", [0, 1, 3])
@pytest.mark.parametrize("least", [0, 1])
def test_a_loop_of_gemms_along_k(least, turns):
    """It is one deep GEMM, if it is sure to have a turn."""

    @T.prim_func
    def deep(
        A: T.Tensor((13, 40), "float32"),
        B: T.Tensor((40, 80), "float32"),
        C: T.Tensor((13, 37), "float32"),
        count: T.int32,
    ):
        with T.Kernel(1):
            a, b = T.alloc_shared((13, 40), "float32"), T.alloc_shared((40, 80), "float32")
            c = T.alloc_fragment((13, 37), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.fill(c, 1)
            for k in T.serial(T.max(T.min(count, 4), least)):
                terms = slice(3 + k * 8, 11 + k * 8)
                T.gemm(a[:, terms], b[terms, 32:69], c, clear_accum=k == 0)
            T.copy(c, C)

    a, b = small_integers((13, 40), "float32", 1), small_integers((40, 80), "float32", 2)
    c, end = poisoned((13, 37), "float32"), 3 + 8 * max(turns, least)
    tw.compile(deep, target="cpu")(a, b, c, turns)
    np.testing.assert_array_equal(c, a[:, 3:end] @ b[3:end, 32:69] if end > 3 else 1)


@pytest.fixture
def sources(settings, tmp_path):
    """Counts the different ones that the test has compiled."""
    settings(KEEP_IR=tmp_path)
    return lambda: len({path.read_text() for path in tmp_path.glob("*/kernel.c")})


@pytest.mark.parametrize("is_transposed", [False, True])
def test_one_kernel_multiplies_any_shape(sources, is_transposed):
    def check(m, n, k):
        a, b = small_integers((m, k), "float32", 1), small_integers((k, n), "float32", 2)
        c = poisoned((m, n), "float32")
        ops.matmul(a, b.T.copy().T if is_transposed else b, out=c)
        np.testing.assert_array_equal(c, a @ b)

    for shape in [
        (200, 64, 64),
        (131, 1100, 24),
        (700, 17, 3),
        (197, 333, 1601),
        (20_000, 40, 800),
    ]:
        check(*shape)
    assert sources() <= 1


def test_one_kernel_convolves_any_geometry(sources):
    def check(size, channels, filters, side, stride):
        x = small_integers((1, size, size, channels), "float32", 1)
        weight = small_integers((filters, side, side, channels), "float32", 2)
        padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
        patches = np.lib.stride_tricks.sliding_window_view(padded, (side, side), (1, 2))
        expected = np.tensordot(patches[:, ::stride, ::stride], weight, [(4, 5, 3), (1, 2, 3)])
        out = poisoned(expected.shape, "float32")
        ops.conv2d(x, weight, stride=stride, padding=1, out=out)
        np.testing.assert_array_equal(out, expected)

    for geometry in [(14, 64, 64, 3, 1), (29, 192, 70, 3, 2), (23, 128, 19, 1, 2)]:
        check(*geometry)
    assert sources() <= 1
