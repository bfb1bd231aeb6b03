"""Rotary position embedding."""

import math
from typing import Any

import tilewright.language as T
from tilewright.language._debugging import report_unless
from tilewright.math import next_power_of_2
from tilewright.ops._machines import Machine, machine_for
from tilewright.ops._operands import (
    FLOATS,
    INDICES,
    Tensor,
    as_column,
    dense,
    dtype_of,
    require,
    require_writable,
    result,
    with_dense_rows,
)
from tilewright.ops._overlap import require_in_place_or_apart
from tilewright.ops._programs import kernels, strided


@kernels()
def _rotary(
    machine: Machine,
    heads: int,
    size: int,
    pairs: int,
    interleaved: bool,
    dtype: str,
    table_dtype: str,
    index: str | None,
) -> Any:
    batch, length, known = T.dynamic("batch, length, known")
    rows = min(next_power_of_2(heads), max(2048 // next_power_of_2(size), 1))

    @T.prim_func
    def rotary_embedding(
        X: strided((batch, heads, length, size), dtype),
        Cos: T.Tensor((known, pairs), table_dtype),
        Sin: T.Tensor((known, pairs), table_dtype),
        Positions: T.Tensor((batch * length, 1), index or T.int32),
        Y: strided((batch, heads, length, size), dtype),
    ) -> None:
        with T.Kernel(T.ceildiv(heads, rows), length, batch) as (bx, t, b):
            # Both halves are read before either is written, so that Y may be X.
            x = T.alloc_fragment((rows, pairs), T.float32)
            y = T.alloc_fragment((rows, pairs), T.float32)
            cos = T.alloc_fragment((rows, pairs), T.float32)
            sin = T.alloc_fragment((rows, pairs), T.float32)
            position = Positions[b * length + t, 0] if index else t
            is_known = 0 <= position < known if index else True
            if index:
                report_unless(is_known, "'positions' has one that 'cos' and 'sin' have no row for")

            def place(i: Any, j: Any, half: int) -> tuple[Any, ...]:
                return b, bx * rows + i, t, 2 * j + half if interleaved else j + half * pairs

            for i, j in T.Parallel(rows, pairs):
                x[i, j], y[i, j] = X[place(i, j, 0)], X[place(i, j, 1)]
                cos[i, j] = Cos[position, j] if is_known else math.nan
                sin[i, j] = Sin[position, j]
            for i, j in T.Parallel(rows, pairs):
                Y[place(i, j, 0)] = x[i, j] * cos[i, j] - y[i, j] * sin[i, j]
            for i, j in T.Parallel(rows, pairs):
                Y[place(i, j, 1)] = y[i, j] * cos[i, j] + x[i, j] * sin[i, j]
            if size > 2 * pairs:
                for i, j in T.Parallel(rows, size - 2 * pairs):
                    Y[b, bx * rows + i, t, 2 * pairs + j] = X[b, bx * rows + i, t, 2 * pairs + j]

    return rotary_embedding


def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """Turns pairs of each head's elements by the angles of its token's position.

    `x` is (batch, heads, length, size), and the tables are (positions, pairs). Pair `j` is elements
    `j` and `j + pairs`, or `2j` and `2j + 1` if `interleaved`; any further elements are copied.
    `positions` is (batch, length), and counts from 0 by default.
    """
    require("x", x, [None] * 4, FLOATS)
    require("cos", cos, [None] * 2, FLOATS)
    require("sin", sin, cos.shape, [dtype_of(cos)])
    (batch, heads, length, size), (known, pairs), dtype = x.shape, cos.shape, dtype_of(x)
    if not 0 < 2 * pairs <= size:
        raise ValueError(f"'cos' has {pairs} columns, but must have from 1 to {size // 2}")
    index = None
    if positions is not None:
        require("positions", positions, (batch, length), INDICES)
        positions, index = as_column(positions), dtype_of(positions)
    elif length > known:
        raise ValueError(f"'x' has {length} positions, but 'cos' has only {known}")
    given, out = out, result(x, x.shape, dtype, out)
    require_in_place_or_apart(given, x=x)
    require_writable("out", out)
    if batch and heads and length:
        kernel = _rotary(
            machine_for(x), heads, size, pairs, bool(interleaved), dtype, dtype_of(cos), index
        )
        kernel(with_dense_rows(x), dense(cos), dense(sin), positions, out)
    return out
