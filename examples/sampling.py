"""Top-k with top-p sampling: a primitive for whole arrays, and then scans within a kernel."""

import numpy as np

import tilewright as tw
import tilewright.language as T
from tilewright import primitives as P


@tw.jit
def draw(Logits, Tokens, Uniform, temperature: T.float32, top_p: T.float32):
    """One of each row's candidates, which are in falling order."""
    rows, k = T.const("rows, k")
    Logits: T.Tensor((rows, k), T.float32)
    Tokens: T.Tensor((rows, k), T.int64)
    Uniform: T.Tensor((rows,), T.float32)
    Drawn = T.empty((rows,), T.int64)

    with T.Kernel(rows, threads=32) as row:
        mass = T.alloc_shared((k,), T.float32)
        reached = T.alloc_fragment((k,), T.bool)
        first = T.alloc_shared((1,), T.int32)

        for j in T.Parallel(k):
            mass[j] = T.exp((Logits[row, j] - Logits[row, 0]) / temperature)
        T.cumsum(mass)

        # The nucleus ends with the first candidate at which the mass reaches top_p.
        for j in T.Parallel(k):
            reached[j] = mass[j] >= top_p * mass[k - 1]
        T.argmax(reached, first)

        point = Uniform[row] * mass[first[0]]
        for j in T.Parallel(k):
            reached[j] = mass[j] >= point
        T.argmax(reached, first)
        Drawn[row] = Tokens[row, first[0]]

    return Drawn


def sample(logits, uniform, k=50, top_p=0.9, temperature=1.0):
    """A token for each row. Nothing here waits for a GPU, so a CUDA graph can capture it."""
    best, tokens = P.top_k(logits, k)
    return draw(best, tokens, uniform, temperature, top_p)


if __name__ == "__main__":
    random = np.random.default_rng(0)
    logits = 3 * random.standard_normal((8, 32000), dtype=np.float32)
    uniform = random.random(8, dtype=np.float32)

    expected = []
    for row, u in zip(logits, uniform, strict=True):
        tokens = np.argsort(-row, kind="stable")[:50]
        mass = np.exp(row[tokens].astype(np.float64) / 0.8).cumsum()
        nucleus = mass[np.searchsorted(mass, 0.9 * mass[-1])]
        expected.append(tokens[np.searchsorted(mass, u * nucleus)])
    np.testing.assert_array_equal(sample(logits, uniform, temperature=0.8), expected)
    print("sampling agrees with NumPy")
