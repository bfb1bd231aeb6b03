"""The CPU's own float32 functions, against float64."""

import math

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T

FUNCTIONS = {name: getattr(np, name) for name in ("exp", "exp2", "log", "log2", "log1p", "tanh")}
FUNCTIONS["erf"] = np.vectorize(math.erf)
SPECIAL = [0.0, math.inf, math.nan, 1.0, 2.0, 1e-45, 1e-38, 3e38, 88.72, 88.73, 103.9, 127.9, 149.0]


def arguments():
    random = np.random.default_rng(0)
    anything = random.integers(0, 1 << 32, 50_000, np.uint32).view(np.float32)
    usual = [random.uniform(-size, size, 30_000) for size in (1, 5, 160)]
    with np.errstate(invalid="ignore"):
        return np.concatenate([anything, *usual, SPECIAL, np.negative(SPECIAL)], dtype=np.float32)


def apply(name, x, target="cpu", fast=False):
    @T.prim_func
    def each(X: T.Tensor(x.shape, "float32"), Y: T.Tensor(x.shape, "float32")):
        with T.Kernel(T.ceildiv(len(x), 1024)) as block:
            for i in T.Parallel(1024):
                Y[block * 1024 + i] = getattr(T, name)(X[block * 1024 + i])

    y = np.full_like(x, 12345)
    tw.compile(each, target=target, pass_configs={"tl.enable_fast_math": fast})(x, y)
    return y


@pytest.mark.parametrize("target", ["cpu", "cpu -arch=generic"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_within_three_units_in_the_last_place(name, target):
    x = arguments()
    y = apply(name, x, target)
    with np.errstate(all="ignore"):
        exact = FUNCTIONS[name](x.astype(np.float64))
        nearest = exact.astype(np.float32)
    finite, zero = np.isfinite(nearest), exact == 0
    np.testing.assert_array_equal(y[~finite], nearest[~finite])
    np.testing.assert_array_equal(y[zero].view(np.uint32), nearest[zero].view(np.uint32))
    assert np.max(np.abs(y[finite] - exact[finite]) / np.spacing(np.abs(nearest[finite]))) < 3


@pytest.mark.parametrize("name", ["exp", "exp2"])
def test_fast_exponentials_only_flush_what_is_tiny(name):
    x = arguments()
    y = apply(name, x, fast=True)
    with np.errstate(all="ignore"):
        nearest = FUNCTIONS[name](x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(y, nearest, rtol=3e-7, atol=2.0**-125)
    assert not y[nearest < 2.0**-126].any()


def test_powers_of_two_are_exact():
    n = np.arange(-149, 128, dtype=np.float32)
    np.testing.assert_array_equal(apply("exp2", n), 2.0 ** n.astype(np.float64))
    np.testing.assert_array_equal(apply("log2", apply("exp2", n)), n)
