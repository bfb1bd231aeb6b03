"""Attention that functions change, beside compiled FlexAttention. Both keep their block masks."""

import random
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from attention import Case, Rows, check_beside, stepper
from timing import compare, gpu_timer
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from tilewright import ops

Functions = dict[str, Callable[..., Any]]
NAMES = "soft cap", "ALiBi", "learned bias", "window", "documents", "prefix", "neighbourhood"


def cases() -> Iterator[tuple[str, Case, float]]:
    """The last number sets the extent of a mask."""
    for name in NAMES:
        for size in (64, 128):
            length = random.randrange(2048, 4097 if name == "learned bias" else 16385, 128)
            case = Case(max(round(16384 / length), 1), 16, 16, length, size, size)
            yield name, case, random.uniform(1, 2)


def functions(name: str, case: Case, extent: float) -> tuple[Functions, list[torch.Tensor]]:
    """The two functions, and what they capture that has a gradient."""
    if name == "soft cap":
        return {"score_mod": lambda s, b, h, i, j: 30 * torch.tanh(s / 30)}, []
    if name == "ALiBi":
        slope = 2 ** -torch.linspace(0.5, 8, case.heads, device="cuda")
        return {
            "score_mod": lambda s, b, h, i, j: s + slope[h] * (j - i),
            "mask_mod": lambda b, h, i, j: j <= i,
        }, []
    if name == "learned bias":
        bias = torch.randn(case.heads, case.length, case.length, device="cuda").bfloat16()
        return {"score_mod": lambda s, b, h, i, j: s + bias[h, i, j]}, [bias.requires_grad_()]
    reach, width, radius = round(700 * extent), round(40 * extent), round(4 * extent)
    document = (torch.rand(case.length, device="cuda") < 1 / reach).cumsum(0)
    prefix = torch.randint(reach, (case.batch,), device="cuda")
    masks = {
        "window": lambda b, h, i, j: (j <= i) & (i - j < reach),
        "documents": lambda b, h, i, j: (document[i] == document[j]) & (j <= i),
        "prefix": lambda b, h, i, j: (j < prefix[b]) | (j <= i),
        "neighbourhood": lambda b, h, i, j: (
            ((i // width - j // width).abs() <= radius) & ((i % width - j % width).abs() <= radius)
        ),
    }
    return {"mask_mod": masks[name]}, []


def beside_flex(rounds: int, has_gradients: bool) -> Rows:
    timer = gpu_timer(5)
    torch._dynamo.config.recompile_limit = 64
    for name, case, extent in cases():
        tensors = case.tensors()
        given, learned = functions(name, case, extent)
        theirs: dict[str, Any] = {"score_mod": given.get("score_mod")}
        if "mask_mod" in given:
            sizes = case.batch, None, case.length, case.length
            theirs["block_mask"] = create_block_mask(given["mask_mod"], *sizes)
            torch.cuda.empty_cache()
        start = time.perf_counter()
        if "mask_mod" in given:
            given["mask_mod"] = ops.block_mask(*tensors[:2], given["mask_mod"])
        ours, peer = (
            stepper(attend, tensors, learned if has_gradients else None)
            for attend in (
                partial(ops.attention, **given),
                partial(torch.compile(flex_attention, dynamic=False), **theirs),
            )
        )
        ours()
        first = time.perf_counter() - start
        check_beside(ours, peer)
        label = f"{name}, {case.length} x {case.size}, first {first:.1f} s"
        yield label, compare(ours, peer, timer, rounds)


def forward(rounds: int) -> Rows:
    return beside_flex(rounds, False)


def with_gradients(rounds: int) -> Rows:
    return beside_flex(rounds, True)
