"""Products with quantized weights on the GPU."""

import itertools
from collections.abc import Sequence
from functools import partial

import torch
from products import Rows, normal
from timing import check, compare, copy_with_traffic, gpu_timer

from tilewright import ops

Layer = tuple[int, int]
LLAMA = [*((N, 4096) for N in (1024, 4096, 6144, 14336, 28672)), (4096, 14336), (8192, 28672)]
MODELS = {  # The width, that of all queries, that of all keys, and the MLP's.
    "Qwen2.5-7B": (3584, 3584, 512, 18944),
    "Qwen3-14B": (5120, 5120, 1024, 17408),
    "Qwen3-32B": (5120, 8192, 1024, 25600),
    "Gemma-3-12B": (3840, 4096, 2048, 15360),
    "Gemma-3-27B": (5376, 4096, 2048, 21504),
    "Mistral-Small-24B": (5120, 4096, 1024, 32768),
    "Phi-4": (5120, 5120, 1280, 17920),
    "Llama-2-7B": (4096, 4096, 4096, 11008),
}


def layers_of(width: int, queries: int, keys: int, inner: int) -> list[Layer]:
    return [(queries + 2 * keys, width), (width, queries), (2 * inner, width), (width, inner)]


def beside_a_copy(
    formats: Sequence[str], layers: Sequence[Layer], tokens: Sequence[int], rounds: int
) -> Rows:
    timer = gpu_timer(9)
    for format, (N, K) in itertools.product(formats, layers):
        weight = ops.quantize(normal(N, K), format, "row" if format == "int8" else None)
        copy = copy_with_traffic(weight.codes.nbytes + weight.scales.nbytes)
        for M in tokens:
            x, y = normal(M, K), normal(M, N).fill_(torch.nan)
            ours = partial(ops.quantized_linear, x, weight, out=y)
            check(ours().float(), x.float() @ ops.dequantize(weight).T, 5e-3)
            yield f"{format}, {M} x {N} x {K}", compare(ours, copy, timer, rounds)


OTHERS = list(dict.fromkeys(layer for model in MODELS.values() for layer in layers_of(*model)))
llama = partial(beside_a_copy, ("int4", "mxfp4", "nvfp4", "fp8"), LLAMA, (16,))
four_bits = partial(beside_a_copy, ("int4", "mxfp4", "nvfp4"), OTHERS, (1, 8, 16))
eight_bits = partial(beside_a_copy, ("fp8", "mxfp8", "int8"), OTHERS, (1, 8, 16))


def int4(rounds: int) -> Rows:
    timer, full = gpu_timer(), normal(14336, 4096)
    weight = ops.quantize(full)
    scales = weight.scales.T.repeat_interleave(128, 1).float()
    rounded = ((full / scales).round().clamp(-8, 7) * scales).to(full.dtype)
    for M in (1, 16, 64):
        x, y = normal(M, 4096), normal(M, 14336).fill_(torch.nan)
        ours = partial(ops.quantized_linear, x, weight, out=y)
        check(ours(), x.double() @ rounded.double().T, 3e-3)
        peer = partial(torch.matmul, x, full.T, out=y)
        yield f"{M} x 14336 x 4096", compare(ours, peer, timer, rounds)
