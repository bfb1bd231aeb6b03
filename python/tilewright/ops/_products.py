"""The products, whose programs and checks are in C++."""

from typing import Any

from tilewright._native import ops as native
from tilewright.language import _dtypes
from tilewright.language._dtype_names import is_known
from tilewright.ops._operands import FLOATS, Tensor
from tilewright.ops._weights import QuantizedWeight


def matmul(
    a: Tensor,
    b: Tensor,
    *,
    bias: Tensor | None = None,
    activation: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`activation(a @ b + bias)` for vectors, matrices, or batches of those that broadcast."""
    return native.matmul(a, b, bias, activation, out)


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    activation: str | None = None,
    residual: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`activation(x @ weight.T + bias) + residual`. `out` may be `residual`."""
    return native.linear(x, weight, bias, activation, residual, out)


def sparsify(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Keeps the two largest of every four terms in each row: their values, and their places."""
    return native.sparsify(weight)


def sparse_linear(
    x: Tensor,
    values: Tensor,
    metadata: Tensor,
    bias: Tensor | None = None,
    *,
    activation: str | None = None,
    residual: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`linear`, with a weight that `sparsify` has given."""
    return native.sparse_linear(x, values, metadata, bias, activation, residual, out)


def grouped_matmul(
    x: Tensor, weight: Tensor, offsets: Tensor, *, out: Tensor | None = None
) -> Tensor:
    """`x[offsets[e - 1]:offsets[e]] @ weight[e].T` for each expert `e`.

    `x` is (M, K), sorted by expert, and `weight` is (experts, N, K). `offsets` has where each
    expert's rows end, as `cumsum` of their counts gives it. Rows after the last get zeros.
    """
    return native.grouped_matmul(x, weight, offsets, out)


def moe(
    x: Tensor,
    gate_up: Tensor | QuantizedWeight,
    down: Tensor | QuantizedWeight,
    experts: Tensor,
    weights: Tensor,
    *,
    activation: str | None = "silu",
    out: Tensor | None = None,
) -> Tensor:
    """A layer of experts: the weighted sum of `down @ (activation(gate @ x) * (up @ x))`.

    `gate_up` is (experts, 2 * inner, width), with the gates' rows first, and `down` is (experts,
    width, inner). `experts` and `weights` have each token's choices along their last axis, as
    `topk` gives them. A negative expert is skipped.
    """
    return native.moe((x, gate_up, down, experts, weights, activation), False, out)


def scaled_matmul(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    *,
    bias: Tensor | None = None,
    out_dtype: Any = "bfloat16",
    out: Tensor | None = None,
) -> Tensor:
    """`(a * a_scale) @ (b * b_scale).T + bias` for 8-bit floats or int8; `b` is (N, K).

    A scale is one number, or a vector with one for each row. Or both are matrices: `a_scale` has
    one for each 128 elements of a row, and `b_scale` one for each block of 128 x 128.
    """
    if not is_known(out_dtype) or (dtype := _dtypes.dtype(out_dtype)) not in FLOATS:
        raise TypeError(f"'out_dtype' is {out_dtype}, but must be {' or '.join(FLOATS)}")
    return native.scaled_matmul(a, b, a_scale, b_scale, bias, dtype, out)
