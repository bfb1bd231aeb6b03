"""Narrow floats that are stored, converted and compared two at a time."""

import ml_dtypes
import numpy as np
import pytest
from gemms import numpy_type, poisoned

import tilewright as tw
import tilewright.language as T

pytestmark = pytest.mark.filterwarnings("error::tilewright.PerformanceWarning")

FLOAT8 = {"float8_e4m3fn": "e4m3", "float8_e5m2": "e5m2"}
EDGES = [0.0, -0.0, 0.25, -0.75, 1.25, 1.75, 2.5, -3.5, 5, 7, 464, -1e9, 1e-40, np.inf, -np.inf]
RANDOM = np.random.default_rng(0)


def source_of(program):
    return tw.compile(program, target="cuda -arch=sm_90a").get_kernel_source()


def floats(shape):
    x = RANDOM.normal(0, 3, shape).astype(np.float32)
    x.flat[RANDOM.permutation(x.size)[: 4 * len(EDGES)]] = EDGES * 4
    return x


def saturated(x, dtype):
    largest = float(ml_dtypes.finfo(dtype).max)
    return np.clip(x, -largest, largest).astype(dtype)


def assert_same(actual, expected):
    actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(actual, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def storing_nibbles(dtype, shift=0, end=256, columns=256):
    """Rows go where a table says, if anywhere, and columns from `shift` up to `end`."""

    @T.prim_func
    def program(
        X: T.Tensor((16, 256)), Rows: T.Tensor((16,), "int32"), Q: T.Tensor((16, 256), dtype)
    ):
        with T.Kernel(2, threads=64) as b:
            for i, j in T.Parallel(8, columns):
                row = Rows[b * 8 + i]
                column = shift + j
                if row != 3 and column < end:
                    Q[row, column] = X[b * 8 + i, j]

    return program


@pytest.mark.parametrize(
    ("shift", "end", "columns"),
    [(0, 256, 256), (6, 250, 256), (1, 256, 256), (0, 101, 256), (0, 256, 77)],
)
@pytest.mark.parametrize("dtype", ["float4_e2m1fn", "int4"])
def test_stores_of_nibbles_leave_their_neighbours(target, dtype, shift, end, columns):
    if dtype == "int4":
        x = RANDOM.integers(-8, 8, (16, 256)).astype(np.float32)
        codes = x.astype(np.int8).view(np.uint8) & 15
    else:
        x = floats((16, 256))
        codes = saturated(x, ml_dtypes.float4_e2m1fn).view(np.uint8)
    rows = RANDOM.permutation(18)[:16].astype(np.int32)
    q = np.full((16, 128), 0xA5, np.uint8)
    expected = np.tile(np.uint8([5, 10]), (16, 128))
    count = min(end - shift, columns)
    kept = (rows != 3) & (rows < 16)
    expected[rows[kept], shift : shift + count] = codes[kept, :count]
    kernel = tw.compile(storing_nibbles(dtype, shift, end, columns), target=target)
    kernel(x, rows, q.view(np.int8) if dtype == "int4" else q)
    np.testing.assert_array_equal(q, expected[:, 0::2] | expected[:, 1::2] << 4)


def scaling_to_nibbles(rows):
    @T.prim_func
    def program(X: T.Tensor((rows, 256), "float16"), Q: T.Tensor((rows, 256), "float4_e2m1fn")):
        with T.Kernel(1, threads=64):
            for i, j in T.Parallel(rows, 256):
                Q[i, j] = X[i, j] * 2

    return program


@pytest.mark.parametrize("rows", [8, 40])
def test_short_and_long_loops_store_whole_bytes(target, rows):
    x = np.clip(floats((rows, 256)), -99, 99).astype(np.float16)
    q = np.full((rows, 128), 0xA5, np.uint8)
    tw.compile(scaling_to_nibbles(rows), target=target)(x, q)
    codes = saturated(x * 2, ml_dtypes.float4_e2m1fn).view(np.uint8)
    np.testing.assert_array_equal(q, codes[:, 0::2] | codes[:, 1::2] << 4)
    assert "atomic" not in source_of(scaling_to_nibbles(rows))


def test_4_bit_floats_round_at_and_around_every_tie(target):
    ties = np.arange(-64, 64, dtype=np.float32) / 8
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    x = np.resize(np.concatenate([ties, *near, np.float32([np.nan, -np.nan])]), (16, 256))
    codes = np.where(np.isnan(x), 7, saturated(x, ml_dtypes.float4_e2m1fn).view(np.uint8))
    q = np.full((16, 128), 0xA5, np.uint8)
    rows = np.arange(16, dtype=np.int32)
    codes[3] = [5, 10] * 128
    tw.compile(storing_nibbles("float4_e2m1fn"), target=target)(x, rows, q)
    np.testing.assert_array_equal(q, codes[:, 0::2] | codes[:, 1::2] << 4)


def test_nibbles_are_stored_in_vectors():
    source = source_of(scaling_to_nibbles(8))
    assert "*(const uint4*)&X[" in source
    assert "*(u32*)&Q[" in source
    assert "atomic" not in source_of(storing_nibbles("float4_e2m1fn", 6, 250))
    assert "atomic" in source_of(storing_nibbles("float4_e2m1fn", 1))


def converting(dtype, by_threads):
    @T.prim_func
    def program(
        X: T.Tensor((512,), dtype),
        Y: T.Tensor((512,)),
        Wide: T.Tensor((512,), "bfloat16"),
        Narrow: T.Tensor((512,), dtype),
    ):
        with T.Kernel(1, threads=32):
            if by_threads:
                first = T.get_thread_binding() * 16
                for j in T.vectorized(16):
                    Wide[first + j] = X[first + j]
                for j in T.vectorized(16):
                    Narrow[first + j] = Y[first + j]
            else:
                held = T.alloc_fragment((512,), dtype)
                T.copy(X, held)
                for j in T.Parallel(512):
                    Wide[j] = held[j]
                for j in T.Parallel(512):
                    held[j] = Y[j]
                T.copy(held, Narrow)

    return program


@pytest.mark.parametrize("by_threads", [False, True])
@pytest.mark.parametrize("dtype", FLOAT8)
def test_8_bit_floats_convert_in_pairs(target, dtype, by_threads):
    every = np.arange(256, dtype=np.uint8)
    x = np.concatenate([every, RANDOM.permutation(every)]).view(numpy_type(dtype))
    y = floats((512,))
    y[[5, 8]] = np.nan
    wide, narrow = poisoned((512,), "bfloat16"), np.ones(512, numpy_type(dtype))
    tw.compile(converting(dtype, by_threads), target=target)(x, y, wide, narrow)
    assert_same(wide, x)
    assert_same(narrow, saturated(y, numpy_type(dtype)))

    source, name = source_of(converting(dtype, by_threads)), FLOAT8[dtype]
    assert f"tw_{name}_to_f16x2(" in source and f"tw_{name}_to_f32(" not in source
    assert f"tw_f32_to_{name}x2(" in source and f"tw_f32_to_{name}(" not in source


def extremes(dtype):
    @T.prim_func
    def program(X: T.Tensor((64, 64), dtype), Y: T.Tensor((3, 64))):
        with T.Kernel(1, threads=64):
            held = T.alloc_fragment((64, 64), dtype)
            found = T.alloc_fragment((64,), "float32")
            T.copy(X, held)
            T.reduce_max(held, found, dim=1)
            T.copy(found, Y[0, :])
            T.reduce_min(held, found, dim=1)
            T.copy(found, Y[1, :])
            T.reduce_absmax(held, found, dim=1)
            T.copy(found, Y[2, :])

    return program


@pytest.mark.parametrize("dtype", [*FLOAT8, "float16", "bfloat16"])
def test_extremes_are_found_in_pairs(target, dtype):
    with np.errstate(over="ignore"):
        x = floats((64, 64)).astype(numpy_type(dtype))
    x[0, ::2] = x[1, 1::2] = x[2, :63] = np.nan
    x[3] = -np.abs(x[3].astype(np.float32)) - 1
    x[4] = ml_dtypes.finfo(numpy_type(dtype)).smallest_subnormal
    y = poisoned((3, 64), "float32")
    tw.compile(extremes(dtype), target=target)(x, y)
    wide = x.astype(np.float32)
    np.testing.assert_array_equal(
        y, [np.nanmax(wide, 1), np.nanmin(wide, 1), np.nanmax(np.abs(wide), 1)]
    )
    source, pair = source_of(extremes(dtype)), "bf16x2" if dtype == "bfloat16" else "f16x2"
    assert all(f'"{op}.{pair} ' in source for op in ("max", "min", "abs"))


def test_a_magnitude_is_not_rounded_on_its_way_to_float32(target):
    @T.prim_func
    def program(X: T.Tensor((256,), "bfloat16"), Y: T.Tensor((256,))):
        with T.Kernel(1):
            for i in T.Parallel(256):
                Y[i] = T.abs(X[i])

    x, y = floats((256,)).astype(ml_dtypes.bfloat16), poisoned((256,), "float32")
    tw.compile(program, target=target)(x, y)
    assert_same(y, np.abs(x))
    assert "tw_f32_to_bf16" not in source_of(program)
