"""GEMMs of 8-bit and 4-bit matrices against NumPy in float64."""

import pickle

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn, float8_e5m2
from operands import BFLOAT16, exact, normal, poisoned

from tilewright import ops

pytestmark = pytest.mark.filterwarnings("error::tilewright.PerformanceWarning")

FP4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


@pytest.fixture
def everywhere(target, settings):
    settings(TARGET=target)


def error(result, expected):
    return np.linalg.norm(exact(result) - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("scaling", ["one", "rows", "blocks"])
@pytest.mark.parametrize(
    ("rows", "dtypes"),
    [
        (150, (float8_e4m3fn, float8_e4m3fn)),
        (5, (float8_e5m2, float8_e4m3fn)),
        (150, (np.int8, np.int8)),
    ],
)
def test_scaled_matmul(everywhere, rows, dtypes, scaling):
    N, K = 200, 400
    a = (20 * normal((rows, K), np.float32)).astype(dtypes[0])
    b = (20 * normal((N, K), np.float32, 1)).astype(dtypes[1])
    shapes = {"one": [(), (1,)], "rows": [(rows,), (N,)], "blocks": [(rows, 4), (2, 4)]}[scaling]
    scales = [np.asarray(np.random.default_rng(2).uniform(0.5, 2, s), np.float32) for s in shapes]
    if scaling == "blocks":
        each = scales[0].repeat(128, 1)[:, :K], np.kron(scales[1], np.ones((128, 128)))[:N, :K]
    else:
        each = [scale.reshape(-1, 1) for scale in scales]
    bias, out = 1000 * normal(N, np.float32, 3), poisoned((rows, N), np.float32)
    ops.scaled_matmul(a, b, *scales, bias=bias, out_dtype="float32", out=out)
    assert error(out, (exact(a) * each[0]) @ (exact(b) * each[1]).T + bias) < 5e-4


def unpacked(weight):
    """By the layout that docs/weights.md gives for version 1."""
    k = np.arange(weight.depth)
    words = weight.codes[:, k // 128 * 16 + k % 8 // 2 * 4 + k % 128 // 32]
    codes = words >> (k % 32 // 8 * 4 + k % 2 * 16) & 15
    group = weight.codes.shape[1] * 8 // len(weight.scales)
    return codes - 8 if weight.format == "int4" else FP4[codes], exact(weight.scales)[k // group].T


@pytest.mark.parametrize(
    ("format", "group", "dtype", "rows"),
    [
        ("int4", 128, BFLOAT16, 16),
        ("int4", 32, np.float16, 150),
        ("fp4", 32, BFLOAT16, 40),
        ("fp4", 64, np.float16, 1),
        ("int4", 64, np.float32, 3),
    ],
)
def test_quantized_linear(everywhere, format, group, dtype, rows):
    full, x, bias = normal((136, 600), dtype), normal((rows, 600), dtype, 1), normal(136, dtype, 2)
    full[3] = 0
    weight = ops.quantize(full, format, group)
    values, scales = unpacked(weight)
    levels = np.arange(-8, 8) if format == "int4" else FP4
    least = abs(exact(full)[..., None] - levels * scales[..., None]).min(-1)
    np.testing.assert_allclose(abs(exact(full) - values * scales), least, atol=1e-6)
    assert error(full, values * scales) < 0.15
    np.testing.assert_array_equal(ops.dequantize(weight), (values * scales).astype(dtype))

    result = ops.quantized_linear(x, weight, bias, out=poisoned((rows, 136), dtype))
    expected = exact(x) @ exact((values * scales).astype(dtype)).T + exact(bias)
    assert error(result, expected) < {BFLOAT16: 3e-3, np.float16: 4e-4, np.float32: 1e-6}[dtype]


@pytest.mark.parametrize("format", ["int4", "fp4"])
def test_the_largest_weight_stays_finite(everywhere, format):
    weight = ops.quantize(np.full((8, 128), 65504, np.float16), format)
    result = ops.quantized_linear(np.eye(128, dtype=np.float16)[:2], weight)
    np.testing.assert_allclose(exact(result), 65504, 0.02)


def test_a_stored_weight_names_only_what_is_public():
    weight = ops.quantize(normal((8, 128), np.float16))
    stored = pickle.dumps(weight)
    assert b"_quantize" not in stored
    np.testing.assert_array_equal(pickle.loads(stored).codes, weight.codes)


def test_bad_operands_are_named():
    a, one = np.ones((4, 256), np.int8), np.ones((), np.float32)
    with pytest.raises(ValueError, match=r"'b_scale' has shape \(\), but must have \(1, 2\)"):
        ops.scaled_matmul(a, a, np.ones((4, 2), np.float32), one)
    with pytest.raises(TypeError, match="'b' has dtype float8_e5m2, but must be int8"):
        ops.scaled_matmul(a, a.astype(float8_e5m2), one, one)
    x = normal((4, 256), np.float16)
    with pytest.raises(ValueError, match="unknown format 'nf4'"):
        ops.quantize(x, "nf4")
    with pytest.raises(ValueError, match="version 2, which needs a later Tilewright"):
        ops.quantized_linear(x, ops.quantize(x)._replace(version=2))
    with pytest.raises(ValueError, match=r"'x' has shape \(4, 128\), but must have \(4, 256\)"):
        ops.quantized_linear(x[:, :128], ops.quantize(x))
