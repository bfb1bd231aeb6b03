"""A product and a convolution with weights in compressed rows: bounds and indices that are data."""

import numpy as np

import tilewright as tw
import tilewright.language as T

ENTRIES = T.dynamic("entries")
Columns, Values = T.Tensor((ENTRIES,), "int32"), T.Tensor((ENTRIES,), "float32")


def compressed(matrix):
    """Where each row starts; and the columns and values of the entries that are not zero."""
    rows, columns = matrix.nonzero()
    starts = np.searchsorted(rows, range(len(matrix) + 1))
    return starts.astype(np.int32), columns.astype(np.int32), matrix[rows, columns]


def product(M, N, K):
    @T.prim_func
    def spmm(
        Starts: T.Tensor((M + 1,), "int32"),
        Column: Columns,
        Value: Values,
        B: T.Tensor((K, N)),
        C: T.Tensor((M, N)),
    ):
        for i, j in T.grid(M, N):
            C[i, j] = 0
            for p in T.serial(Starts[i], Starts[i + 1]):
                C[i, j] += Value[p] * B[Column[p], j]

    return tw.loops.Schedule(spmm).auto()


def convolution(batch, inputs, outputs, size):
    @T.prim_func
    def convolve(
        X: T.Tensor((batch, inputs, size + 2, size + 2)),
        Starts: T.Tensor((outputs + 1,), "int32"),
        Tap: Columns,
        Value: Values,
        Y: T.Tensor((batch, outputs, size, size)),
    ):
        for n, f, y, x in T.grid(batch, outputs, size, size):
            Y[n, f, y, x] = 0
            for p in T.serial(Starts[f], Starts[f + 1]):
                # The remainders show the compiler that no index needs a test.
                c, ky, kx = Tap[p] // 9 % inputs, Tap[p] // 3 % 3, Tap[p] % 3
                Y[n, f, y, x] += Value[p] * X[n, c, y + ky, x + kx]

    # A patch of all the input's channels stays in cache while every filter passes over it, and the
    # sums of one filter stay in registers.
    width = min(size, 112)
    s = tw.loops.Schedule(convolve).tile("y", "x", min(224 // width, 4), width)
    s.reorder("y_outer", "x_outer", "f").reorder("p", "y_inner", "x_inner").cache("Y", "f")
    return s.gpu_blocks("n", "y_outer").unroll("y_inner").gpu_threads("x_inner")


if __name__ == "__main__":
    random = np.random.default_rng(0)
    w, b, x = (
        random.standard_normal(s, dtype=np.float32) for s in [(6, 36), (36, 40), (2, 4, 12, 12)]
    )
    w *= random.random(w.shape) < 0.2

    c = product(6, 40, 36).compile(out_idx=-1)(*compressed(w), b)
    np.testing.assert_allclose(c, w @ b, rtol=1e-4, atol=1e-5)
    y = convolution(2, 4, 6, 10).compile(out_idx=-1)(x, *compressed(w))
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), axis=(2, 3))
    dense = np.einsum("ncyxij,fcij->nfyx", windows, w.reshape(6, 4, 3, 3))
    np.testing.assert_allclose(y, dense, rtol=1e-4, atol=1e-5)
    print("each agrees with NumPy")
