"""Split-K, for a small GEMM of long operands: blocks share K, and add their parts atomically."""

import numpy as np

import tilewright as tw
import tilewright.language as T


@tw.jit
def matmul(A, B, dtype, splits, block_M=64, block_N=64, block_K=32):
    M, N, K = T.const("M, N, K")
    A: T.Tensor((M, K), dtype)
    B: T.Tensor((K, N), dtype)
    C = T.empty((M, N), T.float32)
    columns, rows = T.ceildiv(N, block_N), T.ceildiv(M, block_M)
    steps = T.ceildiv(K, block_K * splits)

    # Blocks run in any order, but kernels one after another: so a first kernel clears the sums.
    with T.Kernel(columns, rows) as (bx, by):
        for i, j in T.Parallel(block_M, block_N):
            C[by * block_M + i, bx * block_N + j] = 0

    with T.Kernel(columns, rows, splits) as (bx, by, split):
        a = T.alloc_shared((block_M, block_K), dtype)
        b = T.alloc_shared((block_K, block_N), dtype)
        part = T.alloc_fragment((block_M, block_N), T.float32)

        T.clear(part)
        for step in T.Pipelined(steps, num_stages=3):
            k = (split * steps + step) * block_K
            T.copy(A[by * block_M, k], a)
            T.copy(B[k, bx * block_N], b)
            T.gemm(a, b, part)
        T.atomic_add(C[by * block_M, bx * block_N], part)  # In any order, so the last bits vary.

    return C


if __name__ == "__main__":
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(np.float16) for shape in [(40, 2000), (2000, 96)])
    expected = a.astype(np.float64) @ b
    np.testing.assert_allclose(matmul(a, b, T.float16, splits=6), expected, atol=1e-3)
    print("the split product agrees with NumPy")
