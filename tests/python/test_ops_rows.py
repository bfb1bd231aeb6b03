"""The operations that work along rows, against NumPy in float64."""

import math

import numpy as np
import pytest
from operands import BFLOAT16, assert_close, exact, normal, nothing_compiles, poisoned, softmax

from tilewright import KernelFault, ops
from tilewright._native import ops as native

pytestmark = pytest.mark.filterwarnings("error::tilewright.PerformanceWarning")

ROWS = [
    ((37, 5), np.float32),
    ((2, 5, 1000), np.float16),
    ((2, 4099), BFLOAT16),
    ((5, 16384), BFLOAT16),
    ((2, 151936), BFLOAT16),
    ((5, 40001), np.float32),
    ((9, 20001), np.float16),
]


@pytest.fixture(autouse=True)
def _follow(target, settings):
    settings(TARGET=target)


def normalised(x, eps, centres):
    x = exact(x) - centres * exact(x).mean(-1, keepdims=True)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)


@pytest.mark.parametrize(("shape", "dtype"), ROWS)
def test_softmax(shape, dtype):
    x = normal(shape, dtype) - dtype(20)
    x[..., : shape[-1] // 2] = -np.inf
    out = poisoned(shape, dtype)
    assert ops.softmax(x, out=out) is out
    assert_close(out, softmax(x), floor=1e-4 if dtype == np.float16 else 0)
    if shape[0] > 4:
        grad = normal(shape, dtype, 1)
        slopes = exact(grad) - (exact(grad) * exact(out)).sum(-1, keepdims=True)
        assert_close(native.softmax_backward(grad, out), exact(out) * slopes, floor=1e-2)


@pytest.mark.parametrize(("shape", "dtype"), [*ROWS[:5], ROWS[6]])
def test_norms(shape, dtype):
    x = normal(shape, dtype) + dtype(3)
    weight, bias = normal(shape[-1], dtype, 1), normal(shape[-1], np.float32, 2)
    result = ops.rms_norm(x, weight, eps=0.1, out=poisoned(shape, dtype))
    assert_close(result, normalised(x, 0.1, False) * exact(weight))
    result = ops.layer_norm(x, weight, bias, out=poisoned(shape, dtype))
    assert_close(result, normalised(x, 1e-5, True) * exact(weight) + bias)


@pytest.mark.parametrize("width", [1000, 20001])
def test_constant_rows_are_centred_exactly(width):
    x = np.float32([0.1, -1234.567, 3.3e7, 1e30, 3e38])[:, None].repeat(width, 1)
    assert not ops.layer_norm(x, out=poisoned(x.shape, x.dtype)).any()


def norm_gradients(grad, x, weight, eps, centres):
    y, pull = normalised(x, eps, centres), exact(grad) * exact(weight)
    slopes = pull - centres * pull.mean(1, keepdims=True) - y * (pull * y).mean(1, keepdims=True)
    variance = exact(x).var(1) if centres else (exact(x) ** 2).mean(1)
    return slopes / np.sqrt(variance + eps)[:, None], (exact(grad) * y).sum(0), exact(grad).sum(0)


@pytest.mark.parametrize(
    ("shape", "dtype", "wide", "centres"),
    [
        ((150, 72), BFLOAT16, np.float32, True),
        ((70, 523), np.float16, np.float16, False),
        ((13, 5120), BFLOAT16, BFLOAT16, False),
        ((9, 17001), np.float32, np.float32, True),
    ],
)
def test_a_norm_with_a_residual_and_its_gradients(shape, dtype, wide, centres):
    x, grad = normal((2, *shape), dtype)
    residual, sum_grad = normal((2, *shape), wide, 1) + wide(1)
    weight, bias = normal(shape[1], dtype, 2), normal(shape[1], np.float32, 3)
    if centres:
        y, total = ops.add_layer_norm(x, residual, weight, bias, eps=0.1)
    else:
        y, total = ops.add_rms_norm(x, residual, weight, eps=0.1)
    np.testing.assert_array_equal(total, (x.astype(np.float32) + residual).astype(wide))
    assert_close(y, normalised(total, 0.1, centres) * exact(weight) + centres * bias)

    *_, moments = native.norm(
        x, residual, weight, bias if centres else None, 0.1, centres, True, None
    )
    *of_terms, dweight, dbias = native.norm_backward(
        grad, total, moments, sum_grad, weight, centres, True, bias
    )
    expected = norm_gradients(grad, total, weight, 0.1, centres)
    assert [t.dtype for t in of_terms] == list(dict.fromkeys([x.dtype, residual.dtype]))
    for found in of_terms:
        assert_close(found, expected[0] + exact(sum_grad))
    assert_close(dweight, expected[1])
    assert_close(dbias, expected[2])


@pytest.mark.parametrize(("width", "pitch", "first"), [(601, 601, 0), (601, 608, 0), (600, 603, 1)])
def test_rows_of_any_alignment_are_rewritten_in_place(width, pitch, first):
    whole = normal((11, pitch), np.float32)
    x, expected = whole[:, first : first + width], exact(whole)
    expected[:, first : first + width] = normalised(x, 1e-5, True)
    ops.layer_norm(x, out=x)
    assert_close(whole, expected)


def test_an_outlier_costs_a_norm_no_digits():
    x = normal((2, 4096), np.float32)
    x[:, 0] = 3e4
    assert_close(ops.layer_norm(x), normalised(x, 1e-5, True), floor=0.5)


def test_a_view_is_normalised_in_place():
    whole = normal((9, 3, 72), np.float32)
    expected = exact(whole)
    expected[:, 1] = normalised(whole[:, 1], 1e-5, True)
    ops.layer_norm(whole[:, 1], out=whole[:, 1])
    assert_close(whole, expected)


def loss_slopes(logits, target):
    chosen = np.arange(logits.shape[1]) == target[:, None]
    return (softmax(logits) - chosen) * (target != -100)[:, None]


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_linear_cross_entropy_and_its_gradients(reduction):
    dtype = BFLOAT16
    x, weight = normal((140, 32), dtype), normal((517, 32), dtype, 1) * dtype(0.25)
    target = np.random.default_rng(1).integers(517, size=140)
    target[::7] = -100
    logits = (exact(x) @ exact(weight).T).astype(dtype)
    losses = -np.log(softmax(logits)[np.arange(140), target]) * (target != -100)
    grad = np.array(120, np.float32) if reduction == "mean" else normal(140, np.float32, 2)
    slopes = loss_slopes(logits, target) * (1 if reduction == "mean" else grad[:, None])

    loss, dx, dweight = native.linear_cross_entropy(
        x, weight, target, -100, reduction, True, True, grad
    )
    expected = losses.sum() / 120 if reduction == "mean" else losses
    for found in (loss, ops.linear_cross_entropy(x, weight, target, reduction=reduction)):
        np.testing.assert_allclose(found, expected, rtol=1e-3)
    assert_close(dx, slopes @ exact(weight))
    assert_close(dweight, slopes.T @ exact(x), floor=2)


@pytest.mark.parametrize(("shape", "dtype"), [ROWS[0], ((5, 50257), BFLOAT16)])
def test_cross_entropy(shape, dtype):
    logits = normal(shape, dtype)
    target = np.random.default_rng(1).integers(shape[1], size=shape[0])
    expected = -np.log(softmax(logits)[np.arange(shape[0]), target])
    target[1], expected[1] = -100, 0
    assert_close(ops.cross_entropy(logits, target, reduction="none"), expected)
    assert_close(ops.cross_entropy(logits, target, reduction="sum"), expected.sum())
    assert_close(ops.cross_entropy(logits, target), expected.sum() / (shape[0] - 1))
    _, statistics = native.cross_entropy(logits, target, -100, "mean", True)
    grad = np.array(3, np.float32)
    found = native.cross_entropy_backward(grad, logits, target, statistics, -100, "mean")
    assert_close(found, loss_slopes(logits, target) * 3 / (shape[0] - 1), floor=1e-6)
    for target[2] in (2**32, -1, shape[1]):
        with pytest.raises(KernelFault, match="'target' names no class"):
            ops.cross_entropy(logits, target)


@pytest.mark.parametrize(("shape", "dtype"), [((3, 5, 14), np.float32), ((2, 4400), BFLOAT16)])
def test_swiglu_of_two_halves(shape, dtype):
    gate, up = np.split(normal(shape, dtype) * dtype(8), 2, axis=-1)
    expected = exact(gate) / (1 + np.exp(-exact(gate))) * exact(up)
    assert_close(ops.swiglu(gate, up, out=poisoned(gate.shape, dtype)), expected)
    assert_close(ops.swiglu(np.concatenate([gate, up], -1)), expected)
    assert_close(ops.swiglu(gate, up, out=gate), expected)


GATES = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x / (1 + np.exp(-x)),
}


@pytest.mark.parametrize("name", GATES)
def test_gated_activations_and_their_gradients(name):
    gate, up, grad = (normal((7, 333), np.float32, seed) * 3 for seed in range(3))
    x, function = exact(gate), GATES[name]
    out = ops.gated_activation(gate, up, activation=name, out=poisoned(x.shape, np.float32))
    assert_close(out, function(x) * up)
    dgate, dup = native.gated_activation_backward(grad, gate, up, name)
    assert_close(dgate, (function(x + 1e-6) - function(x - 1e-6)) / 2e-6 * up * grad, floor=10)
    assert_close(dup, function(x) * grad)
    if name == "silu":
        both = native.gated_activation_backward(grad, np.hstack([gate, up]), None, name)
        np.testing.assert_array_equal(both, np.hstack([dgate, dup]))


def turned(x, angles, interleaved):
    pairs, y = angles.shape[-1], exact(x)
    halves = np.arange(2 * pairs).reshape((pairs, 2) if interleaved else (2, pairs))
    real, imaginary = halves.T if interleaved else halves
    z = (y[..., real] + 1j * y[..., imaginary]) * np.exp(1j * angles)
    y[..., real], y[..., imaginary] = z.real, z.imag
    return y


def test_rotary_embedding_in_place_at_given_positions():
    angles = normal((50, 32), np.float32)
    x = normal((2, 7, 5, 64), BFLOAT16).transpose(0, 2, 1, 3)
    positions = np.random.default_rng(0).integers(50, size=(2, 7))
    expected = turned(x, angles[positions][:, None], False)
    ops.rotary_embedding(x, np.cos(angles), np.sin(angles), positions, out=x)
    assert_close(x, expected)


@pytest.mark.parametrize("position", [-1, 9, 2**32])
def test_a_position_outside_the_tables_is_reported(position):
    table, x = normal((9, 4), np.float32), normal((1, 2, 2, 8), np.float32)
    with pytest.raises(KernelFault, match="'positions' has one that 'cos' and 'sin' have no row"):
        ops.rotary_embedding(x, table, table, np.array([[8, position]]))


def test_rotary_embedding_of_some_neighbours():
    angles, x = normal((9, 6), np.float32), normal((2, 3, 7, 20), np.float32)
    out = poisoned(x.shape, x.dtype)
    ops.rotary_embedding(x, np.cos(angles), np.sin(angles), interleaved=True, out=out)
    assert_close(out, turned(x, angles[:7], True))


def test_new_sizes_compile_nothing(caplog):
    def run(count, width):
        x = normal((count, width), np.float16)
        assert_close(ops.softmax(x), softmax(x))
        x = normal((count, 1000), np.float16)
        assert_close(ops.rms_norm(x, x[0].copy()), normalised(x, 1e-6, False) * x[0])
        x, angles = normal((1, 2, count, 8), np.float16), normal((count, 4), np.float32)
        result = ops.rotary_embedding(x, np.cos(angles), np.sin(angles), np.arange(count)[None])
        assert_close(result, turned(x, angles, False))

    run(150, 1000)
    with nothing_compiles(caplog):
        run(163, 984)
