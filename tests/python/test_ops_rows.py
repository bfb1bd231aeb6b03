"""The operations that work along rows, against NumPy in float64."""

import numpy as np
import pytest
from operands import BFLOAT16, assert_close, exact, normal, nothing_compiles, poisoned, softmax

from tilewright import KernelFault, ops
from tilewright.ops import _gradients, _machines, _norms, _row_costs, _rows

pytestmark = pytest.mark.filterwarnings("error::tilewright.PerformanceWarning")

ROWS = [
    ((37, 5), np.float32),
    ((2, 5, 1000), np.float16),
    ((2, 4099), BFLOAT16),
    ((3, 151936), BFLOAT16),
    ((1, 40001), np.float32),
    ((5, 20001), np.float16),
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


@pytest.mark.parametrize(("shape", "dtype"), [*ROWS[:4], ROWS[5]])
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


@pytest.mark.parametrize("target", ["sim -arch=sm_90a"])
@pytest.mark.parametrize("room", [1, 3])
def test_a_long_row_needs_no_room_for_all_its_blocks(target, room):
    x = normal((2, 50000), np.float32)
    machine = _machines.machine_for(x)
    tiling = _row_costs.tiling_for(machine, *x.shape, x.itemsize)
    kernel = _norms._norm(machine, tiling, x.shape[1], True, "float32", None, None)
    kernel._configure_simulator(resident_blocks=8)
    usual = ops.layer_norm(x)
    assert_close(usual, normalised(x, 1e-5, True))
    kernel._configure_simulator(resident_blocks=room)
    np.testing.assert_array_equal(ops.layer_norm(x, out=x), usual)


@pytest.mark.parametrize("target", ["sim -arch=sm_80", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_blocks_without_patience_take_over_parts_of_rows(target, monkeypatch):
    monkeypatch.setattr(_rows, "_PATIENCE", 0)
    x, grad = normal((2, 300 if target == "cuda" else 2, 30004), np.float32)
    y = normalised(x, 1e-5, True)
    slopes = grad - grad.mean(1, keepdims=True) - y * (grad * y).mean(1, keepdims=True)
    assert_close(ops.layer_norm(x), y)
    found, _ = _gradients.norm_backward(grad, x, None, 1e-5, True, False)
    assert_close(found, slopes / x.std(1, keepdims=True))


def test_a_view_is_normalised_in_place():
    whole = normal((9, 3, 72), np.float32)
    expected = exact(whole)
    expected[:, 1] = normalised(whole[:, 1], 1e-5, True)
    ops.layer_norm(whole[:, 1], out=whole[:, 1])
    assert_close(whole, expected)


@pytest.mark.parametrize(("shape", "dtype"), [ROWS[0], ROWS[3]])
def test_cross_entropy(shape, dtype):
    logits = normal(shape, dtype)
    target = np.random.default_rng(1).integers(shape[1], size=shape[0])
    expected = -np.log(softmax(logits)[np.arange(shape[0]), target])
    target[1], expected[1] = -100, 0
    assert_close(ops.cross_entropy(logits, target, reduction="none"), expected)
    assert_close(ops.cross_entropy(logits, target, reduction="sum"), expected.sum())
    assert_close(ops.cross_entropy(logits, target), expected.sum() / (shape[0] - 1))
    for target[2] in (2**32, -1, shape[1]):
        with pytest.raises(KernelFault, match="'target' names no class"):
            ops.cross_entropy(logits, target)


@pytest.mark.parametrize(("shape", "dtype"), [((3, 5, 14), np.float32), ((2, 4400), BFLOAT16)])
def test_swiglu_of_two_halves(shape, dtype):
    gate, up = np.split(normal(shape, dtype) * dtype(8), 2, axis=-1)
    expected = exact(gate) / (1 + np.exp(-exact(gate))) * exact(up)
    assert_close(ops.swiglu(gate, up, out=poisoned(gate.shape, dtype)), expected)
    assert_close(ops.swiglu(gate, up, out=gate), expected)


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
