"""Stacked LSTMs as a wavefront: a layer works on one step while the next is on the step before."""

import numpy as np

import tilewright as tw
import tilewright.language as T

LAYERS, STEPS, BATCH, SIZE = 3, 5, 16, 16


@T.prim_func
def lstm(
    W: T.Tensor((LAYERS, 2, SIZE, 4 * SIZE)),
    H: T.Tensor(
        (LAYERS + 1, STEPS + 1, BATCH, SIZE)
    ),  # Layer 0 is the input, and step 0 the start.
    C: T.Tensor((LAYERS, BATCH, SIZE)),
):
    for layer, t in T.grid(LAYERS, STEPS):
        G = T.alloc_local((BATCH, 4 * SIZE), "float32")
        for b, g in T.grid(BATCH, 4 * SIZE):
            G[b, g] = 0
            for k in T.serial(SIZE):
                G[b, g] += (
                    H[layer, t + 1, b, k] * W[layer, 0, k, g]
                    + H[layer + 1, t, b, k] * W[layer, 1, k, g]
                )
        for b, j in T.grid(BATCH, SIZE):
            kept = T.sigmoid(G[b, SIZE + j]) * C[layer, b, j]
            C[layer, b, j] = kept + T.sigmoid(G[b, j]) * T.tanh(G[b, 2 * SIZE + j])
            H[layer + 1, t + 1, b, j] = T.sigmoid(G[b, 3 * SIZE + j]) * T.tanh(C[layer, b, j])


if __name__ == "__main__":
    s = tw.loops.Schedule(lstm).skew_to_parallelize("layer", "t").gpu_blocks("t")
    s.reduction("S1").tensorize("b", "g", "k").gpu_threads("S0.b", "S0.g", "S2.b", "j")
    print(s)

    random = np.random.default_rng(0)
    w, h, c = (random.standard_normal(p.shape, dtype=np.float32) / 4 for p in s.compile().params)
    states, cells = h.copy(), c.copy()
    for layer, t in np.ndindex(LAYERS, STEPS):
        gates = states[layer, t + 1] @ w[layer, 0] + states[layer + 1, t] @ w[layer, 1]
        enter, keep, _, leave = np.split(1 / (1 + np.exp(-gates)), 4, axis=1)
        cells[layer] = keep * cells[layer] + enter * np.tanh(gates[:, 2 * SIZE : 3 * SIZE])
        states[layer + 1, t + 1] = leave * np.tanh(cells[layer])
    s.compile()(w, h, c)
    np.testing.assert_allclose(h, states, rtol=1e-4, atol=1e-5)
    print("the LSTM agrees with NumPy")
