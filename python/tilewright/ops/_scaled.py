"""Products of 8-bit matrices that have scales."""

from typing import Any

import tilewright.language as T
from tilewright.language._dtype_names import is_known
from tilewright.math import cdiv
from tilewright.ops import _gemm_costs
from tilewright.ops._machines import machine_for
from tilewright.ops._operands import (
    FLOATS,
    Tensor,
    dense,
    dtype_of,
    has_dense_rows,
    require,
    require_writable,
    result,
    with_dense_rows,
)
from tilewright.ops._overlap import require_apart
from tilewright.ops._padding import aligned, alignment_of
from tilewright.ops._scaled_program import BLOCK, Form, scaled_kernel

_FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
_MOST_INT8_TERMS = 2**17 - 1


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
    require("a", a, (None, None), (*_FLOAT8, "int8"))
    require("b", b, (None, a.shape[1]), _FLOAT8 if dtype_of(a) in _FLOAT8 else ("int8",))
    (rows, depth), columns = a.shape, b.shape[0]
    require("a_scale", a_scale, None, ("float32",))
    require("b_scale", b_scale, None, ("float32",))
    blocks = a_scale.ndim == 2
    if blocks:
        require("a_scale", a_scale, (rows, cdiv(depth, BLOCK)), ("float32",))
        require("b_scale", b_scale, (cdiv(columns, BLOCK), cdiv(depth, BLOCK)), ("float32",))
    else:
        for name, scale, count in ("a_scale", a_scale, rows), ("b_scale", b_scale, columns):
            if tuple(scale.shape) not in ((), (1,)):
                require(name, scale, (count,), ("float32",))
        a_scale, b_scale = a_scale.reshape(-1), b_scale.reshape(-1)
        if dtype_of(a) == "int8" and depth > _MOST_INT8_TERMS:
            raise ValueError(f"a sum of {depth} products of int8 could overflow; use block scales")
    if not is_known(out_dtype) or T.dtype(out_dtype) not in FLOATS:
        raise TypeError(f"'out_dtype' is {out_dtype}, but must be {' or '.join(FLOATS)}")
    dtype = T.dtype(out_dtype)
    if bias is not None:
        require("bias", bias, (columns,), (dtype,))
        bias = dense(bias)
    given, out = out, result(a, (rows, columns), dtype, out)
    require_writable("out", out)
    require_apart(given, a=a, b=b, a_scale=a_scale, b_scale=b_scale, bias=bias)

    kinds = ["one" if len(scale) == 1 else "rows" for scale in (a_scale, b_scale)]
    if blocks:
        kinds = ["blocks" if has_dense_rows(a_scale) else "blocks.T", "blocks"]
        a_scale = a_scale if kinds[0] == "blocks" else a_scale.T
    form = Form(dtype_of(a), dtype_of(b), dtype, kinds[0], kinds[1], bias is not None)
    machine = machine_for(a)
    a, b, a_scale, b_scale = map(with_dense_rows, (a, b, a_scale, b_scale))
    if machine.is_gpu:
        a, b = aligned(machine, a), aligned(machine, b)
    problem = _gemm_costs.Problem(1, rows, columns, depth, 1, alignment_of(a, b))
    tiles = _gemm_costs.scaled_tiles(machine, problem, blocks)
    scaled_kernel(machine, form, tiles)(a, b, a_scale, b_scale, bias, out)
    return out
