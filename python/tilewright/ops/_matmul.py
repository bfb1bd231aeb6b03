"""Dense matrix products: from what a caller gives to the form that a kernel takes."""

import math
import sys

from tilewright._arrays import is_torch
from tilewright.ops import _cpu_matmul, _gemm_costs
from tilewright.ops._machines import machine_for
from tilewright.ops._matmul_program import ACTIVATIONS, Form, gemm_kernel
from tilewright.ops._operands import (
    FLOATS,
    Tensor,
    as_matrix,
    dense,
    dtype_of,
    has_dense_rows,
    require,
    require_rows,
    require_writable,
    result,
    writable_matrix,
)
from tilewright.ops._overlap import require_apart, require_in_place_or_apart
from tilewright.ops._padding import aligned, alignment_of


def _stored(matrices: Tensor) -> tuple[Tensor, bool]:
    """The matrices or their transposes, whichever has dense rows, and which it is."""
    if has_dense_rows(matrices):
        return matrices, False
    transposes = matrices.swapaxes(-1, -2)
    return (transposes, True) if has_dense_rows(transposes) else (dense(matrices), False)


def _multiply(
    a: Tensor,
    b: Tensor,
    b_transposed: bool,
    bias: Tensor | None,
    activation: str | None,
    residual: Tensor | None,
    c: Tensor,
) -> None:
    """The tensors are matrices or batches of them, and all but `a` have dense rows."""
    if activation not in ACTIVATIONS:
        known = ", ".join(map(repr, ACTIVATIONS))
        raise ValueError(f"unknown activation {activation!r}; the known ones are {known}")
    dtype, machine = dtype_of(a), machine_for(a)
    rows, columns, depth = c.shape[-2], c.shape[-1], a.shape[-1]
    if bias is not None:
        require("bias", bias, (columns,), (dtype,))
        require_apart(c, bias=bias)
        bias = dense(bias)
    a, a_transposed = _stored(a)
    form = Form(
        dtype,
        a.ndim == 3,
        b.ndim == 3,
        a_transposed,
        b_transposed,
        bias is not None,
        activation,
        residual is not None,
        residual is c,
    )
    count = c.shape[0] if c.ndim == 3 else 1
    tensors = a, b, bias, None if residual is c else residual, c
    if machine.is_gpu:
        a, b = aligned(machine, a), aligned(machine, b)
        problem = _gemm_costs.Problem(count, rows, columns, depth, dtype.bytes, alignment_of(a, b))
        tiles = _gemm_costs.gemm_tiles(machine, problem, b_transposed)
        gemm_kernel(machine, form, tiles)(a, b, *tensors[2:])
    else:
        kernel, more = _cpu_matmul.choose(machine, form, (count, rows, columns, depth))
        kernel(*tensors, *more)


def _batch_of(a: Tensor, b: Tensor) -> tuple[int, ...]:
    rank = max(a.ndim, b.ndim)
    left, right = ((1,) * (rank - max(x.ndim, 2)) + tuple(x.shape[:-2]) for x in (a, b))
    if any(1 not in pair and pair[0] != pair[1] for pair in zip(left, right, strict=True)):
        raise ValueError(
            f"the batches of 'a' {tuple(a.shape)} and 'b' {tuple(b.shape)} do not broadcast"
        )
    return tuple(y if x == 1 else x for x, y in zip(left, right, strict=True))


def _as_batch(x: Tensor, batch: tuple[int, ...]) -> Tensor:
    """One matrix if that serves the whole batch, or else a matrix for each place in it."""
    matrix = tuple(x.shape[-2:])
    if math.prod(x.shape[:-2]) == 1:
        return x.reshape(matrix)
    if tuple(x.shape[:-2]) != batch:
        library = sys.modules["torch" if is_torch(x) else "numpy"]
        x = dense(library.broadcast_to(x, batch + matrix))
    return x.reshape(math.prod(batch), *matrix)


def matmul(
    a: Tensor,
    b: Tensor,
    *,
    bias: Tensor | None = None,
    activation: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`activation(a @ b + bias)` for vectors, matrices, or batches of those that broadcast."""
    require_rows("a", a, FLOATS)
    require_rows("b", b, (dtype_of(a),))
    if a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(
            f"'a' has shape {tuple(a.shape)} and 'b' {tuple(b.shape)}, "
            "but they must end in (M, K) and (K, N)"
        )
    batch = _batch_of(a, b) if a.ndim > 2 or b.ndim > 2 else ()
    shape = *batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ())
    c = made = result(a, shape, dtype_of(a), out)
    if b.ndim == 1:
        b, c = b[:, None], c[..., None]
    if a.ndim == 1:
        a, c = a[None], c[..., None, :]
    require_apart(out, a=a, b=b)
    require_writable("out", c)
    if batch:
        if c.ndim > 3:
            writable_matrix("out", c)
        a, b, c = _as_batch(a, batch), _as_batch(b, batch), _as_batch(c, batch)
    _multiply(a, *_stored(b), bias, activation, None, c)
    return made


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
    require_rows("x", x, FLOATS)
    dtype = dtype_of(x)
    require("weight", weight, (None, x.shape[-1]), (dtype,))
    shape = (*x.shape[:-1], weight.shape[0])
    if residual is not None:
        require("residual", residual, shape, (dtype,))
    y = result(x, shape, dtype, out)
    require_apart(out, x=x, weight=weight)
    if residual is not None:
        require_in_place_or_apart(out, residual=residual)
    stored, transposed = _stored(weight)
    rows = x if x.ndim == 2 else as_matrix(x)
    c = writable_matrix("out", y)
    if residual is not None:
        residual = c if residual is y else as_matrix(residual)
    _multiply(rows, stored, not transposed, bias, activation, residual, c)
    return y
