"""Our attention as a node of a graph."""

from typing import Any

import torch

import tilewright.ops._torch  # noqa: F401
from tilewright._native import graph as native
from tilewright.backend._arrays import Array, Result, translates
from tilewright.backend._sizes import hint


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
    return native.Scores(causal, scale, score, mask, captured, dropout, seed.node if seed else None)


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
