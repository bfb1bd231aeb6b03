"""Token routing for a mixture of experts: top-k within a kernel, then a sort and a histogram."""

import numpy as np

import tilewright as tw
import tilewright.language as T
from tilewright import primitives as P


@tw.jit
def gate(Scores, k, rows=16):
    """Each token's k best experts, and the softmax of their scores, with k entries to a token."""
    tokens, experts = T.dynamic("tokens"), T.const("experts")
    Scores: T.Tensor((tokens, experts), T.float32)
    Experts = T.empty((tokens * k,), T.int32)
    Weights = T.empty((tokens * k,), T.float32)

    with T.Kernel(T.ceildiv(tokens, rows)) as b:
        best = T.alloc_shared((rows, k), T.float32)
        chosen = T.alloc_shared((rows, k), T.int32)
        weight = T.alloc_fragment((rows, k), T.float32)
        total = T.alloc_fragment((rows,), T.float32)

        T.top_k(Scores[b * rows : (b + 1) * rows, :], best, chosen)
        for i, j in T.Parallel(rows, k):
            weight[i, j] = T.exp(best[i, j] - best[i, 0])
        T.reduce_sum(weight, total, dim=1)
        for i, j in T.Parallel(rows, k):
            Experts[(b * rows + i) * k + j] = chosen[i, j]
            Weights[(b * rows + i) * k + j] = weight[i, j] / total[i]

    return Experts, Weights


def route(scores, k):
    """Expert e gets `tokens[offsets[e] : offsets[e + 1]]`, in order, and as many weights."""
    count = scores.shape[1]
    experts, weights = gate(scores, k)
    owners = P.mapped(P.counting(), lambda entry: entry // k)  # Computed within the sort.
    _, (tokens, weights) = P.sort_pairs(experts, (owners, weights), bits=count.bit_length())
    offsets = P.exclusive_scan(P.bincount(experts, count + 1))
    return offsets, tokens, weights


if __name__ == "__main__":
    scores = np.random.default_rng(0).standard_normal((300, 60), dtype=np.float32)
    offsets, tokens, weights = route(scores, k=4)

    chosen = scores >= np.sort(scores)[:, -4:-3]
    softmax = np.exp(scores.astype(np.float64)) * chosen
    softmax /= softmax.sum(axis=1, keepdims=True)
    np.testing.assert_array_equal(offsets, [0, *chosen.sum(axis=0).cumsum()])
    np.testing.assert_array_equal(tokens, chosen.T.nonzero()[1])
    np.testing.assert_allclose(weights, softmax.T[chosen.T], rtol=1e-5)
    print("the routing agrees with NumPy")
