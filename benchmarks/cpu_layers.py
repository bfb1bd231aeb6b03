"""The layers of real models in float32, beside torch's own, on one thread.

`python benchmarks/cpu_layers.py [WORD]` times those whose label has the word. Each figure is the
least CPU time of several interleaved calls, so other processes disturb it little.
"""

import os
import sys
import time
from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean

os.environ["TILEWRIGHT_NUM_THREADS"] = "1"

import torch
from convolutions import RESNET_50
from timing import Run, check
from torch.nn import functional

from tilewright import ops

Case = tuple[str, partial[tuple[Run, Run]]]

BERT = [(768, 768), (3072, 768), (768, 3072)]
LLAMA = [(576, 576), (192, 576), (1536, 576), (576, 1536)]
LINEAR = [
    *((m, *layer) for m in (128, 197, 512, 1576) for layer in BERT),
    *((m, *layer) for m in (1, 8, 128) for layer in LLAMA),
    *[(1, 49152, 576), (128, 50257, 768), (1, 1000, 2048), (3136, 384, 96), (49, 768, 3072)],
]

STEMS = [(224, 3, 32, 3, 2), (224, 3, 16, 3, 2), (224, 3, 768, 16, 16), (224, 3, 96, 4, 4)]
MOBILE = [
    *[(112, 32, 16), (112, 16, 96), (56, 96, 24), (56, 24, 144), (28, 192, 32), (28, 40, 240)],
    *[(14, 64, 384), (14, 480, 80), (14, 672, 112), (7, 160, 960), (7, 1152, 192), (1, 480, 20)],
]
DEPTHWISE = [
    *[(112, 32, 3, 1), (112, 96, 3, 2), (56, 144, 3, 1), (56, 72, 5, 2), (28, 240, 5, 1)],
    *[(14, 384, 3, 1), (14, 672, 5, 1), (7, 960, 3, 1), (7, 1152, 5, 1)],
    *[(56, 96, 7, 1), (28, 192, 7, 1), (14, 384, 7, 1), (7, 768, 7, 1)],
]

ATTENTION = [
    *((1, 12, 12, n, n, mask) for n in (128, 512) for mask in ("", "bool", "float", "causal")),
    *[(1, 12, 12, 197, 197, ""), (8, 12, 12, 197, 197, ""), (8, 12, 12, 128, 128, "padding")],
    *[(4, 12, 12, 50, 50, ""), (1, 9, 3, 128, 128, "causal"), (1, 12, 12, 1024, 1024, "causal")],
    *((1, 9, 3, 1, n, mask) for n in (129, 1024) for mask in ("", "bool")),
]
"""Sequences, heads, heads of keys, queries, keys, and the kind of mask."""


def linear(m: int, n: int, k: int) -> tuple[Run, Run]:
    tensors = torch.randn(m, k), torch.randn(n, k), torch.randn(n)
    return partial(ops.linear, *tensors), partial(functional.linear, *tensors)


def batched(batch: int, m: int, n: int, k: int, is_transposed: bool) -> tuple[Run, Run]:
    a = torch.randn(batch, m, k)
    b = torch.randn(batch, n, k).mT if is_transposed else torch.randn(batch, k, n)
    return partial(ops.matmul, a, b), partial(torch.matmul, a, b)


def convolution(
    batch: int, size: int, channels: int, filters: int, side: int, stride: int, groups: int = 1
) -> tuple[Run, Run]:
    x, bias = torch.randn(batch, size, size, channels), torch.randn(filters)
    weight = torch.randn(filters, side, side, channels // groups)
    padding = side // 2 * (side % 2)
    tensors = x.permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2), bias
    # With one thread, `conv2d` would give some to MKL, which is slower than oneDNN on AMD's cores.
    sweep = [padding] * 2, [stride] * 2, [1, 1], groups
    return (
        partial(ops.conv2d, x, weight, bias, stride=stride, padding=padding, groups=groups),
        lambda: torch.mkldnn_convolution(*tensors, *sweep).permute(0, 2, 3, 1),
    )


def attention(batch: int, heads: int, kv_heads: int, m: int, n: int, kind: str) -> tuple[Run, Run]:
    q = torch.randn(batch, m, heads, 64).transpose(1, 2)
    k, v = torch.randn(2, batch, n, kv_heads, 64).transpose(2, 3)
    shown = torch.rand(batch, 1, 1 if kind == "padding" else m, n) < 0.9
    mask = {"bool": shown, "padding": shown, "float": shown.float().log()}.get(kind)
    peer = partial(functional.scaled_dot_product_attention, enable_gqa=True)
    return (
        partial(ops.attention, q, k, v, mask=mask, causal=kind == "causal"),
        partial(peer, q, k, v, mask, is_causal=kind == "causal"),
    )


def cases() -> Iterator[Case]:
    for shape in LINEAR:
        yield "linear", partial(linear, *shape)
    for m in (128, 197):
        yield "batched", partial(batched, 12, m, m, 64, True)
        yield "batched", partial(batched, 12, m, 64, m, False)
    for shape in BERT:
        yield "batched", partial(batched, 1, 128, *shape, False)
    for batch in (1, 8):
        for layer in RESNET_50:
            yield f"resnet{batch}", partial(convolution, batch, *layer)
    for layer in STEMS:
        yield "stem", partial(convolution, 1, *layer)
    for sizes in MOBILE:
        yield "pointwise", partial(convolution, 1, *sizes, 1, 1)
    for size, channels, *sweep in DEPTHWISE:
        yield "depthwise", partial(convolution, 1, size, channels, channels, *sweep, channels)
    for heads in ATTENTION:
        yield "attention", partial(attention, *heads)


def cpu_time(run: Run) -> float:
    def once() -> float:
        start = time.thread_time()
        run()
        return time.thread_time() - start

    return min(once() for _ in range(min(int(0.004 / once()) + 1, 20)))


if __name__ == "__main__":
    torch.set_num_threads(1)
    ratios: dict[str, list[float]] = {}
    for group, case in cases():
        label = f"{group} {case.args}"
        if sys.argv[1:] and not any(word in label for word in sys.argv[1:]):
            continue
        ours, peer = case()
        start = time.perf_counter()
        check(ours(), peer(), 1e-5)
        first = time.perf_counter() - start
        times = [(cpu_time(ours), cpu_time(peer)) for _ in range(5)]
        own, other = map(min, zip(*times, strict=True))
        ratios.setdefault(group, []).append(other / own)
        print(f"{label:48}{own * 1e6:8.0f} µs{other / own:6.2f}   first call {first:.2f} s")
    for group, found in ratios.items():
        print(f"{group:12}geometric mean {geometric_mean(found):.2f}, least {min(found):.2f}")
