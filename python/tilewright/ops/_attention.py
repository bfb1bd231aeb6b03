"""Attention: from what a caller gives to the form that a kernel takes."""

import math
import operator

from tilewright.ops import _attention_costs, _sequences
from tilewright.ops._attention_program import Form, forward_kernel
from tilewright.ops._machines import machine_for
from tilewright.ops._operands import (
    FLOATS,
    Tensor,
    dense,
    dtype_of,
    require,
    require_writable,
    result,
    with_dense_rows,
)
from tilewright.ops._overlap import require_apart
from tilewright.ops._sequences import Side

_LARGEST_HEAD = 256


def check(
    q: Tensor, k: Tensor, v: Tensor, causal: bool, window: int | None, scale: float | None
) -> tuple[Form, int, float]:
    """Refuses what attention cannot take, and gives a kernel's form, window and scale."""
    require("q", q, (None,) * 4, FLOATS)
    batch, heads, queries, size = q.shape
    require("k", k, (batch, None, None, size), (dtype_of(q),))
    require("v", v, (*k.shape[:3], None), (dtype_of(q),))
    if heads and (k.shape[1] == 0 or heads % k.shape[1]):
        raise ValueError(f"'q' has {heads} heads, which the {k.shape[1]} of 'k' must divide")
    for name, head in ("q", size), ("v", v.shape[3]):
        if not 1 <= head <= _LARGEST_HEAD:
            raise ValueError(
                f"a head of '{name}' has size {head}, but must have 1 to {_LARGEST_HEAD}"
            )
    if window is not None and operator.index(window) < 1:
        raise ValueError(f"'window' must be at least 1, not {window}")
    scale = size**-0.5 if scale is None else scale
    if not math.isfinite(scale):
        raise ValueError(f"'scale' must be finite, not {scale}")
    form = Form(dtype_of(q), size, v.shape[3], bool(causal), window is not None)
    form = form._replace(scales_first=not 1e-20 <= scale <= 1e8)
    return form, min(window or 0, queries + k.shape[2]), scale


def _attend(
    form: Form,
    tensors: tuple[Tensor, Tensor, Tensor],
    out: Tensor,
    lse: Tensor | None,
    sides: tuple[Side, Side] | None,
    longest: int,
    window: int,
    scale: float,
) -> None:
    q, k, v = map(with_dense_rows, tensors)
    machine, size = machine_for(q), max(form.size, form.value_size)
    heads = q.shape[1] * (len(sides[0].starts) - 1 if sides else q.shape[0])
    masked = form.causal or form.has_window or form.packed
    if machine.is_gpu:
        tiles = _attention_costs.forward_tiles(
            machine, heads, longest, k.shape[2], size, dtype_of(q).bytes, masked
        )
    else:
        tiles = _attention_costs.cpu_tiles(machine, heads, longest, k.shape[2], size, masked)
    plan = sides and _sequences.plan(machine, *sides, tiles.queries, descends=True)
    forward_kernel(machine, form, tiles, lse is not None)(q, k, v, out, lse, plan, window, scale)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
    return_lse: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """`softmax(scale * q @ k.T) @ v` for tensors of shape (batch, heads, length, size).

    `k` and `v` may have fewer heads than `q`, and those of `v` another size. The last query stands
    at the last key; with `causal` a query sees no later key, and with `window` only those less
    than that far from it.
    """
    form, window, scale = check(q, k, v, causal, window, scale)
    given, out = out, result(q, (*q.shape[:-1], form.value_size), form.dtype, out)
    require_apart(given, q=q, k=k, v=v)
    require_writable("out", out)
    lse = result(q, q.shape[:3], "float32") if return_lse else None
    _attend(form, (q, k, v), out, lse, None, q.shape[2], window, scale)
    return (out, lse) if return_lse else out


def as_one_sequence(name: str, packed: Tensor) -> Tensor:
    require(name, packed, (None,) * 3, FLOATS)
    return packed.swapaxes(0, 1)[None]


def sides_of(q: Tensor, k: Tensor, q_starts: Tensor, k_starts: Tensor) -> tuple[Side, Side]:
    require("q_starts", q_starts, (None,), ("int32",))
    require("k_starts", k_starts, q_starts.shape, ("int32",))
    if len(q_starts) == 0:
        raise ValueError("'q_starts' is empty, but must end with the number of tokens")
    return Side("q_starts", dense(q_starts), len(q)), Side("k_starts", dense(k_starts), len(k))


def varlen_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_starts: Tensor,
    k_starts: Tensor,
    max_q_length: int,
    *,
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
    return_lse: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """Attention within each of several sequences, which lie end to end in (tokens, heads, size).

    Sequence i has the rows from `q_starts[i]` to `q_starts[i + 1]`, and its keys likewise. Rows
    of no sequence give zeros. `max_q_length` only guides the choice of tiles.
    """
    tensors = as_one_sequence("q", q), as_one_sequence("k", k), as_one_sequence("v", v)
    form, window, scale = check(*tensors, causal, window, scale)
    sides = sides_of(q, k, q_starts, k_starts)
    given, out = out, result(q, (*q.shape[:-1], form.value_size), form.dtype, out)
    require_apart(given, q=q, k=k, v=v)
    require_writable("out", out)
    lse = result(q, tensors[0].shape[:3], "float32") if return_lse else None
    form, longest = form._replace(packed=True), max(operator.index(max_q_length), 1)
    _attend(form, tensors, as_one_sequence("out", out), lse, sides, longest, window, scale)
    return out if lse is None else (out, lse[0])
