"""The tile programs that the benchmarks time."""

import tilewright.language as T


def gemm(M, N, K, dtype, tile, stages=4, threads=256, transpose_B=False, fused=False):
    """C = A B, or relu(A B + bias) if `fused`. With `transpose_B`, B is stored as N x K."""
    block_M, block_N, block_K = tile

    @T.prim_func
    def matmul(
        A: T.Tensor((M, K), dtype),
        B: T.Tensor((N, K) if transpose_B else (K, N), dtype),
        bias: T.Tensor((N,), dtype),
        C: T.Tensor((M, N), dtype),
    ):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=threads) as (bx, by):
            a = T.alloc_shared((block_M, block_K), dtype)
            b = T.alloc_shared((block_N, block_K) if transpose_B else (block_K, block_N), dtype)
            c = T.alloc_fragment((block_M, block_N), T.float32)

            T.clear(c)
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=stages):
                T.copy(A[by * block_M, k * block_K], a)
                if transpose_B:
                    T.copy(B[bx * block_N, k * block_K], b)
                else:
                    T.copy(B[k * block_K, bx * block_N], b)
                T.gemm(a, b, c, transpose_B=transpose_B)
            if fused:
                for i, j in T.Parallel(block_M, block_N):
                    c[i, j] = T.max(c[i, j] + bias[bx * block_N + j], 0)
            T.copy(c, C[by * block_M, bx * block_N])

    return matmul
