"""Layers of experts, against NumPy in float64 and torch's autograd."""

import numpy as np
import pytest
from operands import BFLOAT16, assert_close, exact, normal, nothing_compiles, poisoned

from tilewright import KernelFault, ops

pytestmark = pytest.mark.filterwarnings("error::tilewright.PerformanceWarning")


@pytest.fixture(autouse=True)
def _follow(target, settings):
    settings(TARGET=target)


def layer_of(tokens, count, choices, width, inner, dtype, seed=0):
    """The experts are chosen unevenly, and the last by no token."""
    random = np.random.default_rng(seed)
    scores = random.standard_normal((tokens, count - 1)) + np.linspace(0, 2, count - 1)
    return [
        normal((tokens, width), dtype, seed + 1),
        (normal((count, 2 * inner, width), np.float32, seed + 2) / width**0.5).astype(dtype),
        (normal((count, width, inner), np.float32, seed + 3) / inner**0.5).astype(dtype),
        np.ascontiguousarray(np.argsort(-scores)[:, :choices]),
        random.random((tokens, choices), np.float32),
    ]


def reference(x, gate_up, down, experts, weights):
    total = np.zeros(x.shape)
    for expert in range(len(down)):
        gate, up = np.split(exact(x) @ exact(gate_up[expert]).T, 2, -1)
        share = (exact(weights) * (experts == expert)).sum(-1, keepdims=True)
        total += share * ((gate / (1 + np.exp(-gate)) * up) @ exact(down[expert]).T)
    return total


def check(*layer):
    x = layer[0]
    assert_close(ops.moe(*layer, out=poisoned(x.shape, x.dtype)), reference(*layer), floor=2)


@pytest.mark.parametrize(
    "case",
    [
        (1, 9, 3, 136, 72, np.float16),
        (70, 4, 2, 128, 64, BFLOAT16),
        (300, 4, 2, 72, 136, np.float16),
        (37, 3, 1, 45, 30, np.float32),
        (5, 3, 2, 16, 2048, np.float16),
    ],
)
def test_a_layer_of_experts(case):
    check(*layer_of(*case))


def test_many_choices_are_sorted_in_rounds():
    check(*layer_of(1500, 6, 3, 16, 8, np.float16))


def test_an_expert_may_be_skipped_or_chosen_twice():
    x, gate_up, down, experts, weights = layer_of(20, 5, 3, 64, 64, np.float16)
    experts[::3, 1], experts[1::3, 2], experts[5] = -1, experts[1::3, 0], -7
    check(x.reshape(4, 5, 64), gate_up, down, experts.astype(np.int32).reshape(4, 5, 3),
          weights.astype(np.float16).reshape(4, 5, 3))  # fmt: skip


@pytest.mark.parametrize("format", ["int4", "mxfp4", "fp8"])
def test_the_weights_may_be_quantized(format):
    x, gate_up, down, *routes = layer_of(5, 3, 2, 256, 128, BFLOAT16)
    narrow = [ops.quantize(weight, format) for weight in (gate_up, down)]
    result = ops.moe(x, *narrow, *routes, out=poisoned(x.shape, x.dtype))
    assert_close(result, reference(x, *map(ops.dequantize, narrow), *routes), floor=2)


def test_an_expert_that_is_not_there_is_reported():
    layer = layer_of(4, 3, 2, 64, 64, np.float16)
    layer[3][2, 1] = 3
    with pytest.raises(KernelFault, match="'experts' names an expert that the weights do not have"):
        ops.moe(*layer)


@pytest.mark.parametrize(
    ("place", "change", "message"),
    [
        (1, lambda w: w[:, 1:], r"'gate_up' has shape \(3, 127, 64\)"),
        (2, lambda w: w[:, 1:], r"'down' has shape \(3, 63, 64\)"),
        (3, lambda e: e.astype(np.float32), "'experts' .* float32"),
        (4, lambda w: w[:, :1], r"'weights' has shape \(4, 1\)"),
    ],
)
def test_operands_that_do_not_belong_together_are_refused(place, change, message):
    layer = layer_of(4, 3, 2, 64, 64, np.float16)
    layer[place] = change(layer[place])
    with pytest.raises((TypeError, ValueError), match=message):
        ops.moe(*layer)


def test_new_routes_compile_nothing(caplog):
    check(*layer_of(6, 5, 2, 64, 64, np.float16))
    with nothing_compiles(caplog):
        check(*layer_of(6, 5, 2, 64, 64, np.float16, seed=9))


@pytest.fixture
def device(target):
    return "cuda" if target == "cuda" else "cpu"


def in_torch(x, gate_up, down, experts, weights, activate):
    gate, up = (x @ gate_up.mT).chunk(2, -1)
    shares = [(weights * (experts == e)).sum(-1, keepdim=True) for e in range(len(down))]
    return sum(share * y for share, y in zip(shares, (activate(gate) * up) @ down.mT, strict=True))


@pytest.mark.parametrize(
    ("case", "activation"),
    [
        ((150, 4, 2, 72, 136, np.float16), "silu"),
        ((9, 3, 2, 45, 30, np.float32), "gelu"),
        ((0, 3, 2, 64, 64, np.float16), "relu"),
    ],
)
def test_the_gradients_are_torchs(case, activation, device):
    torch = pytest.importorskip("torch")
    layer = [torch.from_numpy(array).to(device) for array in layer_of(*case)]
    layer[3][::4, 1] = -1
    grad = torch.from_numpy(normal(layer[0].shape, case[-1], 5)).to(device)
    wide = [t.double().requires_grad_() if t.is_floating_point() else t for t in layer]
    in_torch(*wide, getattr(torch.nn.functional, activation)).backward(grad.double())
    learned = [place for place in range(5) if place != 3]
    for place in learned:
        layer[place].requires_grad_()
    ops.moe(*layer, activation=activation).backward(grad)
    for place in learned:
        expected = wide[place].grad.cpu().numpy()
        found = layer[place].grad.cpu().numpy().astype(case[-1])
        assert_close(found, expected, floor=np.abs(expected).max(initial=1))


def test_a_compiled_layer_passes_gradients_through_quantized_weights(device):
    torch = pytest.importorskip("torch")
    arrays = layer_of(5, 3, 2, 128, 128, np.float16)
    x, *wide, experts, weights = (torch.from_numpy(array).to(device) for array in arrays)
    narrow = [ops.quantize(weight) for weight in wide]
    plain = [ops.dequantize(weight, "float32").double() for weight in narrow]
    layer = torch.compile(
        lambda x: ops.moe(x, *narrow, experts, weights), backend="aot_eager", fullgraph=True
    )
    exactly = x.double().requires_grad_()
    in_torch(exactly, *plain, experts, weights, torch.nn.functional.silu).sum().backward()
    layer(x.requires_grad_()).sum().backward()
    assert_close(x.grad.cpu().numpy(), exactly.grad.cpu().numpy(), floor=4)
