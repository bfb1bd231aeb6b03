"""Convolution, ReLU and pooling in one sweep. The first is only stored two rows at a time."""

import numpy as np

import tilewright as tw
import tilewright.language as T


def scheduled(batch, inputs, outputs, size):
    a = tw.loops.Algorithm("conv_relu_pool")
    X = a.input("X", (batch, inputs, size + 2, size + 2))
    W, B = a.input("W", (outputs, inputs, 3, 3)), a.input("B", (outputs,))
    Y = a.output("Y", (batch, outputs, size // 2, size // 2))
    n, f, c = a.iterator("n", batch), a.iterator("f", outputs), a.iterator("c", inputs)
    y, x, ky, kx = (a.iterator(*loop) for loop in [("y", size), ("x", size), ("ky", 3), ("kx", 3)])
    py, px = a.iterator("py", size // 2), a.iterator("px", size // 2)

    conv = a.computation("conv", [n, f, y, x], B[f])
    term = W[f, c, ky, kx] * X[n, c, y + ky, x + kx]
    a.update("taps", [n, f, y, x, c, ky, kx], conv[n, f, y, x], conv[n, f, y, x] + term, shares=x)
    upper, lower = conv[n, f, 2 * py, x], conv[n, f, 2 * py + 1, x]
    tall = a.computation("tall", [n, f, py, x], T.max(T.max(upper, lower), 0))
    left, right = tall[n, f, py, 2 * px], tall[n, f, py, 2 * px + 1]
    a.update("pool", [n, f, py, px], Y[n, f, py, px], T.max(left, right))

    s = tw.loops.Schedule(a)
    s.split("pool.f", 8, "group", "filter").reorder("pool.py", "group", "filter")
    s.compute_at("tall", "filter").compute_at("conv", "group")
    s.gpu_blocks("pool.n", "pool.py").gpu_threads("px", "tall.x")
    # Each vector of the input serves eight filters, whose sums stay in registers.
    s.split("taps.x", 32).split("taps.f", 8).reorder(
        "taps.y", "x_outer", "f_outer", "c", "ky", "kx", "f_inner", "x_inner"
    )
    s.cache("conv", "taps.f_outer")
    return s.unroll("taps.f_inner").unroll("kx").gpu_threads("x_inner")


if __name__ == "__main__":
    random = np.random.default_rng(0)
    x, w, b = (
        random.standard_normal(s, dtype=np.float32) for s in [(1, 3, 12, 12), (8, 3, 3, 3), 8]
    )
    y = scheduled(1, 3, 8, 10).compile(out_idx=3)(x, w, b)

    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), axis=(2, 3))
    conv = np.einsum("ncyxij,fcij->nfyx", windows, w) + b[:, None, None]
    pooled = conv.reshape(1, 8, 5, 2, 5, 2).max(axis=(3, 5))
    np.testing.assert_allclose(y, pooled.clip(0), rtol=1e-4, atol=1e-5)
    print("the fused kernel agrees with NumPy")
