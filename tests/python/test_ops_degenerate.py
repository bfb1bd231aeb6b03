"""The operations and their gradients on degenerate data, against torch's plain formulas."""

import itertools
import math

import pytest

from tilewright import ops

torch = pytest.importorskip("torch")
F = torch.nn.functional
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ROWS, WIDTH = 6, 16


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(DEVICE)


def attended(q, k, v):
    """As in torch's own, a query whose scores are all minus infinity has no weights."""
    scores = q @ k.T / 4
    is_blind = (scores == -math.inf).all(-1, keepdim=True)
    return scores.masked_fill(is_blind, 0).softmax(-1).masked_fill(is_blind, 0) @ v


def paged(q, k, v):
    table = torch.zeros(len(q), 1, dtype=torch.int32, device=DEVICE)
    lengths = table[:, 0] + len(k)
    return ops.paged_attention(q[:, None], k[None, None], v[None, None], table, lengths)[:, 0]


def latent(q, cache):
    table = torch.zeros(1, 1, dtype=torch.int32, device=DEVICE)
    return ops.mla_decode(q[None], cache[None], table, table[0] + ROWS, scale=0.25, value_size=8)[0]


def packed(*tensors):
    starts = (torch.tensor([0, len(x)], dtype=torch.int32, device=DEVICE) for x in tensors[:2])
    return ops.varlen_attention(*(x[:, None] for x in tensors), *starts, ROWS)[:, 0]


def convolved(x, w):
    images, filters = x.view(-1, 4, 4, 1), w.view(-1, 2, 8, 1)[:, :, 2:4]
    return F.conv2d(images.movedim(3, 1), filters.movedim(3, 1)).movedim(1, 3)


def scaled(x, y):
    """The matrices give the scales."""
    a, b = (CODES[: len(scales)] for scales in (x, y))
    return ops.scaled_matmul(a, b, x[:, 3], y[:, 3], out_dtype="float32")


def rotated(x):
    a, b = x.chunk(2, -1)
    cos, sin = ANGLES.cos()[: len(x)], ANGLES.sin()[: len(x)]
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def normalised(x):
    y = F.layer_norm(x.double(), (WIDTH,))
    overflows = (x.amax(-1, keepdim=True) - x.amin(-1, keepdim=True)).square().isinf()
    return (y * torch.where(overflows, math.nan, 1)).float()


def activated(name, theirs):
    return (
        lambda x, w: ops.linear(x, w, activation=name),
        lambda x, w: theirs(x @ w.T),
        2,
    )


def labels(x):
    return torch.arange(len(x), device=DEVICE)


ANGLES = normal(ROWS, WIDTH // 2, seed=7)
CODES = (9 * normal(ROWS, WIDTH, seed=8)).clamp(-7, 7).to(torch.int8)
CODES[:, 0] = 7  # So they are also what they are quantized to.

# Ours, torch's, and how many matrices both take.
OPERATIONS = {
    "softmax": (ops.softmax, lambda x: x.softmax(-1), 1),
    "cross_entropy": (
        lambda x: ops.cross_entropy(x, labels(x), reduction="none"),
        lambda x: F.cross_entropy(x, labels(x), reduction="none"),
        1,
    ),
    "rms_norm": (ops.rms_norm, lambda x: x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt(), 1),
    "layer_norm": (ops.layer_norm, normalised, 1),
    "swiglu": (ops.swiglu, lambda gate, up: F.silu(gate) * up, 2),
    "rotary_embedding": (
        lambda x: ops.rotary_embedding(x[None, None], ANGLES.cos(), ANGLES.sin())[0, 0],
        rotated,
        1,
    ),
    "matmul": (lambda a, b: ops.matmul(a, b.T), lambda a, b: a @ b.T, 2),
    "relu": activated("relu", F.relu),
    "silu": activated("silu", F.silu),
    "gelu": activated("gelu", lambda x: F.gelu(x.double()).float()),
    "gelu_tanh": activated("gelu_tanh", lambda x: F.gelu(x.double(), approximate="tanh").float()),
    "attention": (lambda *qkv: ops.attention(*(x[None, None] for x in qkv))[0, 0], attended, 3),
    "varlen_attention": (packed, attended, 3),
}
WITHOUT_GRADIENTS = {
    "paged_attention": (paged, attended, 3),
    "mla_decode": (latent, lambda q, cache: attended(q, cache, cache[:, :8]), 2),
    "grouped_matmul": (
        lambda x, w: ops.grouped_matmul(x, w[None], labels(w)[:1] + len(x)),
        lambda x, w: x @ w.T,
        2,
    ),
    "conv2d": (
        lambda x, w: ops.conv2d(x.view(-1, 4, 4, 1), w.view(-1, 2, 8, 1)[:, :, 2:4]),
        convolved,
        2,
    ),
    "scaled_matmul": (
        scaled,
        lambda x, y: CODES[: len(x)].float() @ CODES.float().T * x[:, 3:4] * y[:, 3],
        2,
    ),
    "quantized_linear": (
        lambda x: ops.quantized_linear(x, ops.quantize(CODES.float())),
        lambda x: x @ CODES.float().T,
        1,
    ),
}
OPERATIONS |= WITHOUT_GRADIENTS

# What becomes of one row.
SPOILERS = {
    "a NaN": lambda row: row[3].fill_(math.nan),
    "infinity": lambda row: row[3].fill_(math.inf),
    "minus infinity": lambda row: row[3].fill_(-math.inf),
    "all masked": lambda row: row.fill_(-math.inf),
    "zeros": lambda row: row.zero_(),
    "constant": lambda row: row.fill_(1234.567),
    "huge": lambda row: row.mul_(1e15),
    "vast": lambda row: row.mul_(1e30),
    "tiny": lambda row: row.mul_(1e-30),
}


def outcome(function, tensors, differentiates):
    tensors = [x.clone().requires_grad_(differentiates) for x in tensors]
    y = function(*tensors)
    gradients = torch.autograd.grad(y, tensors, normal(*y.shape, seed=9)) if differentiates else ()
    return [y.detach(), *gradients]


def assert_alike(found, expected, case):
    """Each row to its own scale, with NaN and infinity in the same places."""
    scale = expected.nan_to_num(0, 0, 0).abs().amax(-1, keepdim=True).clamp(min=1)
    torch.testing.assert_close(
        found / scale, expected / scale, rtol=0, atol=1e-3, equal_nan=True, msg=lambda m: case + m
    )


@pytest.mark.parametrize("name", OPERATIONS)
def test_one_degenerate_row(name):
    ours, theirs, count = OPERATIONS[name]
    for (case, spoil), at in itertools.product(SPOILERS.items(), range(count)):
        tensors = normal(count, ROWS, WIDTH)
        spoil(tensors[at, 2])
        has_huge_scores = "attention" in name and case in ("huge", "vast") and at < 2
        differentiates = name not in WITHOUT_GRADIENTS and not has_huge_scores
        outcomes = (outcome(function, tensors, differentiates) for function in (ours, theirs))
        for number, pair in enumerate(zip(*outcomes, strict=True)):
            assert_alike(*pair, f"{case} in argument {at}, result {number}: ")


@pytest.mark.parametrize("name", OPERATIONS)
def test_no_rows(name):
    ours, theirs, count = OPERATIONS[name]
    tensors = [normal(0, WIDTH), *normal(count - 1, 0 if name == "swiglu" else ROWS, WIDTH)]
    found, expected = (outcome(f, tensors, name not in WITHOUT_GRADIENTS) for f in (ours, theirs))
    torch.testing.assert_close(found, expected)
