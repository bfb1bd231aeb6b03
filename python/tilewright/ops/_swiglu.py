"""The gated activation of a Llama's feed-forward layer."""

from typing import Any

import tilewright.language as T
from tilewright.math import next_power_of_2
from tilewright.ops._machines import Machine, machine_for
from tilewright.ops._operands import (
    FLOATS,
    Tensor,
    as_matrix,
    dtype_of,
    require,
    require_rows,
    result,
    writable_matrix,
)
from tilewright.ops._programs import FAST_MATH, kernels, strided

_TILE = 2048


@kernels(FAST_MATH)
def _swiglu(machine: Machine, columns: int, dtype: str) -> Any:
    count, width = T.dynamic("count, width")
    rows = _TILE // columns

    @T.prim_func
    def swiglu(
        Gate: strided((count, width), dtype),
        Up: strided((count, width), dtype),
        Y: strided((count, width), dtype),
    ) -> None:
        with T.Kernel(T.ceildiv(width, columns), T.ceildiv(count, rows), threads=256) as (bx, by):
            for i, j in T.Parallel(rows, columns):
                row, column = by * rows + i, bx * columns + j
                gate = T.float32(Gate[row, column])
                Y[row, column] = gate * T.sigmoid(gate) * Up[row, column]

    return swiglu


def swiglu(gate: Tensor, up: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`silu(gate) * up`. They may be the two halves of one product, which are not copied."""
    require_rows("gate", gate, FLOATS)
    dtype = dtype_of(gate)
    require("up", up, gate.shape, [dtype])
    out = result(gate, gate.shape, dtype, out)
    results = writable_matrix("out", out)
    count, width = results.shape
    if count and width:
        kernel = _swiglu(machine_for(gate), min(next_power_of_2(width), _TILE), dtype)
        kernel(as_matrix(gate), as_matrix(up), results)
    return out
