"""Convolutions and their gradients, against NumPy in float64."""

import random

import numpy as np
import pytest
from operands import BFLOAT16, assert_close, exact, normal, nothing_compiles, poisoned, tiled

from tilewright import ops

pytestmark = pytest.mark.filterwarnings("error::tilewright.PerformanceWarning")


@pytest.fixture(autouse=True)
def _follow(target, settings):
    settings(TARGET=target)


class Reference:
    """Goes tap by tap through the padded image."""

    def __init__(self, x, weight, stride=1, padding=0, dilation=1, groups=1):
        self.stride, self.padding, self.dilation = (
            np.broadcast_to(n, 2) for n in (stride, padding, dilation)
        )
        padded = np.pad(exact(x), [(0, 0), *((n, n) for n in self.padding), (0, 0)])
        self.x = padded.reshape(*padded.shape[:3], groups, weight.shape[3])
        self.weight = exact(weight).reshape(groups, len(weight) // groups, *weight.shape[1:])
        reach = (np.array(weight.shape[1:3]) - 1) * self.dilation
        self.steps = (padded.shape[1:3] - reach - 1) // self.stride + 1
        self.shapes = x.shape, weight.shape

    def taps(self):
        for tap in np.ndindex(self.weight.shape[2:4]):
            first = tap * self.dilation
            pixels = map(slice, first, first + self.steps * self.stride, self.stride)
            yield (slice(None), *pixels), (slice(None), slice(None), *tap)

    def result(self):
        y = sum(np.einsum("bhwgc,gfc->bhwgf", self.x[p], self.weight[t]) for p, t in self.taps())
        return y.reshape(*y.shape[:3], self.shapes[1][0])

    def gradients(self, grad):
        grad = exact(grad).reshape(*grad.shape[:3], *self.weight.shape[:2])
        dx, dw = np.zeros_like(self.x), np.zeros_like(self.weight)
        for pixels, tap in self.taps():
            dx[pixels] += np.einsum("bhwgf,gfc->bhwgc", grad, self.weight[tap])
            dw[tap] = np.einsum("bhwgf,bhwgc->gfc", grad, self.x[pixels])
        inner = map(slice, self.padding, self.padding + self.shapes[0][1:3])
        return dx[(slice(None), *inner)].reshape(self.shapes[0]), dw.reshape(self.shapes[1])


def check(image, filters, dtype, **sweep):
    x, weight = normal(image, dtype), normal(filters, dtype, 1)
    reference = Reference(x, weight, **sweep)
    expected = reference.result()
    assert_close(ops.conv2d(x, weight, **sweep, out=poisoned(expected.shape, dtype)), expected, 4)
    grad = normal(expected.shape, dtype, 2)
    dx, dw = reference.gradients(grad)
    out = poisoned(image, dtype)
    assert_close(ops.conv2d_input_gradient(grad, weight, image[1:3], **sweep, out=out), dx, 4)
    out = poisoned(filters, dtype)
    assert_close(ops.conv2d_weight_gradient(grad, x, filters[1:3], **sweep, out=out), dw, 4)


CASES = {
    "same size": ((2, 11, 13, 64), (72, 3, 3, 64), BFLOAT16, {"padding": 1}),
    "halving": ((3, 9, 10, 96), (32, 3, 3, 96), np.float16, {"stride": 2, "padding": 1}),
    "shortcut": ((2, 8, 7, 64), (16, 1, 1, 64), BFLOAT16, {"stride": 2}),
    "pointwise": ((2, 5, 7, 40), (24, 1, 1, 40), np.float16, {}),
    "stem": ((1, 17, 19, 3), (16, 7, 7, 3), BFLOAT16, {"stride": 2, "padding": 3}),
    "float32": ((1, 9, 11, 3), (5, 3, 4, 3), np.float32, {"stride": (1, 3), "padding": 2}),
    "groups": ((2, 6, 7, 64), (48, 3, 3, 32), np.float16, {"padding": 1, "groups": 2}),
    "narrow groups": ((1, 6, 7, 12), (6, 2, 3, 4), BFLOAT16, {"stride": 2, "groups": 3}),
    "depthwise": ((2, 7, 9, 24), (24, 3, 5, 1), np.float16, {"padding": 2, "groups": 24}),
    "depthwise halving": ((1, 9, 7, 5), (5, 3, 3, 1), np.float32, {"stride": 2, "groups": 5}),
    "depthwise dilated": (
        (1, 30, 25, 50),
        (50, 3, 2, 1),
        np.float32,
        {"dilation": 11, "groups": 50},
    ),
    "one run": ((1, 5, 4, 8), (8, 3, 1, 1), BFLOAT16, {"stride": 3, "padding": 2, "groups": 8}),
    "only padding": ((2, 1, 3, 16), (8, 1, 1, 16), BFLOAT16, {"stride": 3, "padding": 1}),
    "many pixels": ((5, 20, 21, 16), (8, 2, 1, 16), np.float16, {"dilation": 3}),
    "no images": ((0, 5, 5, 16), (8, 3, 3, 16), np.float16, {}),
}


@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients(name):
    *sizes, sweep = CASES[name]
    check(*sizes, **sweep)


@pytest.mark.parametrize(
    "tiling", [(80, 128, 64, 3, 256, 1, 2, 1, 1), (48, 64, 128, 3, 128, 1, 1, 1, 3)]
)
def test_tiles_may_be_turned_paired_and_in_parts(tiling, target):
    if "sm_80" in target:
        pytest.skip("these tiles are Hopper's")
    with tiled(tiling):
        check((2, 11, 13, 64), (72, 3, 3, 64), np.float16, padding=1)


def test_a_sum_in_parts_still_loads_by_tma(settings, tmp_path, target):
    if "sm_90a" not in target:
        pytest.skip("this is about Hopper's code")
    settings(KEEP_IR=tmp_path)
    with tiled((64, 64, 64, 3, 128, 1, 1, 1, 4)):
        check((1, 8, 8, 192), (192, 3, 3, 192), np.float16, padding=1)
    assert [".im2col" in path.read_text() for path in tmp_path.glob("*/kernel.cu")] == [True] * 3


def drawn(seed):
    draw = random.Random(seed)
    groups = draw.choice((1, 1, 1, 2, 8))
    channels, filters = (draw.choice((1, 3, 8, 16, 24, 64, 100)) for _ in "cf")
    channels, filters = (1, 1) if groups == 8 else (channels, filters)
    taps, stride, dilation = ((draw.randint(1, most), draw.randint(1, most)) for most in (4, 3, 2))
    size = (draw.randint((n - 1) * d + 1, 16) for n, d in zip(taps, dilation, strict=True))
    return {
        "image": (draw.randint(1, 3), *size, groups * channels),
        "filters": (groups * filters, *taps, channels),
        "dtype": draw.choice((np.float16, BFLOAT16)),
        "stride": stride,
        "padding": (draw.randint(0, 3), draw.randint(0, 3)),
        "dilation": dilation,
        "groups": groups,
    }


@pytest.mark.parametrize("seed", range(3))
def test_drawn_shapes(seed):
    check(**drawn(seed))


def test_an_epilogue_and_another_batch(caplog):
    weight, bias = normal((40, 3, 2, 24), np.float16, 1), normal(40, np.float16, 2)
    sweep = {"stride": (2, 1), "padding": (1, 3), "dilation": (1, 2)}

    def run(batch):
        x = normal((batch, 13, 10, 24), np.float16)
        expected = np.maximum(Reference(x, weight, **sweep).result() + bias, 0)
        out = poisoned(expected.shape, np.float16)
        assert_close(ops.conv2d(x, weight, bias, **sweep, activation="relu", out=out), expected)

    run(4)
    with nothing_compiles(caplog):
        run(4)


@pytest.mark.parametrize(("channels", "groups"), [(96, 1), (3, 1), (32, 2), (16, 16)])
def test_a_nan_reaches_only_the_results_that_see_it(channels, groups):
    x = normal((2, 7, 9, channels), BFLOAT16)
    weight = normal((16, 3, 3, channels // groups), BFLOAT16, 1)
    x[0, 4, 0, -1] = np.nan
    sweep = {"padding": 1, "groups": groups}
    assert_close(ops.conv2d(x, weight, **sweep), Reference(x, weight, **sweep).result())


@pytest.mark.parametrize(
    ("filters", "groups", "text"),
    [
        ((8, 3, 3, 4), 5, "'groups' is 5, but must divide the 12 channels of 'x'"),
        ((8, 3, 3, 4), 3, "'groups' is 3, but must divide the 8 filters of 'weight'"),
        ((9, 3, 3, 12), 3, "'weight' has shape"),
        ((9, 3, 3, 12), 0, "'groups' is 0, but must be an int from 1 up"),
    ],
)
def test_groups_must_fit(filters, groups, text):
    with pytest.raises(ValueError, match=text):
        ops.conv2d(normal((1, 5, 5, 12), np.float16), normal(filters, np.float16), groups=groups)
