"""Grouped GEMMs and convolutions, against NumPy in float64."""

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


def convolved(x, weight, stride, padding, dilation):
    padded = np.pad(exact(x), [(0, 0), *((n, n) for n in padding), (0, 0)])
    reach = (np.array(weight.shape[1:3]) - 1) * dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(padded, reach, axis=(1, 2))
    patches = windows[:, :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]]
    return np.einsum("bhwcyx,fyxc->bhwf", patches, exact(weight))


def test_conv2d_with_everything(caplog):
    weight, bias = normal((40, 3, 2, 24), np.float16, 1), normal(40, np.float16, 2)
    moves = {"stride": (2, 1), "padding": (1, 3), "dilation": (1, 2)}

    def check(batch):
        x = normal((batch, 13, 10, 24), np.float16)
        expected = np.maximum(convolved(x, weight, **moves) + bias, 0)
        out = poisoned(expected.shape, np.float16)
        assert_close(ops.conv2d(x, weight, bias, **moves, activation="relu", out=out), expected)

    check(2)
    with nothing_compiles(caplog):
        check(3)


def test_conv2d_of_three_channels():
    x, weight = normal((1, 17, 19, 3), np.float32), normal((5, 7, 7, 3), np.float32, 1)
    result = ops.conv2d(x, weight, stride=2, padding=3)
    assert_close(result, convolved(x, weight, (2, 2), (3, 3), (1, 1)))


@pytest.mark.parametrize(
    ("batch", "taps", "padding"), [(2, (3, 3), (1, 2)), (15, (3, 1), (1, 0)), (1, (1, 1), (0, 0))]
)
def test_conv2d_that_keeps_the_size(batch, taps, padding):
    x, weight = normal((batch, 11, 13, 96), BFLOAT16), normal((24, *taps, 96), BFLOAT16, 1)
    x[0, 4, 0] = np.nan  # It must not reach the end of the row above.
    result = ops.conv2d(x, weight, padding=padding, dilation=(1, 2))
    assert_close(result, convolved(x, weight, (1, 1), padding, (1, 2)))
