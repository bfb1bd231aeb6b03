"""The expert layers of two models, in bfloat16, with random routes."""

import random
from collections.abc import Callable, Iterator
from functools import cache, partial

import torch
from products import Rows, normal
from timing import check, compare, copy_with_traffic, gpu_timer, graphed

from tilewright import ops

MODELS = {"Qwen3-30B-A3B": (128, 8, 2048, 768), "Mixtral": (8, 2, 4096, 14336)}
"""The experts, how many a token chooses, the model's width, and an expert's."""


def grouped_layer(
    x: torch.Tensor,
    gate_up: torch.Tensor,
    down: torch.Tensor,
    experts: torch.Tensor,
    weights: torch.Tensor,
) -> torch.Tensor:
    """The layer in torch's grouped products."""
    ids, order = experts.flatten().sort(stable=True)
    names = torch.arange(len(down), device=x.device)
    ends = torch.searchsorted(ids, names, right=True, out_int32=True)
    gate, up = torch._grouped_mm(x[order // experts.shape[1]], gate_up.mT, ends).chunk(2, -1)
    each = torch._grouped_mm(torch.nn.functional.silu(gate) * up, down.mT, ends)
    back = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=x.device))
    return (each[back].view(*experts.shape, -1) * weights[..., None]).sum(1).to(x.dtype)


@cache
def compiled() -> Callable[..., torch.Tensor]:
    torch._dynamo.config.recompile_limit = 64
    return torch.compile(grouped_layer, dynamic=False)


def layers(*ranges: tuple[int, int]) -> Iterator[tuple[str, list[torch.Tensor]]]:
    """For each model, a number of tokens from each range."""
    for name, (count, choices, width, inner) in MODELS.items():
        gate_up = normal(count, 2 * inner, width) / width**0.5
        down = normal(count, width, inner) / inner**0.5
        for tokens in (random.randint(*ends) for ends in ranges):
            shares, experts = torch.randn(tokens, count, device="cuda").topk(choices)
            yield (
                f"{name}, {tokens} tokens",
                [normal(tokens, width), gate_up, down, experts, shares.softmax(-1)],
            )


def forward(rounds: int) -> Rows:
    for label, layer in layers((1, 16), (64, 512), (1024, 4096), (8192, 32768)):
        ours, peer = (partial(f, *layer) for f in (ops.moe, compiled()))
        check(ours().float(), peer().float(), 1e-2)
        yield label, compare(graphed(ours), graphed(peer), gpu_timer(3), rounds)


def with_gradients(rounds: int) -> Rows:
    for label, layer in layers((256, 1024), (2048, 8192), (8192, 32768)):
        learned = [t.requires_grad_() for t in layer if t.is_floating_point()]

        def step(f: Callable[..., torch.Tensor], layer=layer, learned=learned) -> tuple:
            return torch.autograd.grad(f(*layer), learned, layer[0].detach())

        ours, peer = (partial(step, f) for f in (ops.moe, compiled()))
        for result, expected in zip(ours(), peer(), strict=True):
            check(result.float(), expected.float(), 2e-2)
        yield label, compare(graphed(ours), graphed(peer), gpu_timer(3), rounds)


def few_tokens(rounds: int) -> Rows:
    for label, layer in layers((1, 1), (2, 4), (5, 9), (10, 16)):
        _, gate_up, down, experts, _ = layer
        ours = partial(ops.moe, *layer)
        check(ours().float(), grouped_layer(*layer).float(), 1e-2)
        copy = copy_with_traffic(len(experts.unique()) * (gate_up[0].nbytes + down[0].nbytes))
        yield label, compare(graphed(ours), graphed(copy), gpu_timer(5), rounds)
