"""A blur in two passes, whose first is computed strip by strip inside the second."""

import numpy as np

import tilewright as tw
import tilewright.language as T

H, W = T.dynamic("H, W")
a = tw.loops.Algorithm("blur")
image, blurred = a.input("image", (H + 2, W + 2)), a.output("blurred", (H, W))
row, y, x = a.iterator("row", H + 2), a.iterator("y", H), a.iterator("x", W)
across = a.computation(
    "across", [row, x], (image[row, x] + image[row, x + 1] + image[row, x + 2]) / 3
)
a.update("down", [y, x], blurred[y, x], (across[y, x] + across[y + 1, x] + across[y + 2, x]) / 3)

s = tw.loops.Schedule(a)
s.tile("down.y", "down.x", 16, 128).compute_at("across", "x_outer")
s.gpu_blocks("y_outer", "x_outer").gpu_threads("y_inner", "x_inner", "row", "x")

if __name__ == "__main__":
    print(s)
    given = np.random.default_rng(0).random((52, 302), dtype=np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(given, (3, 3))
    np.testing.assert_allclose(s.compile(out_idx=1)(given), windows.mean(axis=(2, 3)), rtol=1e-5)
    print("the blur agrees with NumPy")
