"""Programs that gather patches of images, scatter rows, and look their operands up."""

import numpy as np
import pytest
from decisions import SIM90, decisions
from operands import assert_close, exact, normal, poisoned

import tilewright as tw
import tilewright.language as T


def convolution(batch, size, stride, order):
    """A filter of 3 x 3 over 64 channels. `order` gives the row of the result for a pixel."""
    steps = (size - 1) // stride + 1
    pixels = batch * steps * steps

    @T.prim_func
    def convolve(
        X: T.Tensor((batch, size, size, 64), "float16"),
        W: T.Tensor((64, 576), "float16"),
        Y: T.Tensor((pixels, 64), "float16"),
    ):
        with T.Kernel(T.ceildiv(pixels, 64), threads=128) as block:
            x, w = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            sums = T.alloc_fragment((64, 64), "float32")
            T.clear(sums)
            for tap in T.Pipelined(9, num_stages=3):
                for i, j in T.Parallel(64, 64):
                    p = block * 64 + i
                    row = p // steps % steps * stride + tap // 3 - 1
                    x[i, j] = X[p // (steps * steps), row, p % steps * stride + tap % 3 - 1, j]
                T.copy(W[0, tap * 64], w)
                T.gemm(x, w, sums, transpose_B=True)
            for i, j in T.Parallel(64, 64):
                if block * 64 + i < pixels:
                    Y[order(block * 64 + i, pixels), j] = sums[i, j]

    return convolve


@pytest.mark.parametrize(("batch", "size", "stride"), [(3, 7, 1), (2, 9, 2), (2, 16, 1)])
@pytest.mark.parametrize("order", [lambda p, _: p, lambda p, pixels: p * 11 % pixels])
def test_patches_come_by_tma_and_rows_go_out_whole(target, batch, size, stride, order):
    x, weight = normal((batch, size, size, 64), np.float16), normal((64, 576), np.float16, 1)
    padded = np.pad(exact(x), [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    patches = np.moveaxis(windows[:, ::stride, ::stride], 3, -1).reshape(-1, 576)
    program, y = convolution(batch, size, stride, order), poisoned((len(patches), 64), np.float16)
    kernel = tw.compile(program, target=target)
    kernel(x, weight, y)
    assert_close(y[order(np.arange(len(y)), len(y))], patches @ exact(weight).T)
    if target == SIM90:
        assert sum(note.startswith("TMA") for note in decisions(program)) == 2
        assert "stmatrix" in kernel.get_kernel_source()


@pytest.mark.parametrize(("sharers", "is_read_once"), [(1, True), (4, False)])
def test_only_what_one_block_reads_leaves_the_cache_first(sharers, is_read_once):
    @T.prim_func
    def pages(Table: T.Tensor(64, "int32"), X: T.Tensor((99, 64, 512), "float16"),
              Y: T.Tensor((64, 64, 64), "float32")):  # fmt: skip
        with T.Kernel(64, threads=128) as block:
            x, sums = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.clear(sums)
            for k in T.Pipelined(8, num_stages=3):
                T.copy(X[Table[block // sharers], 0, k * 64], x)
                T.gemm(x, x, sums)
            T.copy(sums, Y[block, 0, 0])

    assert ("cache_hint" in tw.compile(pages, target=SIM90).get_kernel_source()) == is_read_once


def test_several_stores_to_one_tensor_are_all_vectors_and_keep_their_order(target):
    @T.prim_func
    def halves(X: T.Tensor((32, 64), "float16"), Y: T.Tensor((32, 128), "float16"), n: T.int32):
        with T.Kernel(1, threads=128):
            for i, j in T.Parallel(32, 64):
                Y[i, j] = X[i, j] + 1
                Y[i, j + n * 64] = X[i, j] * 2

    x, kernel = normal((32, 64), np.float16), tw.compile(halves, target=target)
    for n, expected in enumerate([(x * 2, x * np.nan), (x + 1, x * 2)]):
        y = poisoned((32, 128), np.float16)
        kernel(x, y, n)
        np.testing.assert_array_equal(y, np.hstack(expected))
    assert target == "cpu" or kernel.get_kernel_source().count("(uint4*)&Y[") == 2
