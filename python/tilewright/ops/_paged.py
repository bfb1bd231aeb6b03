"""Attention over keys and values that are kept in pages. The programs and checks are in C++."""

from typing import TYPE_CHECKING, Any

from tilewright.ops import _attention_calls
from tilewright.ops._dispatch import operation
from tilewright.ops._scoring import Options, scoring

if TYPE_CHECKING:
    from typing_extensions import Unpack

Tensor = Any

_attend = operation(_attention_calls.paged_attention, is_native=True)


def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    lengths: Tensor,
    *,
    q_starts: Tensor | None = None,
    max_q_length: int = 0,
    out: Tensor | None = None,
    **options: "Unpack[Options]",
) -> Tensor:
    """Attention of each sequence's last tokens, over the first `lengths[b]` in the caches.

    `q` is (batch, heads, size) or (batch, queries, heads, size). With `q_starts` it is (tokens,
    heads, size), and sequences may have any number of queries. It is causal unless told otherwise.
    The caches are (pages, kv_heads, page_size, size), and token `t` of sequence `b` is in page
    `block_table[b, t // page_size]`. A sequence of no tokens gives zeros.
    """
    if options.get("mask") is not None:
        raise TypeError(
            "paged attention takes no 'mask'; index it in a 'mask_mod' or a 'score_mod'"
        )
    options.setdefault("causal", True)
    places = block_table, lengths, q_starts, max_q_length
    return _attend(q, k_cache, v_cache, *places, *scoring(q, k_cache, **options), out=out)
