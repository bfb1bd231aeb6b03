"""The tile programs that the benchmarks time."""

import tilewright as tw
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


@tw.jit
def eager_gemm(A, B, C, block=64):
    """C = A B in bfloat16, in the style whose every call looks its kernel up by the sizes."""
    M, N, K = T.const("M, N, K")
    A: T.Tensor((M, K), T.bfloat16)
    B: T.Tensor((K, N), T.bfloat16)
    C: T.Tensor((M, N), T.bfloat16)
    with T.Kernel(T.ceildiv(N, block), T.ceildiv(M, block)) as (bx, by):
        a = T.alloc_shared((block, block), T.bfloat16)
        b = T.alloc_shared((block, block), T.bfloat16)
        c = T.alloc_fragment((block, block), T.float32)
        T.clear(c)
        for k in T.Pipelined(T.ceildiv(K, block), num_stages=4):
            T.copy(A[by * block, k * block], a)
            T.copy(B[k * block, bx * block], b)
            T.gemm(a, b, c)
        T.copy(c, C[by * block, bx * block])
