"""The gradients of attention: from what a caller gives to the kernels."""

from tilewright.math import cdiv
from tilewright.ops import _attention_costs, _sequences
from tilewright.ops._attention import as_one_sequence, check, sides_of
from tilewright.ops._attention_backward_program import backward_kernel, begin_kernel, end_kernel
from tilewright.ops._attention_program import Form
from tilewright.ops._machines import machine_for
from tilewright.ops._operands import Tensor, dense, dtype_of, require, result, with_dense_rows
from tilewright.ops._sequences import Side
from tilewright.ops._tiles import AttentionTiles

Gradients = tuple[Tensor, Tensor, Tensor]


def _differentiate(
    form: Form,
    tensors: tuple[Tensor, ...],
    lse: Tensor,
    gradients: tuple[Tensor, ...],
    sides: tuple[Side, Side] | None,
    window: int,
    scale: float,
) -> None:
    grad, q, k, v, out = tensors
    require("grad", grad, (*q.shape[:3], form.value_size), (form.dtype,))
    require("out", out, grad.shape, (form.dtype,))
    require("lse", lse, q.shape[:3], ("float32",))
    grad, q, k, v, out = map(with_dense_rows, tensors)
    machine = machine_for(q)
    tiles = AttentionTiles(64, 64)
    if machine.is_gpu:
        tiles = _attention_costs.backward_tiles(machine, max(form.padded_sizes), dtype_of(q).bytes)

    rows = result(q, (2, *q.shape[:2], cdiv(q.shape[2], 4) * 4), "float32")
    sums = result(q, q.shape, "float32")
    dq, dk, dv = gradients
    plan = sides and _sequences.plan(machine, sides[1], sides[0], tiles.keys, descends=False)
    begin_kernel(machine, form.dtype, form.size, form.value_size)(grad, out, dense(lse), rows, sums)
    backward_kernel(machine, form, tiles)(grad, q, k, v, rows, sums, dk, dv, plan, window, scale)
    end_kernel(machine, form.dtype, form.size, form.packed)(sums, dq, plan, scale)


def attention_backward(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    *,
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
) -> Gradients:
    """The gradients of `q`, `k` and `v`, given that of `out`, and what `attention` returned."""
    form, window, scale = check(q, k, v, causal, window, scale)
    dq, dk, dv = (result(x, x.shape, form.dtype) for x in (q, k, v))
    _differentiate(form, (grad, q, k, v, out), lse, (dq, dk, dv), None, window, scale)
    return dq, dk, dv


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
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
) -> Gradients:
    """The same for `varlen_attention`. `max_k_length` has no effect."""
    names = "grad", "q", "k", "v", "out"
    tensors = tuple(map(as_one_sequence, names, (grad, q, k, v, out)))
    form, window, scale = check(tensors[1], tensors[2], tensors[3], causal, window, scale)
    require("lse", lse, (q.shape[1], q.shape[0]), ("float32",))
    sides = sides_of(q, k, q_starts, k_starts)
    dq, dk, dv = (result(x, x.shape, form.dtype) for x in (q, k, v))
    gradients = tuple(map(as_one_sequence, names[1:4], (dq, dk, dv)))
    form = form._replace(packed=True)
    _differentiate(form, tensors, lse[None], gradients, sides, window, scale)
    return dq, dk, dv
