"""float32 on tensor cores, against float64. An error is measured by the sizes of its terms."""

import numpy as np
import pytest
from operands import exact, normal, poisoned

from tilewright import ops

pytestmark = [
    pytest.mark.filterwarnings("error::tilewright.PerformanceWarning"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]
GPUS = ["sim -arch=sm_90a", "sim -arch=sm_80", pytest.param("cuda", marks=pytest.mark.gpu)]
LEAST = 2.0**-149


@pytest.fixture(params=GPUS)
def shape(request, settings):
    """The least that takes this way."""
    settings(TARGET=request.param)
    return (520, 456, 300) if request.param == "cuda" else (136, 100, 164)


def check(result, a, b):
    expected, sizes = exact(a) @ exact(b), abs(exact(a)) @ abs(exact(b))
    assert (abs(result - expected) <= 2.0**-21 * sizes + LEAST).all()


def test_the_parts_are_multiplied_on_tensor_cores(shape, settings, tmp_path):
    settings(KEEP_IR=tmp_path)
    M, N, K = shape
    ops.linear(normal((M, K), "float32"), normal((N, K), "float32"), activation="gelu_tanh")
    assert any("mma_m" in source.read_text() for source in tmp_path.glob("*/kernel.cu"))


@pytest.mark.parametrize("transposed", ["", "a", "b", "ab"])
def test_each_orientation(shape, transposed):
    M, N, K = shape
    a = normal((K, M), "float32").T if "a" in transposed else normal((M, K), "float32")
    b = normal((N, K), "float32", 1).T if "b" in transposed else normal((K, N), "float32", 1)
    result = ops.matmul(a, b, out=poisoned((M, N), "float32"))
    check(result, a, b)
    expected = exact(a) @ exact(b)
    assert np.linalg.norm(result - expected) < 2e-7 * np.linalg.norm(expected)


def test_a_batch_may_share_an_operand(shape):
    M, N, K = shape
    a, b = normal((M, K), "float32"), normal((2, K, N), "float32", 1)
    b[1, 3, 70] = 1e30
    check(ops.matmul(a, b, out=poisoned((2, M, N), "float32")), a, b)


@pytest.mark.parametrize(
    ("left", "right"),
    [(-145, 100), (-135, 0), (-70, -70), (-120, 120), (60, 55), (124, -124), (-149, 127)],
)
def test_the_whole_range(shape, left, right):
    M, N, K = shape
    a = np.ldexp(normal((M, K), "float32") / 4, left)
    b = np.ldexp(normal((K, N), "float32", 1) / 4, right)
    check(ops.matmul(a, b, out=poisoned((M, N), "float32")), a, b)


@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)])
def test_badly_scaled_data(shape, axes):
    M, N, K = shape
    dice = np.random.default_rng(2)
    a, b = (
        np.ldexp(
            normal(size, "float32", size[0]),
            dice.integers(-100, 20, [n if axis in axes else 1 for axis, n in enumerate(size)]),
        )
        for size in ((M, K), (K, N))
    )
    check(ops.matmul(a, b, out=poisoned((M, N), "float32")), a, b)


def test_a_permutation_keeps_every_bit(shape):
    M, _, K = shape
    dice = np.random.default_rng(3)
    a = np.ldexp(normal((M, K), "float32"), dice.integers(-149, 40, (M, K)))
    a[0, 0] = np.finfo("float32").max
    order = dice.permutation(K)
    np.testing.assert_array_equal(ops.matmul(a, np.eye(K, dtype="float32")[:, order]), a[:, order])


def test_infinities_and_nan_go_only_where_they_belong(shape):
    M, N, K = shape
    x, weight, y = (
        normal((M, K), "float32"),
        normal((N, K), "float32", 1),
        normal((M, N), "float32", 2),
    )
    x[3, 5], x[4, 6], x[130, 7], weight[9, 5] = np.inf, np.nan, -np.inf, 0
    expected = (exact(x)[:, None] * exact(weight)).sum(-1) + y
    ops.linear(x, weight, residual=y, out=y)
    np.testing.assert_allclose(y, expected, 1e-5, 1e-4)


def test_large_terms_that_cancel_leave_their_difference(shape):
    M, N, K = shape
    a, b = np.zeros((M, K), "float32"), np.full((K, N), 2.0**30, "float32")
    a[:, 0], a[:, 64] = 3 * 2.0**30, -(2.0**30)
    np.testing.assert_array_equal(ops.matmul(a, b), 2.0**61)


def test_a_thin_product_splits_its_sum(target, settings, tmp_path):
    settings(TARGET=target, KEEP_IR=tmp_path)
    a, b = normal((2100, 3), "float32").T, normal((2100, 41), "float32", 1)
    check(ops.matmul(a, b, out=poisoned((3, 41), "float32")), a, b)
    assert target == "cpu" or any("parts" in s.read_text() for s in tmp_path.glob("*/kernel.cu"))


def test_the_lesser_products_of_a_long_sum_are_all_counted(shape):
    M, N, _ = shape
    a, b = normal((M, 2100), "float32"), normal((2100, N), "float32", 1)
    expected = exact(a) @ exact(b)
    assert np.linalg.norm(ops.matmul(a, b) - expected) < 3e-7 * np.linalg.norm(expected)


def spread_out(shape, spread, seed):
    return normal(shape, "float32", seed) * np.exp2(spread * normal(shape, "float32", seed + 1))


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [32, 512], ids=["split in registers", "split beforehand"])
@pytest.mark.parametrize(("spread", "most"), [(0, 0.5), (4, 0.8), (8, 0.8), (16, 1)])
def test_the_error_is_below_that_of_multiply_adds(settings, rows, spread, most):
    """Only a GPU rounds its products' sums towards zero. Each result counts by its terms' sizes."""
    settings(TARGET="cuda")
    a, b = spread_out((rows, 512), spread, 0), spread_out((512, 512), spread, 2)
    a, b = a / abs(a).max() ** 0.5, b / abs(b).max()
    in_turn = np.zeros((rows, 512), "float32")
    for column, row in zip(exact(a).T, exact(b), strict=True):
        in_turn[:] = in_turn + np.outer(column, row)
    expected, sizes = exact(a) @ exact(b), abs(exact(a)) @ abs(exact(b))
    result = ops.matmul(a, b, out=poisoned((rows, 512), "float32"))
    ours, theirs = (np.linalg.norm((x - expected) / sizes) for x in (result, in_turn))
    assert ours <= most * theirs


def test_a_single_product_is_rounded_as_a_multiplication_is(shape):
    """Six products of parts would round about one in 25 wrongly. Eight fail only near ties."""
    M, _, K = shape
    a, gains = normal((M, K), "float32"), normal(K, "float32", 1)
    for rows in a, a[:16]:
        assert np.mean(ops.matmul(rows, np.diag(gains)) != rows * gains) < 0.01
