"""The gate of a SwiGLU layer: a first kernel, with a size and a scalar that each call gives."""

import numpy as np

import tilewright as tw
import tilewright.language as T


@T.macro
def silu(x):
    return x * T.sigmoid(x)


@tw.jit
def swiglu(gate, up, limit: T.float32, dtype, tile=1024):
    n = T.dynamic("n")  # With T.const, each length would compile a kernel of its own.
    gate: T.Tensor((n,), dtype)
    up: T.Tensor((n,), dtype)
    out = T.empty((n,), dtype)

    with T.Kernel(T.ceildiv(n, tile), threads=128) as b:
        for i in T.Parallel(tile):
            # The last tile needs no test: past the end, reads give zero and writes are dropped.
            at = b * tile + i
            out[at] = silu(T.float32(gate[at])) * T.clamp(up[at], -limit, limit)

    return out


if __name__ == "__main__":
    random = np.random.default_rng(0)
    for n, limit in [(4096, 7.0), (1000, 0.5)]:
        gate, up = random.standard_normal((2, n)).astype(np.float16)
        expected = gate / (1 + np.exp(-gate.astype(np.float64))) * up.clip(-limit, limit)
        result = swiglu(gate, up, limit, T.float16)
        np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-6)
    print("SwiGLU agrees with NumPy")
