"""Torch's attention as ours, and ours as a node of a graph."""

from typing import Any

import torch

import tilewright.ops._torch  # noqa: F401
from tilewright._native import graph as native
from tilewright.backend._arrays import Array, Result, translates
from tilewright.backend._products import FLOATS
from tilewright.backend._sizes import has_hints, hint
from tilewright.backend._strides import in_order, order_of
from tilewright.ops._dispatch import _autocast
from tilewright.ops._scoring import scoring

_TORCHS_OWN = torch.nn.functional.scaled_dot_product_attention
_LARGEST_HEAD = 256


def _attend(
    order: list[int],
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """The result's axes lie in memory in that order, as the program around it expects."""
    q, k, v, mask = (_autocast(torch, x) for x in (query, key, value, attn_mask))
    is_ours = (
        all(type(x) is type(q) and x.ndim == 4 and hint(x.numel()) for x in (q, k, v))
        and q.dtype in FLOATS
        and q.device.type in ("cpu", "cuda")
        and q.shape[0] == k.shape[0] == v.shape[0]
        and k.shape[1] == v.shape[1]
        and (enable_gqa or k.shape[1] in (1, q.shape[1]))
        and max(q.shape[3], v.shape[3]) <= _LARGEST_HEAD
        and dropout_p < 1
    )
    if not is_ours:
        return _TORCHS_OWN(q, k, v, mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)
    # In torch the first query stands at the first key, and here the last at the last.
    is_square = is_causal and bool(q.shape[2] == k.shape[2])
    options = scoring(
        q,
        k,
        mask=mask,
        causal=is_square,
        mask_mod=(lambda b, h, i, j: j <= i) if is_causal and not is_square else None,
        scale=scale,
        dropout=dropout_p,
    )
    operators = torch.ops.tilewright
    attend = (
        operators.attention_by_token if order.index(2) < order.index(1) else operators.attention
    )
    return in_order(attend(q, k, v, None, None, 0, True, False, *options)[0], order)


def use_own_attention(module: torch.fx.GraphModule) -> None:
    """In a graph of Dynamo's, before torch chooses among its own kernels."""
    for part in module.modules():
        if not isinstance(part, torch.fx.GraphModule):
            continue
        for node in part.graph.find_nodes(op="call_function", target=_TORCHS_OWN):
            example = node.meta.get("example_value")
            if type(example) is not torch._subclasses.FakeTensor or not has_hints(example):
                continue
            node.target, node.args = _attend, (order_of(example), *node.args)
            part.recompile()


def _is_plain(
    causal: bool,
    window: Any,
    scale: Any,
    score: str,
    mask: str,
    cells: Any,
    sinks: Any,
    dropout: float,
    seed: Any = None,
    *rest: Any,
) -> bool:
    return all(x is None for x in (window, cells, sinks, *rest[:3]))


def _scores(
    causal: bool,
    window: None,
    scale: float | None,
    score: str,
    mask: str,
    cells: None,
    sinks: None,
    dropout: float,
    seed: Array | None = None,
    *rest: Array | None,
) -> native.Scores:
    captured = [x.node for x in rest if x is not None]
    return native.Scores(causal, scale, score, mask, captured, dropout, seed and seed.node)


def _arrays(out: Result, nodes: list[int]) -> list[Array]:
    return [Array(out.owner, node, out[i].dtype, out[i].shape) for i, node in enumerate(nodes)]


def _can_attend(q: torch.Tensor, *others: Any) -> bool:
    return q.ndim == 4 and hint(q.numel()) > 0 and _is_plain(*others[7:])


@translates(
    torch.ops.tilewright.attention.default,
    torch.ops.tilewright.attention_by_token.default,
    when=_can_attend,
)
def _attention(out: Result, *args: Any) -> list[Array]:
    qkv = [x.node for x in args[:3]]
    return _arrays(out, out.owner.graph.attention(qkv, _scores(*args[8:]), 1 in out.used))


def _can_differentiate(grad: torch.Tensor, *others: Any) -> bool:
    lse_grad, _, _, learns = others[5:9]
    return (
        grad.ndim == 4
        and hint(grad.numel()) > 0
        and lse_grad is None
        and not learns
        and _is_plain(*others[10:])
    )


@translates(torch.ops.tilewright.attention_backward.default, when=_can_differentiate)
def _attention_backward(out: Result, *args: Any) -> list[Array]:
    grad, q, k, v, made, lse = (x.node for x in args[:6])
    return _arrays(
        out,
        out.owner.graph.attention_backward(
            [q, k, v], [grad, made, lse], _scores(*args[11:]), args[10]
        ),
    )
