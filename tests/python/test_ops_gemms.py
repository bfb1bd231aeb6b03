"""`matmul` and `linear` against NumPy in float64."""

import math

import numpy as np
import pytest
from ml_dtypes import bfloat16
from operands import nothing_compiles, poisoned

from tilewright import ops

pytestmark = pytest.mark.filterwarnings("error::tilewright.PerformanceWarning")

TOLERANCE = {np.float32: 1e-6, np.float16: 6e-4, bfloat16: 4e-3}
erf = np.vectorize(math.erf)
ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (1 + erf(x / 2**0.5)) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x / (1 + np.exp(-x)),
}


@pytest.fixture
def everywhere(target, settings):
    settings(TARGET=target)


def random(shape, dtype=np.float16):
    return np.random.default_rng([len(shape), *shape]).standard_normal(shape).astype(dtype)


def wide(x):
    return x.astype(np.float64)


def check(result, expected):
    assert result.shape == expected.shape
    error = np.linalg.norm(wide(result) - expected)
    assert error <= TOLERANCE[result.dtype.type] * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((1, 200, 520), bfloat16),
        ((40, 136, 1032), np.float16),
        ((300, 264, 136), bfloat16),
        ((33, 35, 37), np.float16),
        ((70, 50, 30), np.float32),
    ],
)
@pytest.mark.parametrize("transposed", ["", "b", "ab"])
def test_matmul(everywhere, shape, dtype, transposed):
    M, N, K = shape
    a = random((K, M), dtype).T if "a" in transposed else random((M, K), dtype)
    b = random((N, K), dtype).T if "b" in transposed else random((K, N), dtype)
    out = np.full((M, N), np.nan, dtype)
    assert ops.matmul(a, b, out=out) is out
    check(out, wide(a) @ wide(b))


@pytest.mark.parametrize(
    ("left", "right"), [((3,), (3,)), ((3,), ()), ((), (2, 2)), ((2, 1), (3,)), ((1,), (1, 1))]
)
def test_batches_broadcast(everywhere, left, right):
    a, b = random((*left, 24, 40)), random((*right, 40, 56))
    check(ops.matmul(a, b), wide(a) @ wide(b))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_linear_with_all_its_extras(everywhere, activation):
    x, weight, bias = random((2, 35, 72)), random((88, 72)) / 8, random((88,))
    residual = random((2, 35, 88))
    expected = ACTIVATIONS[activation](wide(x) @ wide(weight).T + bias) + residual
    ops.linear(x, weight, bias, activation=activation, residual=residual, out=residual)
    check(residual, expected)


@pytest.mark.parametrize("shape", [(0, 8, 8), (8, 0, 8), (8, 8, 0)])
def test_empty_products(everywhere, shape):
    M, N, K = shape
    out = np.full((M, N), np.nan, np.float16)
    ops.matmul(random((M, K)), random((K, N)), out=out)
    assert (out == 0).all()


@pytest.mark.parametrize("transposed", [False, True])
def test_a_repeated_product_of_torch_tensors_is_the_same(everywhere, target, transposed):
    torch = pytest.importorskip("torch")
    device = "cuda" if target.startswith("cuda") else "cpu"
    for seed in range(3):
        a, b = torch.randn(2, 48, 48, generator=torch.manual_seed(seed)).half().to(device)
        b = b.T if transposed else b
        left, right = (wide(x.cpu().numpy()) for x in (a, b))
        check(ops.matmul(a, b).cpu().numpy(), left @ right)
        check(ops.linear(a, b, out=torch.full_like(a, torch.nan)).cpu().numpy(), left @ right.T)
        with pytest.raises(ValueError, match="'out' overlaps 'x'"):
            ops.linear(a, b, out=a)


VIEWS = {
    "every other column": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "backwards": lambda x: np.flip(np.flip(x).copy()),
    "rows backwards": lambda x: np.flip(np.flip(x, 0).copy(), 0),
    "axes swapped": lambda x: x.swapaxes(0, -1).copy().swapaxes(0, -1),
    "first two swapped": lambda x: x.swapaxes(0, 1 % x.ndim).copy().swapaxes(0, 1 % x.ndim),
    "off by one": lambda x: np.pad(x, 1)[(slice(1, -1),) * x.ndim],
}


@pytest.mark.parametrize("view", VIEWS)
def test_inputs_may_have_any_strides(everywhere, view):
    x, weight, bias, residual = (random(s) for s in ((3, 5, 24), (40, 24), (40,), (3, 5, 40)))
    expected = wide(x) @ wide(weight).T + bias + residual
    x, weight, bias, residual = map(VIEWS[view], (x, weight, bias, residual))
    check(ops.linear(x, weight, bias, residual=residual), expected)


def test_a_batch_is_written_into_part_of_a_larger_one(everywhere):
    a, b, whole = random((3, 24, 40)), random((40, 56)), np.full((3, 30, 64), np.nan, np.float16)
    check(ops.matmul(a, b, out=whole[:, :24, :56]), wide(a) @ wide(b))
    assert np.isnan(whole).sum() == whole.size - 3 * 24 * 56


def test_new_sizes_of_a_class_compile_nothing(everywhere, caplog):
    weight = random((128, 64))
    ops.linear(random((26, 64)), weight)
    with nothing_compiles(caplog):
        for rows in (25, 29, 32):
            check(ops.linear(random((rows, 64)), weight), wide(random((rows, 64))) @ weight.T)


def test_bad_operands_are_named():
    a = random((8, 8))
    with pytest.raises(ValueError, match=r"must end in \(M, K\) and \(K, N\)"):
        ops.matmul(a, a[:4])
    with pytest.raises(ValueError, match="do not broadcast"):
        ops.matmul(random((2, 8, 8)), random((3, 8, 8)))
    with pytest.raises(TypeError, match="'b' has dtype float32"):
        ops.matmul(a, a.astype(np.float32))
    with pytest.raises(ValueError, match="unknown activation 'swish'"):
        ops.linear(a, a, activation="swish")
    with pytest.raises(ValueError, match="'out' overlaps 'x'"):
        ops.linear(a, a.copy(), out=a)
    rows = random((9, 8))
    with pytest.raises(ValueError, match="'out' overlaps 'residual' without being it"):
        ops.linear(a, a, residual=rows[1:], out=rows[:8])


@pytest.mark.parametrize(("N", "K"), [(70, 268), (70, 266), (134, 72), (132, 266)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_thin_product_takes_rows_of_whole_words_as_they_are(N, K, is_transposed, caplog):
    a, b = random((5, K)), random((N, K)).T if is_transposed else random((K, N))
    with caplog.at_level("INFO", "tilewright"):
        result = ops.matmul(a, b, out=poisoned((5, N), np.float16))
    check(result, wide(a) @ wide(b))
    assert "gather" not in caplog.text
