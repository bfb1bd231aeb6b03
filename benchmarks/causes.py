"""Times small kernels that are bound by memory beside a copy with as much traffic."""

from collections.abc import Iterator
from functools import partial

import cause_kernels
import torch
from timing import Comparison, check, compare, copy_with_traffic, gpu_timer

import tilewright as tw

ROWS = 16384


def beside_a_copy(rounds: int) -> Iterator[tuple[str, Comparison]]:
    timer = gpu_timer(10)
    for case in cause_kernels.CASES:
        program, meaning = case(ROWS)
        kernel = tw.compile(program, target="cuda")
        arrays = cause_kernels.arguments(kernel.params)
        tensors = [torch.from_numpy(array).cuda() for array in arrays]
        kernel(*tensors)
        check(tensors[-1].float(), torch.from_numpy(meaning(*arrays[:-1])).cuda().float(), 2e-3)
        copy = copy_with_traffic(sum(array.nbytes for array in arrays))
        label = case.__name__.replace("_", " ")
        yield label, compare(partial(kernel, *tensors), copy, timer, rounds)
