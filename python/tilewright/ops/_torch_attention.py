"""Attention under torch: its results' shapes, and its gradients."""

import functools
from typing import Any

import torch

from tilewright.ops import _attention_calls
from tilewright.ops._scoring import FIRST_CAPTURED, MOST_CAPTURED, SINKS, Tensor
from tilewright.ops._torch_eager import define_backward, define_both, stands_for_operation
from tilewright.ops._torch_library import define

_LEARNABLE = "sinks", *(f"captured_{number}" for number in range(MOST_CAPTURED))
_SCORING = {
    "causal": bool,
    "window": int | None,
    "scale": float | None,
    "score_mod": str,
    "mask_mod": str,
    "cells": Tensor | None,
    "sinks": Tensor | None,
    "dropout": float,
    **dict.fromkeys(("seed", "q_scale", "k_scale", "v_scale", *_LEARNABLE[1:]), Tensor | None),
}
_SCORING_AT = 8
"""Among the arguments of the forward call."""


def _forward_fake(call: Any) -> tuple[Tensor, Tensor]:
    q = call.q
    lse = q.shape[:3] if q.ndim == 4 else (q.shape[1], q.shape[0])
    dtype = torch.bfloat16 if q.element_size() == 1 else q.dtype
    made = q.new_empty((*q.shape[:-1], call.v.shape[-1]), dtype=dtype)
    return made, q.new_empty(lse, dtype=torch.float32)


def _backward_fake(call: Any) -> tuple[Tensor, ...]:
    learned = (getattr(call, name) for bit, name in enumerate(_LEARNABLE) if call.learns >> bit & 1)
    return (
        *(x.new_empty(x.shape) for x in (call.q, call.k, call.v)),
        *(x.new_empty(x.shape, dtype=torch.float32) for x in learned),
    )


_backward = define_backward(_backward_fake, 3 + len(_LEARNABLE), _SCORING)(
    _attention_calls.attention_backward
)


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.inputs = others = list(inputs)
    ctx.places = [i for i, x in enumerate(inputs) if isinstance(x, torch.Tensor)]
    ctx.save_for_backward(*output, *[inputs[i] for i in ctx.places])
    for i in ctx.places:
        others[i] = None
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, grad: Tensor | None, lse_grad: Tensor | None) -> tuple[Tensor | None, ...]:
    made, lse, *tensors = ctx.saved_tensors
    inputs, needs = ctx.inputs.copy(), ctx.needs_input_grad
    for place, tensor in zip(ctx.places, tensors, strict=True):
        inputs[place] = tensor
    q, k, v, q_starts, k_starts, _, _, deterministic = inputs[:_SCORING_AT]
    learnable = _SCORING_AT + SINKS, *range(_SCORING_AT + FIRST_CAPTURED, len(needs))
    learned = [place for place in learnable if needs[place]]
    learns = sum(1 << learnable.index(place) for place in learned)
    if torch.are_deterministic_algorithms_enabled():
        deterministic |= learns < 2 or not torch.is_deterministic_algorithms_warn_only_enabled()
    found = _backward(
        torch.zeros_like(made) if grad is None else grad,
        *(q, k, v, made, lse, lse_grad, q_starts, k_starts, learns, deterministic),
        *inputs[_SCORING_AT:],
    )
    gradients = [*found[:3], *[None] * (len(needs) - 3)]
    for place, gradient in zip(learned, found[3:], strict=False):
        gradients[place] = gradient
    return tuple(gradients)


@stands_for_operation
def attention(operators: Any, *args: Any) -> Any:
    """The log-sum-exp is always kept, since gradients are computed from it."""
    made = operators.attention(*args[:6], True, *args[7:])
    return made if args[6] else made[0]


define_both(
    _attention_calls.attention, _forward_fake, _save, _gradients, results=2, shown=2, rest=_SCORING
)


def _by_token(made: Tensor, lse: Tensor) -> tuple[Tensor, Tensor]:
    return made.transpose(1, 2).contiguous().transpose(1, 2), lse


@functools.wraps(_attention_calls.attention, assigned=())
def attention_by_token(*args: Any) -> tuple[Tensor, Tensor]:
    """The heads of each token lie together in its result, so a graph saves that just once."""
    return _by_token(*_attention_calls.attention(*args))


define(
    attention_by_token, lambda call: _by_token(*_forward_fake(call)), results=2, rest=_SCORING
).register_autograd(_gradients, setup_context=_save)
define(_attention_calls.paged_attention, lambda call: call.q.new_empty(call.q.shape), rest=_SCORING)
define(
    _attention_calls.mla_decode, lambda call: call.q.new_empty((*call.q.shape[:2], call.value_size))
)
define(
    _attention_calls.append_to_cache, lambda call: None, results=0, writes=("k_cache", "v_cache")
)
