"""Views, and the loops and copies that renumber a box."""

import numpy as np
import pytest
from gemms import poisoned, small_integers

import tilewright as tw
import tilewright.language as T

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")


@pytest.mark.parametrize("scope", ["shared", "fragment"])
def test_a_tile_in_another_shape_and_type(target, scope):
    @T.prim_func
    def program(X: T.Tensor((16, 48), T.float32), Y: T.Tensor((16, 4), T.float32)):
        with T.Kernel(1):
            x = getattr(T, f"alloc_{scope}")((16, 48), T.float32)
            sums = T.alloc_fragment((16, 4), T.float32)
            groups, bits = T.reshape(x, (16, 4, 12)), T.view(x, (768,), T.uint32)
            T.copy(X, x)
            for i in T.Parallel(768):
                bits[i] &= T.uint32(0x7FFFFFFF)
            T.reduce_sum(groups, sums)
            T.copy(sums, Y)

    x, y = small_integers((16, 48), "float32"), poisoned((16, 4), "float32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, np.abs(x).reshape(16, 4, 12).sum(2))


@pytest.mark.parametrize(("stride", "dilation", "pad"), [(1, 1, 1), (2, 2, 0)])
def test_a_convolution_through_flat_views_of_its_tensors(target, stride, dilation, pad):
    high, wide = ((size + 2 * pad - 2 * dilation - 1) // stride + 1 for size in (9, 11))
    pixels = 2 * high * wide

    @T.prim_func
    def program(
        X: T.Tensor((2, 9, 11, 8), T.float16),
        W: T.Tensor((3, 3, 8, 24), T.float16),
        Y: T.Tensor((2, high, wide, 24), T.float32),
    ):
        with T.Kernel(T.ceildiv(pixels, 64)) as b:
            patches = T.alloc_shared((64, 32), T.float16)
            weights = T.alloc_shared((32, 32), T.float16)
            sums = T.alloc_fragment((64, 32), T.float32)
            flat = T.Tensor((72, 24), T.float16, W.data)
            for k in T.Pipelined(3, num_stages=2):
                T.im2col(X, patches, b, k, 3, stride, dilation, pad)
                T.copy(flat[k * 32, 0], weights)
                T.gemm(patches, weights, sums, clear_accum=k == 0)
            T.copy(sums, T.reshape(Y, (pixels, 24))[b * 64, 0])

    x, w = small_integers((2, 9, 11, 8), "float16"), small_integers((3, 3, 8, 24), "float16")
    y = poisoned((2, high, wide, 24), "float32")
    tw.compile(program, target=target)(x, w, y)
    padded = np.pad(x.astype(np.float64), [(0, 0), (pad, pad), (pad, pad), (0, 0)])
    taps = [
        padded[:, dy * dilation :: stride, dx * dilation :: stride][:, :high, :wide] @ w[dy, dx]
        for dy, dx in np.ndindex(3, 3)
    ]
    np.testing.assert_array_equal(y, sum(taps))


def test_persistent_blocks_visit_each_tile_once_in_groups_of_columns(target):
    @T.prim_func
    def program(visits: T.Tensor((3, 8), T.int32)):
        with T.Kernel(5) as b:
            for row, column in T.Persistent([3, 6], 5, b, group_size=4):
                visits[row, column] += 10 + b

    visits = np.zeros((3, 8), np.int32)
    tw.compile(program, target=target)(visits)
    row, column = np.indices((3, 8))
    number = column // 4 * 12 + row * 4 + column % 4
    np.testing.assert_array_equal(visits, np.where(column < 6, 10 + number % 5, 0))


def test_four_atomic_additions_at_once(target):
    @T.prim_func
    def program(X: T.Tensor((3, 64), T.float32), Y: T.Tensor((64,), T.float32)):
        with T.Kernel(3) as b:
            for i in T.parallel(16):
                T.atomic_addx4(Y[i * 4], X[b, i * 4])

    x, y = small_integers((3, 64), "float32"), np.zeros(64, np.float32)
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, x.sum(0))


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [
        ((5, 5), None, "cannot have the shape"),
        ((4, 6), "float16", "the numbers of bits"),
    ],
)
def test_a_view_that_does_not_fit(shape, dtype, message):
    with pytest.raises(tw.CompileError, match=r"test_views.py:\d+: 'x' .*" + message):

        @T.prim_func
        def program():
            with T.Kernel(1):
                x = T.alloc_shared((4, 6), T.float32)
                T.view(x, shape, dtype)


def test_a_product_of_dynamic_sizes_is_a_size(target):
    n, k = T.dynamic("n, k")

    @T.prim_func
    def program(X: T.Tensor((n, k + 1), T.int32), Y: T.Tensor((n * k + n,), T.int32)):
        with T.Kernel(n * (k + 1)) as b:
            Y[b] = T.reshape(X, (n * k + n,))[b]

    x, y = small_integers((5, 7), "int32"), poisoned((35,), "int32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, x.ravel())


def test_views_with_strides(target):
    @T.prim_func
    def program(X: T.Tensor((6, 8), T.int32), Y: T.Tensor((2, 8, 6), T.int32)):
        with T.Kernel(1):
            tile = T.alloc_shared((6, 8), T.int32)
            T.copy(X, tile)
            T.copy(T.view(X, (8, 6), strides=(1, 8)), Y[0, :, :])
            T.copy(T.view(tile, (8, 6), strides=(1, 8)), Y[1, :, :])

    x, y = small_integers((6, 8), "int32"), poisoned((2, 8, 6), "int32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, [x.T, x.T])


def test_four_bit_floats_with_dynamic_sizes_and_strides(target):
    m, n, pitch = T.dynamic("m, n, pitch")

    @T.prim_func
    def program(
        X: T.StridedTensor((m, n), (pitch, 1), T.float4_e2m1fn),
        Y: T.StridedTensor((m, n), (2 * pitch, 1), T.float4_e2m1fn),
    ):
        with T.Kernel(m, T.ceildiv(n, 16)) as (row, part):
            values = T.alloc_fragment(16, T.float32)
            T.copy(X[row, part * 16], values)
            for i in T.Parallel(16):
                values[i] = -values[i]
            T.copy(values, Y[row, part * 16])

    x = np.random.default_rng(0).integers(0, 256, (3, 15), "uint8")
    y = np.zeros((3, 30), "uint8")
    tw.compile(program, target=target)(x[:, :11], y[:, :11])
    np.testing.assert_array_equal(y, np.pad(x[:, :11] ^ 0x88, ((0, 0), (0, 19))))


def test_a_slice_knows_its_shape():
    @T.prim_func
    def program(X: T.Tensor((6, 8, 4), T.int32)):
        with T.Kernel(2) as b:
            part = X[b * 2 : b * 2 + 3, 5, :]
            assert part.shape == (3, 1, 4) and part.buffer is X and part.region[1].min == 5
            assert X.strides == (32, 4, 1) and X.scope() == "global"


def test_a_safe_value_is_read_outside_a_tensor(target):
    @T.prim_func
    def program(X: T.Tensor((5, 6)), Y: T.Tensor((2, 8, 8))):
        with T.Kernel(1):
            tile = T.alloc_shared((8, 8), T.float32)
            T.annotate_safe_value({X: -T.infinity(T.float32)})
            T.copy(X[0, 0], tile)
            for i, j in T.Parallel(8, 8):
                Y[0, i, j] = tile[i, j]
                Y[1, i, j] = X[i - 1, j]

    x, y = small_integers((5, 6), "float32"), poisoned((2, 8, 8), "float32")
    tw.compile(program, target=target)(x, y)
    expected = [np.pad(x, ((top, 3 - top), (0, 2)), constant_values=-np.inf) for top in (0, 1)]
    np.testing.assert_array_equal(y, expected)


def test_a_subscript_that_counts_down_from_below_zero_counts_from_the_end(target):
    n = T.dynamic("n")

    @T.prim_func
    def program(X: T.Tensor((n,), T.int32), Y: T.Tensor((3, 4), T.int32)):
        with T.Kernel(1):
            for i in T.Parallel(4):
                Y[0, i] = X[-2 * i - 1]
                Y[1, -(i + 1)] = X[i]
                Y[2, i] = X[i - 4]

    x, y = np.arange(1, 10, dtype="int32"), poisoned((3, 4), "int32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, [x[:1:-2], x[3::-1], [0] * 4])


def test_counting_from_the_end_in_other_spellings(target):
    @T.prim_func
    def program(X: T.Tensor((4, 8), T.float32), Y: T.Tensor((5, 4, 8), T.float32)):
        pairs = T.view(X, dtype="float32x2")
        with T.Kernel(2) as half:
            for i in range(2):
                row = half * 2 + i
                T.copy(X[-row - 1, :], Y[0, row, :])
            if half == 0:
                for i in range(1, 5):
                    T.copy(X[-i, :], Y[1, i - 1, :])
                for i in range(4, 0, -1):
                    T.copy(X[-i, :], Y[2, i - 1, :])
                for i, j in T.Parallel(4, 4):
                    last = -j - 1
                    Y[3, i, 2 * j : 2 * j + 2] = pairs[i, last]
                for i, j in T.Parallel(4, 8):
                    Y[4, i, j] = X[i - 2, j]

    x, y = small_integers((4, 8), "float32"), poisoned((5, 4, 8), "float32")
    tw.compile(program, target=target)(x, y)
    pairs, shifted = x.reshape(4, 4, 2)[:, ::-1].reshape(4, 8), np.r_[x[:2] * 0, x[:2]]
    np.testing.assert_array_equal(y, [x[::-1], x[::-1], x[::-1], pairs, shifted])


def test_a_view_may_cover_less_than_its_data_and_never_reaches_beyond(target):
    n = T.dynamic("n")

    @T.prim_func
    def program(X: T.Tensor((n, 8), T.float32), Y: T.Tensor((4, 4, 4), T.float32)):
        with T.Kernel(1):
            tile = T.alloc_shared((4, 8), T.float32)
            T.copy(X[0, 0], tile)
            T.copy(T.view(X, (n, 4), strides=(8, 1))[0, 0], Y[0, :, :])
            T.copy(T.view(tile, (4, 4), strides=(8, 2)), Y[1, :, :])
            T.copy(T.Tensor((4, 4), T.float32, tile.data), Y[2, :, :])
            beyond = T.view(X, (4, 4), strides=(16, 1))
            T.copy(beyond, Y[3, :, :])
            T.fill(beyond, -1)

    memory, y = small_integers((8, 8), "float32"), poisoned((4, 4, 4), "float32")
    x = memory.copy()
    tw.compile(program, target=target)(memory[:4], y)
    beyond = np.r_[x[:4:2, :4], np.zeros((2, 4))]
    np.testing.assert_array_equal(y, [x[:4, :4], x[:4, ::2], x[:2].reshape(4, 4), beyond])
    x[:4:2, :4] = -1
    np.testing.assert_array_equal(memory, x)


def test_a_view_has_the_safe_value_of_its_tensor(target):
    @T.prim_func
    def program(X: T.Tensor((3, 4), T.float32), Y: T.Tensor((16,), T.float32)):
        with T.Kernel(1):
            T.annotate_safe_value({X: -7})
            T.copy(T.reshape(X, (12,))[0], Y)

    x, y = small_integers((3, 4), "float32"), poisoned((16,), "float32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, np.r_[x.ravel(), [-7] * 4])
