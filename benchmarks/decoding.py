"""Decoding from caches whose pages are in random order."""

import itertools
import random
from collections.abc import Iterator
from functools import partial

import torch
from timing import Comparison, check, compare, copy_with_traffic, gpu_timer

from tilewright import ops

Rows = Iterator[tuple[str, Comparison]]

# Batch, length, heads of queries and of keys, and page size.
PAGED = [
    (1, 131072, 32, 8, 16),
    (8, 32768, 32, 8, 16),
    (64, 8192, 32, 8, 16),
    (64, 8192, 32, 8, 64),
    (16, 16384, 64, 8, 256),
    (16, 4096, 32, 32, 16),
]
# Batch, length and heads.
MLA = [(132, 8192, 128), (64, 4096, 128), (4, 32768, 128), (132, 8192, 16)]


def sequences(batch: int, length: int, page_size: int) -> tuple[torch.Tensor, torch.Tensor]:
    table = torch.randperm(batch * length // page_size, device="cuda").reshape(batch, -1)
    return table.int(), torch.full((batch,), length, device="cuda", dtype=torch.int32)


def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float) -> torch.Tensor:
    return (q * scale @ k.mT).softmax(-1) @ v


def paged(rounds: int, size: int = 128) -> Rows:
    timer, normal = gpu_timer(), partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    for batch, length, heads, kv_heads, page_size in PAGED:
        table, lengths = sequences(batch, length, page_size)
        q, caches = normal(batch, heads, size), normal(2, table.numel(), kv_heads, page_size, size)
        run = partial(ops.paged_attention, q, *caches, table, lengths)
        for result, query, pages in zip(run(), q, table, strict=True):
            k, v = caches[:, pages].swapaxes(1, 2).flatten(2, 3).float()
            expected = attend(query.reshape(kv_heads, -1, size).float(), k, v, size**-0.5)
            check(result, expected.flatten(0, 1), 1e-2)
        label = f"{batch} x {length}, {heads}/{kv_heads} heads, pages of {page_size}"
        yield label, compare(run, copy_with_traffic(caches.nbytes), timer, rounds)


def uneven_cases() -> Iterator[tuple[torch.dtype, int, int, list[int]]]:
    """The cache's dtype, the queries, the page size, and lengths from 32 to 65,536."""
    for dtype, queries in itertools.product((torch.bfloat16, torch.float8_e4m3fn), (1, 2, 4, 8)):
        lengths = [round(2 ** random.uniform(5, 16)) for _ in range(random.randint(24, 96))]
        yield dtype, queries, random.choice((16, 32, 64)), lengths


def uneven(rounds: int, heads: int = 32, kv_heads: int = 8, size: int = 128) -> Rows:
    timer, normal = gpu_timer(10), partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    for dtype, queries, page_size, lengths in uneven_cases():
        counts = [-(-length // page_size) for length in lengths]
        pages = torch.randperm(sum(counts), device="cuda").split(counts)
        table = torch.nn.utils.rnn.pad_sequence(list(pages), batch_first=True).int()
        q = normal(len(lengths), queries, heads, size)
        caches = normal(2, sum(counts), kv_heads, page_size, size).to(dtype)
        run = partial(ops.paged_attention, q, *caches, table, table.new_tensor(lengths))
        for result, query, own, length in zip(run(), q, pages, lengths, strict=True):
            held = caches.view(torch.uint8)[:, own].view(dtype).float()
            k, v = held.swapaxes(1, 2).flatten(2, 3)[:, :, : length - queries + 1]
            expected = attend(query[0].reshape(kv_heads, -1, size).float(), k, v, size**-0.5)
            check(result[0], expected.flatten(0, 1), 1e-2)
        label = (
            f"{len(lengths)} x {queries} queries, {8 * dtype.itemsize} bits, pages of {page_size}"
        )
        yield label, compare(run, copy_with_traffic(caches.nbytes), timer, rounds)


def mla(rounds: int, page_size: int = 64, scale: float = 576**-0.5) -> Rows:
    """torch is given each sequence's keys in one piece."""
    timer, normal = gpu_timer(), partial(torch.randn, device="cuda", dtype=torch.float16)
    for batch, length, heads in MLA:
        table, lengths = sequences(batch, length, page_size)
        q, cache = normal(batch, heads, 576), normal(table.numel(), page_size, 576)
        k = cache[table].flatten(1, 2)
        run = partial(ops.mla_decode, q, cache, table, lengths, scale=scale)
        check(run(), attend(q.float(), k.float(), k[..., :512].float(), scale), 2e-3)
        peer = partial(attend, q, k, k[..., :512], scale)
        yield f"{batch} x {length}, {heads} heads", compare(run, peer, timer, rounds)
