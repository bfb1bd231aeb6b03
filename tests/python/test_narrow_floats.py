"""Conversions of the 8- and 16-bit floats, bit for bit, and products of 8-bit tiles."""

import ml_dtypes
import numpy as np
import pytest
from gemms import check_gemm, numpy_type

import tilewright as tw
import tilewright.language as T

NARROW = ["float8_e4m3fn", "float8_e5m2", "float16", "bfloat16"]


def converted(target, x, to):
    size, source = x.size, x.dtype.name

    @T.prim_func
    def program(X: T.Tensor((size,), source), Y: T.Tensor((size,), to)):
        with T.Kernel(T.ceildiv(size, 1024)) as b:
            for i in T.Parallel(1024):
                Y[b * 1024 + i] = X[b * 1024 + i]

    return tw.compile(program, out_idx=-1, target=target)(x)


def every_value(dtype):
    size = numpy_type(dtype).itemsize
    return np.arange(1 << 8 * size).astype(f"uint{8 * size}").view(numpy_type(dtype))


def assert_same(actual, expected):
    actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(actual, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("dtype", NARROW)
def test_widening(target, dtype):
    assert_same(converted(target, every_value(dtype), "float32"), every_value(dtype))


@pytest.mark.parametrize("dtype", NARROW)
def test_narrowing_at_and_around_every_tie(target, dtype):
    with np.errstate(all="ignore"):
        values = np.sort(every_value(dtype).astype(np.float32))
        ties = (values[1:] / 2 + values[:-1] / 2).astype(np.float32)
        near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
        x = np.concatenate(
            [values, ties, *near, np.float32([65519, 65520, 3.4e38, -np.inf, 1e-45])]
        )
        largest = float(ml_dtypes.finfo(numpy_type(dtype)).max) if "float8" in dtype else np.inf
        expected = np.clip(x, -largest, largest).astype(numpy_type(dtype))
    assert_same(converted(target, x, dtype), expected)


@pytest.mark.parametrize(
    ("dtype", "out"), [("float8_e4m3fn", "float32"), ("float8_e5m2", "bfloat16"), ("int8", "int32")]
)
@pytest.mark.parametrize(("width", "tb"), [(64, True), (64, False), (40, True)])
def test_products(target, dtype, out, width, tb):
    check_gemm(target, (130, 144, 208), (64, width, 64), dtype=dtype, out=out, tb=tb, fused=True)
