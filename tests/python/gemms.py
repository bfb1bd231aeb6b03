"""The plain tile GEMM, and a way to check it."""

import ml_dtypes
import numpy as np

import tilewright as tw
import tilewright.language as T

NUMPY_TYPES = {"float16": np.float16} | {
    name: getattr(ml_dtypes, name) for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2")
}


def numpy_type(dtype):
    return np.dtype(NUMPY_TYPES.get(dtype, dtype))


def gemm(
    shape,
    tile,
    dtype="float16",
    out="float32",
    stages=3,
    threads=128,
    ta=False,
    tb=False,
    fused=False,
):
    (M, N, K), (bm, bn, bk) = shape, tile
    sums = "float32" if out in NUMPY_TYPES else out

    @T.prim_func
    def matmul(
        A: T.Tensor((K, M) if ta else (M, K), dtype),
        B: T.Tensor((N, K) if tb else (K, N), dtype),
        bias: T.Tensor((N,), dtype),
        C: T.Tensor((M, N), out),
    ):
        with T.Kernel(T.ceildiv(N, bn), T.ceildiv(M, bm), threads=threads) as (bx, by):
            a = T.alloc_shared((bk, bm) if ta else (bm, bk), dtype)
            b = T.alloc_shared((bn, bk) if tb else (bk, bn), dtype)
            c = T.alloc_fragment((bm, bn), sums)
            T.clear(c)
            for k in T.Pipelined(T.ceildiv(K, bk), num_stages=stages):
                T.copy(A[k * bk, by * bm] if ta else A[by * bm, k * bk], a)
                T.copy(B[bx * bn, k * bk] if tb else B[k * bk, bx * bn], b)
                T.gemm(a, b, c, transpose_A=ta, transpose_B=tb)
            if fused:
                for i, j in T.Parallel(bm, bn):
                    c[i, j] = T.max(c[i, j] + bias[bx * bn + j], 0)
            T.copy(c, C[by * bm, bx * bn])

    return matmul


def small_integers(shape, dtype, seed=0):
    """Values whose products and sums are exact in every type, TF32 included."""
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(numpy_type(dtype))


def poisoned(shape, dtype):
    dtype = numpy_type(dtype)
    return np.full(shape, -77777 if dtype.kind in "iu" else np.nan).astype(dtype)


def check_call(kernel, shape, dtype="float16", out="float32", ta=False, tb=False, fused=False, **_):
    M, N, K = shape
    a, b = small_integers((M, K), dtype, 1), small_integers((K, N), dtype, 2)
    bias, c = small_integers((N,), dtype, 3), poisoned((M, N), out)
    kernel(a.T.copy() if ta else a, b.T.copy() if tb else b, bias, c)

    expected = a.astype(np.float64) @ b.astype(np.float64)
    if fused:
        expected = np.maximum(expected + bias.astype(np.float64), 0)
    np.testing.assert_array_equal(c.astype(np.float64), expected.astype(c.dtype).astype(np.float64))


def check_gemm(target, shape, tile, pass_configs=None, **options):
    kernel = tw.compile(gemm(shape, tile, **options), target=target, pass_configs=pass_configs)
    check_call(kernel, shape, **options)
