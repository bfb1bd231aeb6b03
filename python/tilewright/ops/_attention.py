"""Attention and its gradients, whose programs and checks are in C++."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tilewright._native import ops as native
from tilewright.ops import _attention_calls
from tilewright.ops._dispatch import operation
from tilewright.ops._scoring import FIRST_CAPTURED, SINKS, BlockMask, Options, scoring

if TYPE_CHECKING:
    from typing_extensions import Unpack

Tensor = Any

_forward = operation(_attention_calls.attention, is_native=True)
_backward = operation(_attention_calls.attention_backward, is_native=True)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    return_lse: bool = False,
    deterministic: bool = False,
    out: Tensor | None = None,
    **options: "Unpack[Options]",
) -> Any:
    """`softmax(scale * q @ k.T) @ v` for tensors of shape (batch, heads, length, size).

    `k` and `v` may have fewer heads than `q`, and those of `v` another size. The last query stands
    at the last key; with `causal` a query sees no later key, and with `window` only those less
    than that far from it. `score_mod(score, b, h, i, j)` changes each score, and a query sees only
    the keys for which `mask_mod(b, h, i, j)` holds. docs/attention.md has all the options.
    """
    flags = bool(return_lse), bool(deterministic)
    return _forward(q, k, v, None, None, 0, *flags, *scoring(q, k, **options), out=out)


def _require_starts(q_starts: Tensor, k_starts: Tensor) -> tuple[Tensor, Tensor]:
    if q_starts is None or k_starts is None:
        raise TypeError("'q_starts' and 'k_starts' must be tensors, not None")
    return q_starts, k_starts


def varlen_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_starts: Tensor,
    k_starts: Tensor,
    max_q_length: int,
    *,
    return_lse: bool = False,
    deterministic: bool = False,
    out: Tensor | None = None,
    **options: "Unpack[Options]",
) -> Any:
    """Attention within each of several sequences, which lie end to end in (tokens, heads, size).

    Sequence i has the rows from `q_starts[i]` to `q_starts[i + 1]`, and its keys likewise. Rows
    of no sequence give zeros. `max_q_length` only guides the choice of tiles.
    """
    starts, flags = _require_starts(q_starts, k_starts), (bool(return_lse), bool(deterministic))
    return _forward(q, k, v, *starts, max_q_length, *flags, *scoring(q, k, **options), out=out)


def _gradients(
    tensors: tuple[Tensor, ...], learn: Sequence[Tensor], deterministic: bool, options: Options
) -> tuple[Tensor, ...]:
    if options.get("dropout") and options.get("seed") is None:
        raise ValueError("with 'dropout', the gradients need the 'seed' of the forward call")
    listed = scoring(tensors[1], tensors[2], **options)
    learnable = listed[SINKS], *listed[FIRST_CAPTURED:]
    bits = [next((i for i, x in enumerate(learnable) if x is y), None) for y in learn]
    if None in bits:
        raise ValueError("'learn' has a tensor that is neither the sinks nor captured")
    order = sorted({bit for bit in bits if bit is not None})
    found = _backward(*tensors, sum(1 << bit for bit in order), bool(deterministic), *listed)
    return (*found[:3], *(found[3 + order.index(bit)] for bit in bits if bit is not None))


def attention_backward(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    *,
    lse_grad: Tensor | None = None,
    learn: Sequence[Tensor] = (),
    deterministic: bool = False,
    **options: "Unpack[Options]",
) -> tuple[Tensor, ...]:
    """The gradients of `q`, `k` and `v`, given that of `out`, and what `attention` returned.

    After them come those of the tensors to `learn`, in float32: the sinks, an additive mask, or
    what `score_mod` captures.
    """
    return _gradients(
        (grad, q, k, v, out, lse, lse_grad, None, None), learn, deterministic, options
    )


def varlen_attention_backward(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    q_starts: Tensor,
    k_starts: Tensor,
    max_k_length: int,
    *,
    lse_grad: Tensor | None = None,
    learn: Sequence[Tensor] = (),
    deterministic: bool = False,
    **options: "Unpack[Options]",
) -> tuple[Tensor, ...]:
    """The same for `varlen_attention`. `max_k_length` has no effect."""
    tensors = grad, q, k, v, out, lse, lse_grad, *_require_starts(q_starts, k_starts)
    return _gradients(tensors, learn, deterministic, options)


def block_mask(q: Tensor, k: Tensor, mask_mod: Callable[..., Any]) -> BlockMask:
    """Finds the tiles that a mask leaves empty or full, for operands of these shapes.

    The result can stand for `mask_mod`, as long as the tensors which that captures do not change.
    """
    listed = scoring(q, k, mask_mod=mask_mod)
    q, k, *plain = (x.detach() if hasattr(x, "detach") else x for x in (q, k, *listed))
    cells = native.block_mask(q, k, plain)
    return BlockMask(mask_mod, cells, q.shape[2], k.shape[2])
