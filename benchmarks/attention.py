"""Attention in bfloat16, beside the faster of cuDNN and FlashAttention-4 (`flash-attn-4`)."""

import importlib
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from timing import Comparison, Run, check, compare, gpu_timer, host_timer
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from tilewright import ops

Rows = Iterator[tuple[str, Comparison]]
Attend = Callable[..., torch.Tensor]
SIZES = (64, 64), (72, 72), (96, 96), (128, 128), (192, 128), (256, 256)


class Case(NamedTuple):
    batch: int
    heads: int
    kv_heads: int
    length: int
    size: int
    value_size: int
    causal: bool = False

    def __str__(self) -> str:
        shape = f"{self.batch} x {self.heads}/{self.kv_heads} x {self.length} x {self.size}"
        return shape + ", causal" * self.causal

    def tensors(self) -> list[torch.Tensor]:
        """q, k, v and the gradient of the result, with the heads inside the tokens."""
        shapes = zip(
            (self.heads, self.kv_heads, self.kv_heads, self.heads),
            (self.size, self.size, self.value_size, self.value_size),
            strict=True,
        )
        normal = partial(torch.randn, self.batch, self.length, device="cuda", dtype=torch.bfloat16)
        return [normal(*shape).swapaxes(1, 2) for shape in shapes]


def cases() -> Iterator[Case]:
    """For each size, a length from each fifth of the range from 197 to 32,768. Half are ragged."""
    for sizes in SIZES:
        for fifth in range(5):
            length = round(197 * (32768 / 197) ** ((fifth + random.random()) / 5))
            length = random.choice((length, round(length / 256) * 256))
            heads = 8 if length > 12000 else random.choice((16, 32))
            kv_heads, causal = heads // random.choice((1, 1, 4, 8)), random.random() < 0.5
            yield Case(max(round(16384 / length), 1), heads, kv_heads, length, *sizes, causal)


def cudnn(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)


def flash(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    attend = importlib.import_module("flash_attn.cute").flash_attn_func
    return attend(*(x.swapaxes(1, 2) for x in (q, k, v)), causal=causal)[0].swapaxes(1, 2)


def stepper(attend: Attend, tensors: list[torch.Tensor], learned: list[torch.Tensor] | None) -> Run:
    """One call. With a list of what else is `learned`, it gives the gradients instead."""
    if learned is None:
        return torch.no_grad()(lambda: (attend(*tensors[:3]),))
    inputs = [x.detach().requires_grad_() for x in tensors[:3]]
    return lambda: torch.autograd.grad(attend(*inputs), inputs + learned, tensors[3])


def check_beside(ours: Run, peer: Run) -> None:
    for found, theirs in zip(ours(), peer(), strict=True):
        check(found.float(), theirs.float(), 1e-2)


def beside_the_faster(rounds: int, learned: list[torch.Tensor] | None) -> Rows:
    timer = gpu_timer(5)
    for case in cases():
        tensors = case.tensors()
        ours, *peers = (
            stepper(partial(attend, causal=case.causal), tensors, learned)
            for attend in (ops.attention, cudnn, flash)
        )
        found = {}
        for name, peer in zip(("cuDNN", "FA4"), peers, strict=True):
            try:
                check_beside(ours, peer)
            except (RuntimeError, AssertionError, ValueError) as refusal:
                print(f"  {name} refuses {case}: {str(refusal)[:60]}")
            else:
                found[name] = compare(ours, peer, timer, rounds)
        faster = min(found, key=lambda name: found[name].seconds[1])
        yield f"{case}: {faster}", found[faster]


def forward(rounds: int) -> Rows:
    return beside_the_faster(rounds, None)


def with_gradients(rounds: int) -> Rows:
    return beside_the_faster(rounds, [])


def long_cases() -> Iterator[Case]:
    for size in (128, 256):
        for causal in (False, True):
            yield Case(1, 16, 16, random.randrange(16384, 32769, 128), size, size, causal)


def float8(rounds: int) -> Rows:
    """Beside our own attention in bfloat16. The time includes turning the values."""
    timer = gpu_timer(5)
    for case in long_cases():
        narrow = [x.to(torch.float8_e4m3fn) for x in case.tensors()[:3]]
        ours = partial(ops.attention, *narrow, causal=case.causal)
        peer = partial(ops.attention, *(x.bfloat16() for x in narrow), causal=case.causal)
        check(ours().float(), peer().float(), 4e-2)
        comparison = compare(ours, peer, timer, rounds)
        operations = 4 * case.heads * case.length**2 * case.size / (2 if case.causal else 1)
        yield f"{case}: {operations / comparison.seconds[0] / 1e12:.0f} TFLOP/s", comparison


def host_time(rounds: int) -> Rows:
    """torch picks its own back end."""
    timer = host_timer(torch.cuda.synchronize, 50, 5)
    for case in (Case(1, 4, 4, 128, 64, 64), Case(2, 8, 8, 197, 128, 128, True)):
        tensors = case.tensors()
        ours = partial(ops.attention, causal=case.causal)
        peer = partial(scaled_dot_product_attention, is_causal=case.causal)
        for learned in (None, []):
            runs = stepper(ours, tensors, learned), stepper(peer, tensors, learned)
            check_beside(*runs)
            yield f"{case}" + ", gradients" * (learned is not None), compare(*runs, timer, rounds)
