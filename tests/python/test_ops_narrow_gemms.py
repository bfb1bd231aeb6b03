"""GEMMs of 8-bit matrices against NumPy in float64."""

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn, float8_e5m2
from operands import exact, normal, poisoned

from tilewright import ops

pytestmark = pytest.mark.filterwarnings("error::tilewright.PerformanceWarning")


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


def test_bad_operands_are_named():
    a, one = np.ones((4, 256), np.int8), np.ones((), np.float32)
    with pytest.raises(ValueError, match=r"'b_scale' has shape \(\), but must have \(1, 2\)"):
        ops.scaled_matmul(a, a, np.ones((4, 2), np.float32), one)
    with pytest.raises(TypeError, match="'b' has dtype float8_e5m2, but must be int8"):
        ops.scaled_matmul(a, a.astype(float8_e5m2), one, one)
