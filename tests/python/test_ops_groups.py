"""Grouped GEMMs, against NumPy in float64."""

import numpy as np
import pytest
from operands import BFLOAT16, assert_close, exact, normal, nothing_compiles, poisoned

from tilewright import KernelFault, ops

pytestmark = pytest.mark.filterwarnings("error::tilewright.PerformanceWarning")


@pytest.fixture(autouse=True)
def _follow(target, settings):
    settings(TARGET=target)


def check_groups(counts, spare, N, K, dtype):
    ends = np.cumsum(counts)
    x, weight = normal((ends[-1] + spare, K), dtype), normal((len(counts), N, K), dtype, 1)
    x[ends[-1] :] = np.nan
    expected = np.zeros((len(x), N))
    for expert, (count, end) in enumerate(zip(counts, ends, strict=True)):
        expected[end - count : end] = exact(x[end - count : end]) @ exact(weight[expert]).T
    result = ops.grouped_matmul(x, weight, ends, out=poisoned(expected.shape, dtype))
    assert_close(result, expected)


@pytest.mark.parametrize(
    "case",
    [
        ([0, 129, 1, 0, 256, 127], 131, 256, 136, BFLOAT16),
        ([3, 0, 70, 1], 0, 45, 30, np.float32),
    ],
)
def test_grouped_matmul(case):
    check_groups(*case)


@pytest.mark.parametrize("offsets", [[5, 3], [-1, 9], [4, 10]])
def test_wrong_offsets_are_reported(offsets):
    x, weight = normal((9, 64), np.float16), normal((2, 64, 64), np.float16)
    with pytest.raises(KernelFault, match="'offsets' falls, or leaves the rows of 'x'"):
        ops.grouped_matmul(x, weight, np.array(offsets))


def test_new_groups_compile_nothing(caplog):
    check_groups([1, 2, 0, 49, 0, 0, 9], 1, 136, 64, np.float16)
    with nothing_compiles(caplog):
        check_groups([0, 0, 65, 0, 0, 1, 0], 0, 136, 64, np.float16)
