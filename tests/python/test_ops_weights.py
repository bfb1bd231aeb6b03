"""Quantized weights against NumPy in float64, with ml_dtypes for what the bits mean."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import float4_e2m1fn, float8_e4m3fn, float8_e5m2, float8_e8m0fnu
from operands import BFLOAT16, exact, normal, poisoned

from tilewright import ops

pytestmark = pytest.mark.filterwarnings("error::tilewright.PerformanceWarning")

FP4 = exact(np.arange(16, dtype=np.uint8).view(float4_e2m1fn))
KINDS = [
    ("int4", 128),
    ("fp4", 32),
    ("mxfp4", None),
    ("nvfp4", None),
    ("mxfp8", None),
    ("fp8", "block"),
    ("fp8", "tensor"),
    ("int8", "row"),
]
TOLERANCES = {BFLOAT16: 4e-3, np.float16: 5e-4, np.float32: 1e-6}


@pytest.fixture
def everywhere(target, settings):
    settings(TARGET=target)


def error(result, expected):
    return np.linalg.norm(exact(result) - expected) / np.linalg.norm(expected)


def unpacked(weight):
    """The values of the codes, and the scale of each, as docs/weights.md gives them."""
    codes, scales, format, depth, _, global_scale = weight
    if format in ("int4", "fp4"):
        k = np.arange(depth)
        words = codes[..., k // 128 * 16 + k % 8 // 2 * 4 + k % 128 // 32]
        nibbles = words >> (k % 32 // 8 * 4 + k % 2 * 16) & 15
        group = codes.shape[-1] * 8 // scales.shape[-2]
        values = nibbles - 8 if format == "int4" else FP4[nibbles]
        return values, exact(scales).swapaxes(-1, -2)[..., k // group]
    if format in ("fp8", "int8"):
        if scales.ndim < codes.ndim:
            return exact(codes), exact(scales)[(..., *[None] * (codes.ndim - scales.ndim))]
        n, k = codes.shape[-2:]
        return exact(codes), exact(scales).repeat(128, -2).repeat(128, -1)[..., :n, :k]
    values = exact(codes) if format == "mxfp8" else FP4[np.stack([codes & 15, codes >> 4], -1)]
    values = values.reshape(*scales.shape[:-1], -1)
    if format != "nvfp4":
        return values, exact(scales.view(float8_e8m0fnu)).repeat(32, -1)
    whole = global_scale[(..., *[None] * (scales.ndim - global_scale.ndim))]
    return values, exact(scales.view(float8_e4m3fn)).repeat(16, -1) * whole


def meaning(weight):
    return np.multiply(*unpacked(weight))


def stored(format, group, shape, dtype, seed=0):
    """Random bits in a format, which no quantizer has made."""
    random, (*experts, n, k) = np.random.default_rng(seed), shape

    def bits(*sizes, low=0, high=256):
        return random.integers(low, high, (*experts, *sizes), np.uint8)

    def factors(*sizes):
        return np.asarray(random.uniform(0.002, 0.02, (*experts, *sizes)), np.float32)

    if format in ("int4", "fp4"):
        padded = -(-k // 128) * 128
        scales = factors(padded // group, n).astype(dtype)
        return ops.QuantizedWeight(bits(n, padded // 2).view(np.int32), scales, format, k)
    if format == "nvfp4":
        scales = bits(n, k // 16, high=127).view(float8_e4m3fn)
        return ops.QuantizedWeight(bits(n, k // 2), scales, format, global_scale=factors())
    if format == "mxfp4":
        return ops.QuantizedWeight(
            bits(n, k // 32, 16), bits(n, k // 32, low=124, high=131), format
        )
    codes = bits(n, k)
    codes[codes % 128 == 127] = 0
    codes = codes.view(np.int8 if format == "int8" else float8_e4m3fn)
    if format == "mxfp8":
        return ops.QuantizedWeight(codes, bits(n, k // 32, low=118, high=124), format)
    sizes = {"tensor": (), "row": (n,), "block": (-(-n // 128), -(-k // 128))}[group]
    return ops.QuantizedWeight(codes, factors(*sizes), format)


def check_linear(weight, rows, dtype):
    expected = meaning(weight)
    n, k = expected.shape
    x, bias = normal((rows, k), dtype, 1), normal(n, dtype, 2)
    result = ops.quantized_linear(x, weight, bias, out=poisoned((rows, n), dtype))
    assert error(result, exact(x) @ expected.T + exact(bias)) < TOLERANCES[dtype]


@pytest.mark.parametrize(("format", "group"), KINDS)
@pytest.mark.parametrize(
    ("rows", "dtype", "k"),
    [(1, BFLOAT16, 2688), (11, np.float16, 384), (13, np.float16, 2144), (150, BFLOAT16, 512)],
)
def test_quantized_linear(everywhere, format, group, rows, dtype, k):
    check_linear(stored(format, group, (136, k), dtype), rows, dtype)


@pytest.mark.parametrize("format", ["nvfp4", "mxfp8"])
def test_a_few_long_rows(everywhere, format):
    check_linear(stored(format, None, (40, 4192), BFLOAT16), 3, BFLOAT16)


@pytest.mark.parametrize(
    ("format", "group", "dtype", "k"),
    [
        ("int4", 128, BFLOAT16, 8320),
        ("mxfp4", None, np.float16, 2432),
        ("fp8", "block", np.float32, 384),
    ],
)
def test_a_row_has_the_same_bits_in_any_batch(target, settings, format, group, dtype, k):
    settings(TARGET=target, BATCH_INVARIANT="1")
    counts, n = (1, 16, 17, 130), 72
    if target == "cuda":
        counts, n = (*counts, 40, 100, 1000, 4096), 1000
    weight, x = stored(format, group, (n, k), dtype), normal((counts[-1], k), dtype, 1)
    # With a bias that cancels the last row's sums, their last bits show in its results.
    sums = exact(x) @ meaning(weight).T
    bias = (-sums[-1]).astype(dtype)
    whole = ops.quantized_linear(x, weight, bias)
    assert error(whole, sums + exact(bias)) < TOLERANCES[dtype]
    for count in counts[:-1]:
        part = ops.quantized_linear(x[-count:], weight, bias, out=poisoned((count, n), dtype))
        np.testing.assert_array_equal(part, whole[-count:])


@pytest.mark.parametrize(("format", "group"), [("int4", 64), ("nvfp4", None), ("fp8", "block")])
@pytest.mark.parametrize("rows", [3, 70])
def test_float32_activations(everywhere, format, group, rows):
    check_linear(stored(format, group, (72, 304), np.float32), rows, np.float32)


@pytest.mark.parametrize(("format", "group"), KINDS)
def test_dequantize_rounds_once(everywhere, format, group):
    weight = stored(format, group, (2, 140, 544), np.float16)
    result = ops.dequantize(weight, out=poisoned((2, 140, 544), np.float32))
    np.testing.assert_allclose(result, meaning(weight), 2e-7)
    np.testing.assert_array_equal(ops.dequantize(weight, "bfloat16"), result.astype(BFLOAT16))


@pytest.mark.parametrize(("format", "group"), KINDS)
def test_quantize_takes_the_nearest_code(everywhere, format, group):
    full = normal((2, 140, 160), BFLOAT16) * np.array([1, 64], BFLOAT16)[:, None, None]
    full[0, 3] = 0
    values, scales = unpacked(ops.quantize(full, format, group))
    wanted = (exact(full) / np.where(scales > 0, scales, 1)).astype(np.float32)
    if format.startswith("int"):
        nearest = wanted.round()
    elif format.endswith("4"):
        nearest = wanted.clip(-6, 6).astype(float4_e2m1fn)
    else:
        nearest = wanted.clip(-448, 448).astype(float8_e4m3fn)
    np.testing.assert_allclose(abs(values - wanted), abs(exact(nearest) - wanted), atol=1e-4)
    for expert in range(2):
        assert error(full[expert], (values * scales)[expert]) < (0.15 if "4" in format else 0.04)


@pytest.mark.parametrize(
    ("format", "element", "largest"), [("mxfp4", float4_e2m1fn, 6), ("mxfp8", float8_e4m3fn, 448)]
)
def test_mx_is_quantized_as_the_specification_says(everywhere, format, element, largest):
    full = normal((9, 96), BFLOAT16) * (2.0 ** np.arange(-100, 101, 25)[:, None]).astype(BFLOAT16)
    tops = abs(exact(full)).reshape(9, 3, 32).max(-1).repeat(32, -1)
    scales = 2 ** (np.floor(np.log2(tops)) - np.floor(np.log2(largest)))
    values = exact((exact(full) / scales).clip(-largest, largest).astype(element))
    np.testing.assert_array_equal(unpacked(ops.quantize(full, format)), (values, scales))


@pytest.mark.parametrize(("rows", "blocks"), [(4, 4), (32, 1)])
def test_every_mx_scale_has_its_value(everywhere, rows, blocks):
    codes = np.zeros((256, 16 * blocks), np.uint8)
    codes[:, :2] = 0xA1, 0x23
    scales = np.arange(256, dtype=np.uint8)[:, None].repeat(blocks, 1)
    weight = ops.QuantizedWeight(codes, scales, "mxfp4")
    np.testing.assert_array_equal(ops.dequantize(weight), meaning(weight))
    result = ops.quantized_linear(np.eye(rows, 32 * blocks, dtype=BFLOAT16), weight)
    np.testing.assert_array_equal(exact(result), meaning(weight).T[:rows])


@pytest.mark.parametrize("format", ["int4", "fp4", "mxfp4", "nvfp4", "mxfp8", "fp8", "int8"])
def test_the_largest_weight_stays_finite_and_nan_is_kept(everywhere, format):
    full = np.full((8, 128), 65504, np.float16)
    x = np.eye(128, dtype=np.float16)[:2]
    result = ops.quantized_linear(x, ops.quantize(full, format))
    np.testing.assert_allclose(exact(result), 65504, 0.26 if "mx" in format else 0.02)
    full[5, 7] = np.nan
    assert np.isnan(ops.quantized_linear(x, ops.quantize(full, format))[:, 5]).all()


def test_other_spellings_of_a_checkpoint(everywhere):
    fp8, nv = (stored(*kind, (40, 128), None) for kind in (("fp8", "row"), ("nvfp4", None)))
    mx = stored("mxfp4", None, (40, 160), None)
    each = np.linspace(0.01, 0.02, 40, dtype=np.float32)[::-1]
    for weight in (
        fp8._replace(codes=fp8.codes.astype(float8_e5m2), scales=fp8.scales.astype(BFLOAT16)),
        fp8._replace(codes=np.asfortranarray(fp8.codes[:, :77])),
        nv._replace(scales=nv.scales.view(np.uint8), global_scale=each),
        mx._replace(codes=mx.codes[::2, 1:], scales=mx.scales.view(float8_e8m0fnu)[::2, 1:]),
    ):
        check_linear(weight, 5, BFLOAT16)
    column = fp8._replace(scales=fp8.scales[:, None])
    np.testing.assert_array_equal(ops.dequantize(column), ops.dequantize(fp8))


@pytest.mark.parametrize("format", ["int4", "nvfp4", "int8"])
@pytest.mark.parametrize("shape", [(0, 32), (3, 0)])
def test_empty_weights(format, shape):
    weight = ops.quantize(np.ones(shape, np.float16), format)
    assert ops.dequantize(weight).shape == shape
    x, out = np.ones((2, shape[1]), np.float16), poisoned((2, shape[0]), np.float16)
    np.testing.assert_array_equal(ops.quantized_linear(x, weight, out=out), 0)


def test_a_stored_weight_names_only_what_is_public():
    weight = ops.quantize(normal((8, 128), np.float16))
    kept = pickle.dumps(weight)
    assert b"_weights" not in kept
    np.testing.assert_array_equal(pickle.loads(kept).codes, weight.codes)


@pytest.mark.parametrize("sample", ["interleaved", "checkpoints"])
def test_weights_that_were_stored_keep_their_meaning(sample):
    path = Path(__file__).parents[1] / f"data/weights_format_1/{sample}.pickle"
    for weight, numbers in pickle.loads(path.read_bytes()).values():
        np.testing.assert_array_equal(ops.dequantize(weight, numbers.dtype), numbers)


X = np.ones((4, 256), np.float16)
BYTES, ONE = np.zeros((8, 128), np.uint8), np.ones((), np.float32)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ((BYTES, BYTES[:, :8], "nf4"), "unknown format 'nf4'; the known ones are 'int4', "),
        ((BYTES, BYTES[:, :8], "mxfp4", None, 2), "version 2, which needs a later Tilewright"),
        ((BYTES, BYTES[:, :8], "mxfp4", 128), "has a depth of 128, but codes for 256 columns"),
        ((BYTES, BYTES[:, :8], "mxfp4", 2.5), "'weight.depth' is 2.5, but must be an int"),
        ((BYTES, BYTES[:, :16], "mxfp4"), r"each 32 weights; so .* \(8, 256\) or \(8, 16, 16\)"),
        ((BYTES, X, "mxfp4"), "'weight.scales' has dtype float16, but must be float8_e8m0fnu or"),
        ((BYTES, BYTES[:, :16], "nvfp4"), "is in nvfp4, which needs a global scale"),
        ((BYTES, BYTES[:, :8], "mxfp4", None, 1, ONE), "is in mxfp4, which has no global scale"),
        ((BYTES, BYTES[:, :16], "nvfp4", None, 1, ONE.repeat(2)), r"or \(8,\) for rows"),
        ((BYTES, ONE, "fp8"), "'weight.codes' has dtype uint8, but must be float8_e4m3fn or"),
        ((BYTES.view(np.int8), X, "int8"), r"\(8,\) for rows, or \(1, 1\) for blocks"),
        ((BYTES.view(np.int8), ONE, "int8"), r"'x' has shape \(4, 256\), but must have \(4, 128\)"),
        ((BYTES.view(np.int8)[None], ONE, "int8"), r"'weight' has shape \(1, 8, 128\), but must"),
        ((BYTES.view(np.int32), X[:2, :8], "int4"), "needs its depth"),
        ((BYTES.view(np.int32), X[:3, :8], "int4", 256), "has 3 scales for 256 columns"),
        ((BYTES.view(np.int32), exact(X[:2, :8]).astype(BFLOAT16), "int4", 256), "must be float16"),
    ],
)
def test_a_bad_weight_is_explained(fields, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ops.quantized_linear(X, ops.QuantizedWeight(*fields))


def test_bad_requests_are_explained():
    for format, group, message in (
        ("int4", 48, "'group' must be 32, 64 or 128 for int4"),
        ("mxfp4", "row", "'group' must be 32 for mxfp4"),
        ("fp8", 128, "'group' must be 'tensor', 'row' or 'block' for fp8"),
        ("fp8", "rows", "'group' is 'rows'"),
    ):
        with pytest.raises(ValueError, match=message):
            ops.quantize(X, format, group)
    with pytest.raises(ValueError, match="has 40 columns, but nvfp4 needs a multiple of 16"):
        ops.quantize(X[:, :40], "nvfp4")
    with pytest.raises(TypeError, match="'weight' must be a QuantizedWeight, not a ndarray"):
        ops.quantized_linear(X, X)
    with pytest.raises(TypeError, match="'dtype' is int8, but must be"):
        ops.dequantize(ops.quantize(X), "int8")
