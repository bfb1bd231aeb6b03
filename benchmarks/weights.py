"""Products with quantized weights on the GPU."""

from functools import partial

import torch
from products import Rows, normal
from timing import check, compare, gpu_timer

from tilewright import ops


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
