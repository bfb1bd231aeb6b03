"""Attention whose keys go round a ring of ranks, while each keeps its queries.

python examples/ranks.py                   # Four ranks in the simulator.
mpirun -n 4 python examples/ranks.py --job # On GPUs if there are any, or else on the CPU.
"""

import sys

import numpy as np

import tilewright as tw
import tilewright.language as T
from tilewright import comm

ROWS, WIDTH = 32, 16
RANK, SIZE = T.comm.rank(), T.comm.size()


@tw.jit
def ring_attention(Q, Keys, Arrived, Y):
    """`Keys[0]` is this rank's, and `Keys[hop]` from so many ranks back. Keys are values too."""
    Q: T.Tensor((ROWS, WIDTH), T.float32)
    Keys: T.Tensor((SIZE, ROWS, WIDTH), T.float32)
    Arrived: T.Tensor((SIZE,), T.int64)
    Y: T.Tensor((ROWS, WIDTH), T.float32)
    with T.Kernel(1, threads=64):
        q, k = T.alloc_shared((ROWS, WIDTH), T.float32), T.alloc_shared((ROWS, WIDTH), T.float32)
        scores, y = (
            T.alloc_fragment((ROWS, ROWS), T.float32),
            T.alloc_fragment((ROWS, WIDTH), T.float32),
        )
        total = T.alloc_fragment((ROWS,), T.float32)
        T.copy(Q, q)
        T.clear(y)
        T.clear(total)
        for hop in T.serial(SIZE):
            if hop > 0:
                T.comm.wait(Arrived[hop], 1)
            T.copy(Keys[hop, :, :], k)
            if hop + 1 < SIZE:  # They travel on while this rank works on them.
                T.comm.put_signal(k, Keys[hop + 1, :, :], Arrived[hop + 1], 1, (RANK + 1) % SIZE)
            T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(ROWS, ROWS):
                scores[i, j] = T.exp(scores[i, j])
            T.reduce_sum(scores, total, dim=1, clear=False)
            T.gemm(scores, k, y)
        for i, j in T.Parallel(ROWS, WIDTH):
            Y[i, j] = y[i, j] / total[i]


def on_each_rank():
    rank, size = comm.rank(), comm.size()
    queries, keys = np.random.default_rng(0).uniform(-1, 1, (2, size * ROWS, WIDTH))
    q, y, k = comm.zeros((ROWS, WIDTH)), comm.zeros((ROWS, WIDTH)), comm.zeros((size, ROWS, WIDTH))
    for tensor, whole in (q, queries), (k[0], keys):
        own = whole[rank * ROWS : (rank + 1) * ROWS]
        tensor[:] = own if isinstance(tensor, np.ndarray) else tensor.new_tensor(own)
    ring_attention(q, k, comm.zeros(size, "int64"), y)

    weights = np.exp(queries @ keys.T)
    expected = weights / weights.sum(1, keepdims=True) @ keys
    np.testing.assert_allclose(comm.all_gather(y).tolist(), expected, atol=3e-3)
    print(f"rank {rank} of {size} agrees with NumPy")


if __name__ == "__main__":
    if "--job" in sys.argv:
        comm.init()
        on_each_rank()
    else:
        comm.simulate(on_each_rank, 4)
