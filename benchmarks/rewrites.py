"""Times each harmless rewrite of a kernel beside its usual form."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import spellings
import torch
from timing import Comparison, check, compare, gpu_timer

import tilewright as tw

Rows = Iterator[tuple[str, Comparison]]
FAST = {tw.PassConfigKey.TL_ENABLE_FAST_MATH: True}


def made_up(parameter: Any) -> torch.Tensor:
    """Indices name every row once, and the statistics of rows are plausible."""
    if parameter.dtype == "int32":
        return torch.randperm(parameter.shape[0], device="cuda", dtype=torch.int32)
    values = torch.randn(tuple(parameter.shape), device="cuda")
    return values + 8 if parameter.dtype == "float32" else values.bfloat16()


def compiled(make: Callable[..., Any], ways: Sequence[Sequence[str]]) -> list[Any]:
    programs = [make(each) for each in ways]
    with ThreadPoolExecutor() as pool:
        return list(pool.map(partial(tw.compile, target="cuda", pass_configs=FAST), programs))


def result(kernel: Any, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
    out = made_up(kernel.params[-1]).fill_(torch.nan)
    kernel(*inputs, out)
    return out.float()


def harmless(rounds: int) -> Rows:
    timer = gpu_timer(10)
    for name, make in spellings.LARGE.items():
        ways = [way for group in spellings.REWRITES[name.split()[-1]] for way in group]
        usual, *others = compiled(make, [(), *([way] for way in ways)])
        *inputs, out = map(made_up, usual.params)
        for way, kernel in zip(ways, others, strict=True):
            check(result(kernel, inputs), result(usual, inputs), 1e-2)
            ours, peer = (partial(each, *inputs, out) for each in (kernel, usual))
            yield f"{name}: {way}", compare(ours, peer, timer, rounds)


def harder(rounds: int) -> Rows:
    """These do more than the usual form."""
    timer = gpu_timer(10)
    dense, gathered = compiled(spellings.LARGE["gemm"], [(), ["gather"]])
    a, b, rows, c = map(made_up, dense.params)
    check(result(gathered, [a, b, rows]), result(dense, [a[rows], b, rows]), 1e-6)
    ours, peer = (partial(each, a, b, rows, c) for each in (gathered, dense))
    yield "gemm: rows by an index", compare(ours, peer, timer, rounds)

    masks = ["mask by a choice", "mask by an if", "mask before the GEMM"]
    causal, *others = compiled(
        spellings.LARGE["attention"], [(), *(["documents", way] for way in masks)]
    )
    *inputs, document, out = map(made_up, causal.params)
    alone = torch.zeros_like(document)
    several = (torch.arange(len(document), device="cuda") // 1500).int()
    for way, kernel in zip(masks, others, strict=True):
        check(result(kernel, [*inputs, alone]), result(causal, [*inputs, alone]), 1e-2)
        ours, peer = (partial(each, *inputs, several, out) for each in (kernel, causal))
        yield f"attention: documents, {way}", compare(ours, peer, timer, rounds)
