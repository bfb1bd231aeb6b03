"""The calls of attention that torch gets to see. Options come as `scoring` lists them."""

from typing import Any

from tilewright._native import ops as native

Tensor = Any


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_starts: Tensor | None,
    k_starts: Tensor | None,
    longest: int,
    saves: bool,
    deterministic: bool,
    *scoring: Any,
    out: Tensor | None = None,
) -> Any:
    """`deterministic` is for its gradients."""
    return native.attention((q, k, v, q_starts, k_starts, longest), scoring, saves, out)


def attention_backward(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    made: Tensor,
    lse: Tensor,
    lse_grad: Tensor | None,
    q_starts: Tensor | None,
    k_starts: Tensor | None,
    learns: int,
    deterministic: bool,
    *scoring: Any,
) -> Any:
    """`learns` has a bit for the sinks, and then one for each captured tensor."""
    operands = q, k, v, q_starts, k_starts, 0
    return native.attention_backward(
        (grad, made, lse, lse_grad), operands, scoring, learns, deterministic
    )


def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    lengths: Tensor,
    q_starts: Tensor | None,
    longest: int,
    *scoring: Any,
    out: Tensor | None = None,
) -> Tensor:
    operands = q, k_cache, v_cache, q_starts, None, longest
    return native.paged_attention(operands, block_table, lengths, scoring, out)


def mla_decode(
    q: Tensor,
    cache: Tensor,
    block_table: Tensor,
    lengths: Tensor,
    *,
    scale: float,
    value_size: int = 512,
    out: Tensor | None = None,
) -> Tensor:
    """Attention of `q`, (batch, heads, size), over a cache of (pages, page_size, size).

    Each token's first `value_size` elements are also its value. The table and the lengths are as
    for `paged_attention`. `scale` has no default, since the model's own is not that of `size`.
    """
    return native.mla_decode(q, cache, block_table, lengths, scale, value_size, out)


def append_to_cache(
    k: Tensor,
    v: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    positions: Tensor,
    *,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
) -> None:
    """Writes keys and values, (batch, kv_heads, length, size), into the caches' pages.

    `positions`, (batch, length), says where in its sequence each token goes. A negative one is
    skipped. What is stored is divided by its scale.
    """
    native.append_to_cache(k, v, k_cache, v_cache, block_table, positions, k_scale, v_scale)
