"""Heat along a rod, tiled in time. A refusal says what is wrong, and solvers mend it."""

import numpy as np

import tilewright as tw
import tilewright.language as T

STEPS, N = 24, T.dynamic("N")


@T.prim_func
def heat(U: T.Tensor((N,), "float64")):
    V = T.alloc_global((N,), "float64")
    for _t in T.serial(STEPS):
        for i in T.serial(1, N - 1):
            V[i] = 0.25 * U[i - 1] + 0.5 * U[i] + 0.25 * U[i + 1]
        for i in T.serial(1, N - 1):
            U[i] = V[i]


if __name__ == "__main__":
    s = tw.loops.Schedule(heat)
    try:
        s.fuse("S0.i", "S1.i")
    except tw.loops.IllegalSchedule as refusal:
        print(refusal)
    s.shift_to_fuse("S0.i", "S1.i").fuse("S0.i", "S1.i")
    s.skew_to_tile("_t", "i").tile("_t", "i", 8, 32)
    s.skew_to_parallelize("_t_outer", "i_outer").gpu_blocks("i_outer")
    s.distribute("i_inner").gpu_threads("i_inner")
    print(*s.commands, sep="\n")

    rod = np.random.default_rng(0).random(200)
    expected = rod.copy()
    for _ in range(STEPS):
        expected[1:-1] = np.convolve(expected, [0.25, 0.5, 0.25], "valid")
    s.compile()(rod)
    np.testing.assert_allclose(rod, expected)
    print("the heat agrees with NumPy")
