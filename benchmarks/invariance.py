"""What TILEWRIGHT_BATCH_INVARIANT costs: each operation with it, beside itself without."""

import contextlib
import itertools
import os
import random
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from timing import Comparison, Run, Timer, check, cpu_timer, gpu_timer

from tilewright import ops

Rows = Iterator[tuple[str, Comparison]]
Cases = Iterator[tuple[str, Run]]

SWITCH = "TILEWRIGHT_BATCH_INVARIANT"


def _normal(device: str, *shape: int) -> Any:
    return torch.randn(shape, device=device, dtype=torch.bfloat16)


def _products(device: str, counts: tuple[int, ...]) -> Cases:
    for dtype in (torch.bfloat16, torch.float32):
        weight, name = _normal(device, 4096, 4096).to(dtype), str(dtype).removeprefix("torch.")
        for count in counts:
            x = _normal(device, count, 4096).to(dtype)
            yield f"linear, {count} rows of {name}", partial(ops.linear, x, weight)
            yield f"matmul, {count} rows of {name}", partial(ops.matmul, x, weight)


def _layers() -> Cases:
    """Those of Llama-3-8B, for a random number of tokens between each two powers of four."""
    for n, k in (6144, 4096), (4096, 4096), (14336, 4096), (4096, 14336):
        weight = _normal("cuda", n, k)
        for count in (random.randint(4**power, 4 ** (power + 1)) for power in range(6)):
            yield (
                f"linear, {count} x {n} x {k}",
                partial(ops.linear, _normal("cuda", count, k), weight),
            )


def _rows(device: str, counts: tuple[int, ...]) -> Cases:
    for count in counts:
        yield f"rms_norm, {count} x 4096", partial(ops.rms_norm, _normal(device, count, 4096))
        yield f"softmax, {count} x 32768", partial(ops.softmax, _normal(device, count, 32768))


def _attention(device: str, batches: tuple[int, ...], length: int) -> Cases:
    for batch in batches:
        q, k, v = _normal(device, 3, batch, 8, length, 64)
        yield f"attention, {batch} x {length}", partial(ops.attention, q, k, v, causal=True)


def _decoding(device: str, batches: tuple[int, ...], length: int) -> Cases:
    for batch in batches:
        table = torch.randperm(batch * length // 64, device=device).view(batch, -1)
        lengths = torch.full((batch,), length, device=device)
        q, (k, v) = _normal(device, batch, 32, 128), _normal(device, 2, table.numel(), 8, 64, 128)
        yield f"paged, {batch} x {length}", partial(ops.paged_attention, q, k, v, table, lengths)
        q, cache = _normal(device, batch, 16, 576), _normal(device, table.numel(), 64, 576)
        yield (
            f"MLA, {batch} x {length}",
            partial(ops.mla_decode, q, cache, table, lengths, scale=0.04),
        )


@contextlib.contextmanager
def _invariance() -> Iterator[None]:
    os.environ[SWITCH] = "1"
    try:
        yield
    finally:
        del os.environ[SWITCH]


def _costs(groups: list[Cases], timer: Timer, rounds: int) -> Rows:
    for label, run in itertools.chain(*groups):
        with _invariance():
            invariant = run().float()
        check(invariant, run(), 1e-2)
        result = Comparison([], [])
        for _ in range(rounds):
            with _invariance():
                result.ours.append(timer(run))
            result.peer.append(timer(run))
        yield label, result


def on_cpu(rounds: int) -> Rows:
    groups = [
        _products("cpu", (1, 8, 64, 1024)),
        _rows("cpu", (1, 256)),
        _attention("cpu", (1, 4), 512),
        _decoding("cpu", (1, 8), 4096),
    ]
    return _costs(groups, cpu_timer(3), rounds)


def on_gpu(rounds: int) -> Rows:
    groups = [
        _layers(),
        _rows("cuda", (1, 64, 4096)),
        _attention("cuda", (1, 16), 2048),
        _decoding("cuda", (1, 16, 128), 4096),
    ]
    return _costs(groups, gpu_timer(10), rounds)
