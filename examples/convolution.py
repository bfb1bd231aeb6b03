"""A convolution as a GEMM: `T.im2col` gathers patches, and views flatten the other tensors."""

import numpy as np

import tilewright as tw
import tilewright.language as T


@tw.jit
def convolution(Images, Filters, dtype, stride=1, pad=0, block_M=64, block_N=64, block_K=32):
    batch, height, width, channels, size, count = T.const("B, H, W, C, size, count")
    out_height, out_width = ((n + 2 * pad - size) // stride + 1 for n in (height, width))
    Images: T.Tensor((batch, height, width, channels), dtype)
    Filters: T.Tensor((size, size, channels, count), dtype)
    Out = T.empty((batch, out_height, out_width, count), dtype)
    pixels, depth = batch * out_height * out_width, size * size * channels

    with T.Kernel(T.ceildiv(count, block_N), T.ceildiv(pixels, block_M)) as (bx, by):
        patches = T.alloc_shared((block_M, block_K), dtype)
        filters = T.alloc_shared((block_K, block_N), dtype)
        out = T.alloc_fragment((block_M, block_N), T.float32)
        filter_matrix = T.reshape(Filters, (depth, count))
        out_matrix = T.reshape(Out, (pixels, count))

        T.clear(out)
        for k in T.Pipelined(T.ceildiv(depth, block_K), num_stages=3):
            # Tile (by, k) of a matrix with a row for each output pixel. It is never stored whole.
            T.im2col(Images, patches, by, k, size, stride, dilation=1, pad=pad)
            T.copy(filter_matrix[k * block_K, bx * block_N], filters)
            T.gemm(patches, filters, out)
        T.copy(out, out_matrix[by * block_M, bx * block_N])

    return Out


def reference(images, filters, stride, pad):
    padded = np.pad(images.astype(np.float64), [(0, 0), (pad, pad), (pad, pad), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, filters.shape[:2], axis=(1, 2))
    return np.einsum("bhwcyx,yxcf->bhwf", windows[:, ::stride, ::stride], filters)


if __name__ == "__main__":
    random = np.random.default_rng(0)
    images = random.standard_normal((2, 13, 10, 16)).astype(np.float16)
    filters = random.standard_normal((3, 3, 16, 40)).astype(np.float16)
    for stride, pad in [(1, 1), (2, 0)]:
        result = convolution(images, filters, T.float16, stride, pad)
        expected = reference(images, filters, stride, pad)
        np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-4)
    print("the convolution agrees with NumPy")
