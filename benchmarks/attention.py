"""Attention in bfloat16 beside cuDNN, for 16,384 tokens of a model that is 2,048 wide."""

import itertools
from collections.abc import Iterator
from functools import partial

import torch
from timing import Comparison, check, compare, gpu_timer
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from tilewright import ops

Rows = Iterator[tuple[str, Comparison]]
TOKENS, WIDTH = 16384, 2048


def cases() -> Iterator[tuple[str, bool, torch.Tensor]]:
    """A label, whether it is causal, and q, k, v and the gradient of the result."""
    lengths = 1024, 2048, 4096, 8192, 16384
    for size, causal, length in itertools.product((64, 128), (False, True), lengths):
        shape = TOKENS // length, WIDTH // size, length, size
        label = " x ".join(map(str, shape)) + ", causal" * causal
        yield label, causal, torch.randn((4, *shape), device="cuda", dtype=torch.bfloat16)


def cudnn(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return scaled_dot_product_attention(q, k, v, is_causal=causal)


def last_head(tensors: torch.Tensor) -> list[torch.Tensor]:
    return [x[-1:, -1:].double().requires_grad_() for x in tensors]


def forward(rounds: int) -> Rows:
    timer = gpu_timer(10)
    for label, causal, tensors in cases():
        ours = partial(ops.attention, *tensors[:3], causal=causal)
        with torch.no_grad():
            exact = scaled_dot_product_attention(*last_head(tensors[:3]), is_causal=causal)
        peer = partial(cudnn, *tensors[:3], causal)
        check(ours()[-1:, -1:], exact, 4e-3)
        check(ours().float(), peer().float(), 6e-3)
        yield label, compare(ours, peer, timer, rounds)


def backward(rounds: int) -> Rows:
    timer = gpu_timer(5)
    for label, causal, (*qkv, grad) in cases():
        saved = ops.attention(*qkv, causal=causal, return_lse=True)
        ours = partial(ops.attention_backward, grad, *qkv, *saved, causal=causal)
        *inputs, exact_grad = last_head([*qkv, grad])
        out = scaled_dot_product_attention(*inputs, is_causal=causal)
        exact = torch.autograd.grad(out, inputs, exact_grad)
        inputs = [x.detach().requires_grad_() for x in qkv]
        peer = partial(torch.autograd.grad, cudnn(*inputs, causal), inputs, grad, retain_graph=True)
        for found, right, theirs in zip(ours(), exact, peer(), strict=True):
            check(found[-1:, -1:], right, 6e-3)
            check(found.float(), theirs.float(), 8e-3)
        yield label, compare(ours, peer, timer, rounds)
