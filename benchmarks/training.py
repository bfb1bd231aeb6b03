"""The layers along rows, forward and backward, in bfloat16."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from products import Rows, normal
from timing import Run, check, compare, gpu_timer, graphed, host_timer
from torch.nn import functional

from tilewright import ops

Tensor = torch.Tensor
VOCABULARIES = 32000, 50257, 128256, 151936


class Layer(NamedTuple):
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    learned: Callable[[int, int], list[Tensor]]
    """Makes the tensors that get gradients, from the tokens and the width."""
    fixed: Callable[[int, int], list[Tensor]] = lambda tokens, width: []


def tensors(matrices: int, vectors: int = 0) -> Callable[[int, int], list[Tensor]]:
    return lambda tokens, width: [
        normal(*shape) for shape in [(tokens, width)] * matrices + [(width,)] * vectors
    ]


def labels(tokens: int, classes: int) -> list[Tensor]:
    return [torch.randint(classes, (tokens,), device="cuda")]


def heads(tokens: int, size: int) -> list[Tensor]:
    return [normal(1, tokens, 32, size).transpose(1, 2)]


def tables(tokens: int, size: int) -> list[Tensor]:
    angles = torch.randn(tokens, size // 2, device="cuda")
    return [angles.cos(), angles.sin()]


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)


def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    return functional.rms_norm(total, weight.shape, weight, 1e-6), total


LAYERS = {
    "rms_norm": Layer(
        ops.rms_norm, lambda x, w: functional.rms_norm(x, w.shape, w, 1e-6), tensors(1, 1)
    ),
    "layer_norm": Layer(
        ops.layer_norm, lambda x, w, b: functional.layer_norm(x, w.shape, w, b), tensors(1, 2)
    ),
    "add_rms_norm": Layer(ops.add_rms_norm, add_rms_norm, tensors(2, 1)),
    "softmax": Layer(ops.softmax, lambda x: x.softmax(-1), tensors(1)),
    "swiglu": Layer(ops.swiglu, lambda gate, up: functional.silu(gate) * up, tensors(2)),
    "gelu gate": Layer(
        partial(ops.gated_activation, activation="gelu_tanh"),
        lambda gate, up: functional.gelu(gate, approximate="tanh") * up,
        tensors(2),
    ),
    "rotary_embedding": Layer(ops.rotary_embedding, rotated, heads, tables),
    "cross_entropy": Layer(ops.cross_entropy, functional.cross_entropy, tensors(1), labels),
}


def training(function: Callable[..., Any], learned: list[Tensor], fixed: list[Tensor]) -> Run:
    """A forward and a backward pass, with the same random gradients for any function."""
    leaves = [tensor.detach().requires_grad_() for tensor in learned]
    with torch.no_grad():
        results = function(*learned, *fixed)
    torch.manual_seed(0)
    grads = [
        normal(*y.shape) if y.ndim else torch.ones_like(y)
        for y in (results if isinstance(results, tuple) else [results])
    ]
    return lambda: torch.autograd.grad(function(*leaves, *fixed), leaves, grads)


def checked(ours: Any, peer: Any) -> tuple[Run, Run]:
    for found, expected in zip(ours(), peer(), strict=True):
        check(found.float(), expected.float(), 2e-2)
    return ours, peer


def drawn_shapes() -> Iterator[tuple[str, int, int]]:
    """Four for each layer, of 16 to 128 Mi elements. The last width is odd, where it may be."""

    def between(least: int, most: int, unit: int) -> int:
        return round(least * (most / least) ** random.random() / unit) * unit

    for name in LAYERS:
        most = 131072 if name == "softmax" else 16384
        widths = [between(256, 2048, 128), between(2048, 8192, 128), between(8192, most, 128)]
        widths.append(between(1024, most, 2) + 1)
        if name == "cross_entropy":
            widths = list(VOCABULARIES)
        if name == "rotary_embedding":
            widths = [64, 80, 128, 256]
        for width in widths:
            elements = between(1 << 24, 1 << 27, 1) * (4 if name == "cross_entropy" else 1)
            yield name, elements // (32 * width if name == "rotary_embedding" else width), width


def beside_compiled(name: str, tokens: int, width: int) -> tuple[Run, Run]:
    torch.compiler.reset()
    layer = LAYERS[name]
    given = layer.learned(tokens, width), layer.fixed(tokens, width)
    peer = torch.compile(layer.theirs, dynamic=False)
    ours, theirs = checked(training(layer.ours, *given), training(peer, *given))
    return graphed(ours), graphed(theirs)


def with_gradients(rounds: int) -> Rows:
    for name, tokens, width in drawn_shapes():
        runs = beside_compiled(name, tokens, width)
        yield f"{name}, {tokens} x {width}", compare(*runs, gpu_timer(5), rounds)


def spare_memory(run: Any) -> int:
    """The most that a call holds besides its results."""
    torch.cuda.reset_peak_memory_stats()
    _results = run()
    return torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()


def fused_loss(rounds: int) -> Rows:
    def apart(x: Tensor, weight: Tensor, target: Tensor) -> Tensor:
        return ops.cross_entropy(ops.linear(x, weight), target)

    for classes, width in zip(VOCABULARIES, (4096, 768, 4096, 2048), strict=True):
        tokens = random.randint(32, 128) * 128
        given = (
            [normal(tokens, width), normal(classes, width) / width**0.5],
            labels(tokens, classes),
        )
        runs = checked(training(ops.linear_cross_entropy, *given), training(apart, *given))
        share = spare_memory(runs[0]) / spare_memory(runs[1])
        label = f"{tokens} x {width} x {classes}, {share:.2f} of the memory"
        yield label, compare(*runs, gpu_timer(3), rounds)


def host_time(rounds: int) -> Rows:
    for name, layer in LAYERS.items():
        given = layer.learned(64, 256), layer.fixed(64, 256)
        runs = checked(training(layer.ours, *given), training(layer.theirs, *given))
        yield name, compare(*runs, host_timer(torch.cuda.synchronize, 40, 7), rounds)
