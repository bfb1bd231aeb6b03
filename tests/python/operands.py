"""Data for the tests of tilewright.ops, and ways to judge their results."""

import contextlib
import logging

import ml_dtypes
import numpy as np

from tilewright import _native

BFLOAT16 = ml_dtypes.bfloat16
_TOLERANCES = {"float32": 2e-5, "float16": 2e-3, "bfloat16": 1.6e-2}


def normal(shape, dtype, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32).astype(dtype)


def poisoned(shape, dtype):
    return np.full(shape, np.nan, dtype)


def exact(array):
    return array.astype(np.float64)


def assert_close(result, expected, floor=1.0):
    """To the precision of the result's dtype, in elements that are larger than `floor`."""
    tolerance = _TOLERANCES[result.dtype.name]
    assert result.shape == expected.shape
    np.testing.assert_allclose(exact(result), expected, tolerance, tolerance * floor)


def softmax(x):
    weights = np.exp(exact(x) - exact(x).max(-1, keepdims=True, initial=-np.inf))
    return weights / weights.sum(-1, keepdims=True)


@contextlib.contextmanager
def nothing_compiles(caplog):
    caplog.clear()
    with caplog.at_level(logging.INFO, "tilewright"):
        yield
    assert not caplog.messages


@contextlib.contextmanager
def tiled(tiling):
    """Products take this tiling, whatever the cost model prefers."""
    _native.overrule_gemm_tiling(tiling)
    try:
        yield
    finally:
        _native.overrule_gemm_tiling(None)
