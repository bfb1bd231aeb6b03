"""Sixteen computations of PolyBench as plain loops, in float64, and the sizes that it calls LARGE.

They are written from their mathematics. Each function takes sizes and returns the program.
"""

import tilewright.language as T

ALPHA, BETA = 1.5, 1.2


def array(*shape):
    return T.Tensor(shape, "float64")


def gemm(m, n, depth):
    @T.prim_func
    def gemm(C: array(m, n), A: array(m, depth), B: array(depth, n)):
        for i in T.serial(m):
            for j in T.serial(n):
                C[i, j] *= BETA
            for k, j in T.grid(depth, n):
                C[i, j] += ALPHA * A[i, k] * B[k, j]

    return gemm


def two_mm(m, n, depth, width):
    @T.prim_func
    def two_mm(A: array(m, depth), B: array(depth, n), C: array(n, width), D: array(m, width)):
        AB = T.alloc_global((m, n), "float64")
        for i, j in T.grid(m, n):
            AB[i, j] = 0
            for k in T.serial(depth):
                AB[i, j] += ALPHA * A[i, k] * B[k, j]
        for i, j in T.grid(m, width):
            D[i, j] *= BETA
            for k in T.serial(n):
                D[i, j] += AB[i, k] * C[k, j]

    return two_mm


def three_mm(m, n, p, q, r):
    @T.macro
    def multiply(X, Y, Z):
        for i, j in T.grid(*Z.shape):
            Z[i, j] = 0
            for k in T.serial(X.shape[1]):
                Z[i, j] += X[i, k] * Y[k, j]

    @T.prim_func
    def three_mm(A: array(m, p), B: array(p, n), C: array(n, r), D: array(r, q), G: array(m, q)):
        E = T.alloc_global((m, n), "float64")
        F = T.alloc_global((n, q), "float64")
        multiply(A, B, E)
        multiply(C, D, F)
        multiply(E, F, G)

    return three_mm


def syrk(m, n):
    @T.prim_func
    def syrk(C: array(n, n), A: array(n, m)):
        for i in T.serial(n):
            for j in T.serial(i + 1):
                C[i, j] *= BETA
            for k, j in T.grid(m, i + 1):
                C[i, j] += ALPHA * A[i, k] * A[j, k]

    return syrk


def syr2k(m, n):
    @T.prim_func
    def syr2k(C: array(n, n), A: array(n, m), B: array(n, m)):
        for i in T.serial(n):
            for j in T.serial(i + 1):
                C[i, j] *= BETA
            for k, j in T.grid(m, i + 1):
                C[i, j] += ALPHA * B[i, k] * A[j, k] + ALPHA * A[i, k] * B[j, k]

    return syr2k


def trmm(m, n):
    @T.prim_func
    def trmm(A: array(m, m), B: array(m, n)):
        for i, j in T.grid(m, n):
            for k in T.serial(i + 1, m):
                B[i, j] += A[k, i] * B[k, j]
            B[i, j] *= ALPHA

    return trmm


def gemver(n):
    @T.prim_func
    def gemver(
        A: array(n, n),
        U: array(2, n),
        V: array(2, n),
        w: array(n),
        x: array(n),
        y: array(n),
        z: array(n),
    ):
        for i, j in T.grid(n, n):
            A[i, j] = A[i, j] + U[0, i] * V[0, j] + U[1, i] * V[1, j]
        for i, j in T.grid(n, n):
            x[i] += BETA * A[j, i] * y[j]
        for i in T.serial(n):
            x[i] += z[i]
        for i, j in T.grid(n, n):
            w[i] += ALPHA * A[i, j] * x[j]

    return gemver


def atax(m, n):
    @T.prim_func
    def atax(A: array(m, n), x: array(n), y: array(n)):
        Ax = T.alloc_global((m,), "float64")
        for j in T.serial(n):
            y[j] = 0
        for i in T.serial(m):
            Ax[i] = 0
            for j in T.serial(n):
                Ax[i] += A[i, j] * x[j]
            for j in T.serial(n):
                y[j] += A[i, j] * Ax[i]

    return atax


def mvt(n):
    @T.prim_func
    def mvt(A: array(n, n), x1: array(n), x2: array(n), y1: array(n), y2: array(n)):
        for i, j in T.grid(n, n):
            x1[i] += A[i, j] * y1[j]
        for i, j in T.grid(n, n):
            x2[i] += A[j, i] * y2[j]

    return mvt


def doitgen(planes, rows, n):
    @T.prim_func
    def doitgen(A: array(planes, rows, n), C: array(n, n)):
        sums = T.alloc_global((n,), "float64")
        for r, q in T.grid(planes, rows):
            for p in T.serial(n):
                sums[p] = 0
                for s in T.serial(n):
                    sums[p] += A[r, q, s] * C[s, p]
            for p in T.serial(n):
                A[r, q, p] = sums[p]

    return doitgen


def covariance(m, n):
    @T.prim_func
    def covariance(X: array(n, m), C: array(m, m)):
        mean = T.alloc_global((m,), "float64")
        for j in T.serial(m):
            mean[j] = 0
            for i in T.serial(n):
                mean[j] += X[i, j]
            mean[j] /= n
        for i, j in T.grid(n, m):
            X[i, j] -= mean[j]
        for i in T.serial(m):
            for j in T.serial(i, m):
                C[i, j] = 0
                for k in T.serial(n):
                    C[i, j] += X[k, i] * X[k, j]
                C[i, j] /= n - 1
                C[j, i] = C[i, j]

    return covariance


def lu(n):
    @T.prim_func
    def lu(A: array(n, n)):
        for i in T.serial(n):
            for j in T.serial(i):
                for k in T.serial(j):
                    A[i, j] -= A[i, k] * A[k, j]
                A[i, j] /= A[j, j]
            for j in T.serial(i, n):
                for k in T.serial(i):
                    A[i, j] -= A[i, k] * A[k, j]

    return lu


def jacobi_2d(steps, n):
    @T.macro
    def sweep(X, Y):
        for i in T.serial(1, n - 1):
            for j in T.serial(1, n - 1):
                Y[i, j] = 0.2 * (X[i, j] + X[i, j - 1] + X[i, j + 1] + X[i + 1, j] + X[i - 1, j])

    @T.prim_func
    def jacobi_2d(A: array(n, n), B: array(n, n)):
        for _t in T.serial(steps):
            sweep(A, B)
            sweep(B, A)

    return jacobi_2d


def seidel_2d(steps, n):
    @T.prim_func
    def seidel_2d(A: array(n, n)):
        for _t in T.serial(steps):
            for i in T.serial(1, n - 1):
                for j in T.serial(1, n - 1):
                    A[i, j] = (
                        A[i - 1, j - 1] + A[i - 1, j] + A[i - 1, j + 1]
                        + A[i, j - 1] + A[i, j] + A[i, j + 1]
                        + A[i + 1, j - 1] + A[i + 1, j] + A[i + 1, j + 1]
                    ) / 9  # fmt: skip

    return seidel_2d


def heat_3d(steps, n):
    @T.macro
    def sweep(X, Y):
        for i in T.serial(1, n - 1):
            for j in T.serial(1, n - 1):
                for k in T.serial(1, n - 1):
                    Y[i, j, k] = (
                        0.125 * (X[i + 1, j, k] - 2 * X[i, j, k] + X[i - 1, j, k])
                        + 0.125 * (X[i, j + 1, k] - 2 * X[i, j, k] + X[i, j - 1, k])
                        + 0.125 * (X[i, j, k + 1] - 2 * X[i, j, k] + X[i, j, k - 1])
                        + X[i, j, k]
                    )

    @T.prim_func
    def heat_3d(A: array(n, n, n), B: array(n, n, n)):
        for _t in T.serial(steps):
            sweep(A, B)
            sweep(B, A)

    return heat_3d


def fdtd_2d(steps, m, n):
    @T.prim_func
    def fdtd_2d(ex: array(m, n), ey: array(m, n), hz: array(m, n), source: array(steps)):
        for t in T.serial(steps):
            for j in T.serial(n):
                ey[0, j] = source[t]
            for i in T.serial(1, m):
                for j in T.serial(n):
                    ey[i, j] -= 0.5 * (hz[i, j] - hz[i - 1, j])
            for i in T.serial(m):
                for j in T.serial(1, n):
                    ex[i, j] -= 0.5 * (hz[i, j] - hz[i, j - 1])
            for i, j in T.grid(m - 1, n - 1):
                hz[i, j] -= 0.7 * (ex[i, j + 1] - ex[i, j] + ey[i + 1, j] - ey[i, j])

    return fdtd_2d


LARGE = {
    gemm: (1000, 1100, 1200),
    two_mm: (800, 900, 1100, 1200),
    three_mm: (800, 900, 1000, 1100, 1200),
    syrk: (1000, 1200),
    syr2k: (1000, 1200),
    trmm: (1000, 1200),
    gemver: (2000,),
    atax: (1900, 2100),
    mvt: (2000,),
    doitgen: (150, 140, 160),
    covariance: (1200, 1400),
    lu: (2000,),
    jacobi_2d: (500, 1300),
    seidel_2d: (500, 2000),
    heat_3d: (500, 120),
    fdtd_2d: (500, 1000, 1200),
}
