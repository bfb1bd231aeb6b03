"""Softmax and the norms in bfloat16, beside a copy of the same 256 MiB."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from timing import Comparison, check, compare, gpu_timer
from torch.nn import functional

from tilewright import ops

Rows = Iterator[tuple[str, Comparison]]
ELEMENTS = 1 << 27
WIDTHS = 128, 768, 1024, 2048, 4096, 5120, 8192, 16384, 32768, 65536, 151936


def beside_a_copy(ours: Callable, reference: Callable, vectors: int, rounds: int) -> Rows:
    timer = gpu_timer()
    for width in WIDTHS:
        x = torch.randn(ELEMENTS // width, width, device="cuda", dtype=torch.bfloat16)
        parameters = torch.randn(vectors, width, device="cuda", dtype=torch.bfloat16)
        out = torch.full_like(x, torch.nan)
        run = partial(ours, x, *parameters, out=out)
        check(run(), reference(x.double(), *parameters.double()), 4e-3)
        yield f"{len(x)} x {width}", compare(run, partial(out.copy_, x), timer, rounds)


def softmax(rounds: int) -> Rows:
    return beside_a_copy(ops.softmax, lambda x: x.softmax(1), 0, rounds)


def rms_norm(rounds: int) -> Rows:
    return beside_a_copy(ops.rms_norm, lambda x, w: functional.rms_norm(x, w.shape, w), 1, rounds)


def layer_norm(rounds: int) -> Rows:
    return beside_a_copy(
        ops.layer_norm, lambda x, w, b: functional.layer_norm(x, w.shape, w, b), 2, rounds
    )
