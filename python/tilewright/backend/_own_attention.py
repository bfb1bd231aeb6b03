"""Puts our attention in the place of torch's, in a graph of Dynamo's."""

import math
from functools import partial
from types import FunctionType
from typing import Any

import torch
import torch._higher_order_ops.flex_attention

from tilewright.backend._products import FLOATS
from tilewright.backend._sizes import has_hints, hint
from tilewright.backend._strides import in_order, order_of
from tilewright.ops._dispatch import _autocast
from tilewright.ops._scoring import BlockMask, scoring

Tensor = Any

_SDPA = torch.nn.functional.scaled_dot_product_attention
_FLEX = torch.ops.higher_order.flex_attention
_LARGEST_HEAD = 256
_NO_BLOCKS = 2**30
"""The size of the one block of a call without a block mask."""
_CELL, _SHOWS, _HIDES = 64, 1, 2
"""As src/ops/attention/block_mask.cpp has them."""


def _suit(q: Tensor, k: Tensor, v: Tensor) -> bool:
    return bool(
        all(
            type(x) is type(q) and x.ndim == 4 and has_hints(x) and hint(x.numel())
            for x in (q, k, v)
        )
        and q.dtype in FLOATS
        and q.device.type in ("cpu", "cuda")
        and q.shape[0] == k.shape[0] == v.shape[0]
        and k.shape[1] == v.shape[1]
        and q.shape[1] % k.shape[1] == 0
        and max(q.shape[3], v.shape[3]) <= _LARGEST_HEAD
    )


def _attend(
    order: list[int], q: Tensor, k: Tensor, v: Tensor, options: Any
) -> tuple[Tensor, Tensor]:
    """The result's axes lie in memory in that order, as the program around it expects."""
    own = torch.ops.tilewright
    attend = own.attention_by_token if order.index(2) < order.index(1) else own.attention
    made, lse = attend(q, k, v, None, None, 0, True, False, *options)
    return in_order(made, order), lse


def _scaled_dot_product(
    order: list[int],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    q, k, v, mask = (_autocast(torch, x) for x in (query, key, value, attn_mask))
    if not _suit(q, k, v) or dropout_p >= 1:
        return _SDPA(q, k, v, mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)
    # In torch the first query stands at the first key, and here the last at the last.
    is_square = is_causal and bool(q.shape[2] == k.shape[2])
    triangle = (lambda b, h, i, j: j <= i) if is_causal and not is_square else None
    options = scoring(
        q, k, mask=mask, causal=is_square, mask_mod=triangle, scale=scale, dropout=dropout_p
    )
    return _attend(order, q, k, v, options)[0]


def _with_our_sdpa(function: Any) -> Any:
    """A copy of one of torch's functions that Dynamo does not look into."""
    names = function.__globals__ | {
        "scaled_dot_product_attention": partial(_scaled_dot_product, [0, 2, 1, 3])
    }
    copy = names[function.__name__] = FunctionType(
        function.__code__, names, None, function.__defaults__
    )
    return copy


_MULTI_HEAD = torch.nn.functional.multi_head_attention_forward
_our_multi_head = _with_our_sdpa(_MULTI_HEAD)


def _multi_head(_: list[int], *arguments: Any, **named: Any) -> Any:
    return _our_multi_head(*arguments, **named)


def _listed(counts: Tensor, indices: Tensor, blocks: int) -> Tensor:
    """Whether each block is among the first so many of its row."""
    counts_too = torch.arange(indices.shape[-1], device=counts.device) < counts[..., None]
    table = counts.new_zeros((*counts.shape, blocks + 1))
    places = torch.where(counts_too, indices.clamp(0, blocks), blocks)
    return table.scatter(-1, places.long(), 1)[..., :-1]


def _mask_of(block_mask: Any, captured: tuple[Any, ...], q: Tensor, k: Tensor) -> Any:
    """As in torch's kernels, a block that is not listed is hidden, and a full one is not tested."""
    _, _, counts, indices, full_counts, full_indices, *_, height, width, function = block_mask
    queries, keys = q.shape[2], k.shape[2]
    calls = [node.target for node in function.graph.nodes if node.op.startswith("call")]
    if height == _NO_BLOCKS and calls == ["new_ones"]:
        return None
    blocks = (keys + width - 1) // width
    kinds = _listed(counts, indices, blocks) * (_SHOWS | _HIDES)
    if full_counts is not None:
        kinds = torch.where(_listed(full_counts, full_indices, blocks) != 0, _SHOWS, kinds)
    kinds = torch.where(kinds == 0, _HIDES, kinds).to(torch.uint8).expand(*q.shape[:2], -1, -1)

    def mask_mod(b: Any, h: Any, i: Any, j: Any) -> Any:
        kind = kinds[b, h, i // height, j // width]
        return (kind == _SHOWS) | ((kind != _HIDES) & function(b, h, i, j, *captured))

    if height % _CELL or width % _CELL:
        return mask_mod
    down, across = (
        torch.arange((count + _CELL - 1) // _CELL, device=q.device) // (size // _CELL)
        for count, size in ((queries, height), (keys, width))
    )
    return BlockMask(mask_mod, kinds[:, :, down[:, None], across], queries, keys)


def _flex(order: list[int], *arguments: Any) -> Any:
    q, k, v, score, block_mask, scale, wishes, of_score, of_mask = arguments
    if not _suit(q, k, v) or wishes.get("OUTPUT_MAX"):
        return _FLEX(*arguments)
    try:
        options = scoring(
            q,
            k,
            scale=scale,
            score_mod=(lambda *at: score(*at, *of_score)) if _computes(score) else None,
            mask_mod=_mask_of(block_mask, of_mask, q, k),
        )
    except (TypeError, ValueError):  # The functions use what cannot be traced into a kernel.
        return _FLEX(*arguments)
    made, lse = _attend(order, q, k, v, options)
    return made, lse * math.log2(math.e), torch.empty_like(lse)


def _computes(function: torch.fx.GraphModule) -> bool:
    return any(node.op.startswith("call") for node in function.graph.nodes)


def use_own_attention(module: torch.fx.GraphModule) -> None:
    for part in module.modules():
        if not isinstance(part, torch.fx.GraphModule):
            continue
        for theirs, ours in (
            (_SDPA, _scaled_dot_product),
            (_MULTI_HEAD, _multi_head),
            (_FLEX, _flex),
        ):
            for node in part.graph.find_nodes(op="call_function", target=theirs):
                example = node.meta.get("example_value")
                example = example[0] if isinstance(example, tuple) else example
                if type(example) is torch._subclasses.FakeTensor and has_hints(example):
                    node.target, node.args = ours, (order_of(example), *node.args)
                    part.recompile()
