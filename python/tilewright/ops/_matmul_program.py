"""The dense GEMM, as a tile program."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tilewright.language as T
from tilewright.ops._machines import Machine
from tilewright.ops._programs import EXACT_FLOAT32, kernels, strided
from tilewright.ops._tiles import GemmTiles

ACTIVATIONS: dict[str | None, Callable[[Any], Any]] = {
    None: lambda x: x,
    "relu": lambda x: T.if_then_else(x < 0, 0, x),
    "gelu": lambda x: 0.5 * x * (1 + T.erf(x * 0.7071067811865476)),
    "gelu_tanh": lambda x: 0.5 * x * (1 + T.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))),
    "silu": lambda x: x * T.sigmoid(x),
}


class Form(NamedTuple):
    """All that a GEMM's kernel is compiled for, but its tiles. Sizes are not among it."""

    dtype: str
    a_batched: bool = False
    b_batched: bool = False
    a_transposed: bool = False  # It is stored K x M.
    b_transposed: bool = False  # It is stored N x K.
    has_bias: bool = False
    activation: str | None = None
    has_residual: bool = False
    accumulates: bool = False  # C is its own residual.

    def activated(self, total: Any, Bias: Any, column: Any) -> Any:
        return ACTIVATIONS[self.activation](total + Bias[column] if self.has_bias else total)

    def store(self, x: Any, C: Any, Residual: Any, place: tuple[Any, ...]) -> None:
        residual = C if self.accumulates else Residual
        C[place] = x + residual[place] if self.has_residual else x


@kernels(EXACT_FLOAT32)
def gemm_kernel(machine: Machine, form: Form, tiles: GemmTiles) -> Any:
    """C = activation(A B + Bias) + Residual."""
    batch, M, N, K = T.dynamic("batch, M, N, K")
    dtype, batched = form.dtype, form.a_batched or form.b_batched

    def of_a(m: Any, k: Any) -> tuple[Any, Any]:
        return (k, m) if form.a_transposed else (m, k)

    def of_b(k: Any, n: Any) -> tuple[Any, Any]:
        return (n, k) if form.b_transposed else (k, n)

    @T.prim_func
    def matmul(
        A: strided((batch,) * form.a_batched + of_a(M, K), dtype),
        B: strided((batch,) * form.b_batched + of_b(K, N), dtype),
        Bias: T.Tensor((N,), dtype),
        Residual: strided((batch,) * batched + (M, N), dtype),
        C: strided((batch,) * batched + (M, N), dtype),
    ) -> None:
        with T.Kernel(*tiles.grid(M, N), batch if batched else 1, threads=tiles.threads) as at:
            n, m, matrix = at[0] * tiles.n, at[1] * tiles.m, at[2:]
            a = T.alloc_shared(of_a(tiles.m, tiles.k), dtype)
            b = T.alloc_shared(of_b(tiles.k, tiles.n), dtype)
            c = T.alloc_fragment((tiles.m, tiles.n), T.float32)

            T.clear(c)
            for k in T.Pipelined(T.ceildiv(K, tiles.k), None, tiles.stages, splits=tiles.splits):
                T.copy(A[matrix * form.a_batched + of_a(m, k * tiles.k)], a)
                T.copy(B[matrix * form.b_batched + of_b(k * tiles.k, n)], b)
                T.gemm(a, b, c, form.a_transposed, form.b_transposed)

            for i, j in T.Parallel(tiles.m, tiles.n):
                place = (*matrix * batched, m + i, n + j)
                x = form.activated(c[i, j], Bias, n + j)
                form.store(x, C, Residual, place)

    return matmul
