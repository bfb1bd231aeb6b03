"""Tensors at pointers have vectors where those are aligned, and are right where they are not."""

import numpy as np
import pytest
from gemms import poisoned

import tilewright as tw
import tilewright.language as T

ROWS, WIDTH, ROOM = 3, 256, 1024
RANDOM = np.random.default_rng(0)


def doubling(way, dtype="float16"):
    """Reads and writes tensors whose starts, width and pitch are known only when it runs."""

    @T.prim_func
    def program(
        X: T.Tensor((ROOM,), dtype), Sizes: T.Tensor((4,), "int32"), Y: T.Tensor((ROOM,), dtype)
    ):
        with T.Kernel(1, threads=32):
            shape, strides = (ROWS, Sizes[2]), (Sizes[3], 1)
            source = T.make_tensor(T.address_of(X[Sizes[0]]), shape, dtype, strides)
            result = T.make_tensor(T.address_of(Y[Sizes[1]]), shape, dtype, strides)
            if way == "threads":
                t = T.get_thread_binding()
                own = T.alloc_local((8,), dtype)
                for i in T.serial(ROWS + 1):
                    for j in T.vectorized(8):
                        own[j] = source[i, t * 8 + j]
                    for j in T.vectorized(8):
                        result[i, t * 8 + j] = own[j] * 2
            else:
                allocate = T.alloc_fragment if way == "fragment" else T.alloc_shared
                tile = allocate((ROWS + 1, WIDTH), dtype)
                if way == "async":
                    T.async_copy(source[0, 0], tile)
                    T.ptx_wait_group(0)
                else:
                    T.copy(source[0, 0], tile)
                for i, j in T.Parallel(ROWS + 1, WIDTH):
                    result[i, j] = tile[i, j] * 2 + tile[ROWS, j]

    return program


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("way", ["fragment", "async", "threads"])
def test_any_start_width_and_pitch(target, way, dtype):
    kernel = tw.compile(doubling(way, dtype), target=target)
    x = RANDOM.integers(-99, 99, ROOM).astype(dtype)
    for sizes in [
        (0, 8, 256, 256),
        (16, 0, 200, 264),
        (1, 0, 256, 256),
        (0, 3, 256, 256),
        (4, 2, 256, 256),
        (0, 0, 251, 256),
        (0, 0, 256, 257),
        (0, 0, 0, 8),
    ]:
        start, end, width, pitch = sizes
        y, expected = poisoned((ROOM,), dtype), poisoned((ROOM,), dtype)
        places = np.arange(ROWS)[:, None] * pitch + np.arange(width)
        expected[end + places] = x[start + places] * 2
        kernel(x, np.int32(sizes), y)
        np.testing.assert_array_equal(y, expected, str(sizes))


@pytest.mark.parametrize("way", ["fragment", "async", "threads"])
def test_aligned_accesses_are_vectors(way):
    as_given = {"tw.disable_widening": True}
    source = tw.compile(
        doubling(way), target="cuda -arch=sm_90a", pass_configs=as_given
    ).get_kernel_source()
    assert ("cp.async.cg" if way == "async" else "? *(const uint4*)&memory[") in source
    assert way == "threads" or "(uint4*)&memory[" in source
    assert str(1 << 59) not in source


@pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_pipeline_reads_through_a_pointer(target, dtype):
    @T.prim_func
    def program(X: T.Tensor((8200,), dtype), start: T.int32, Y: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            source = T.make_tensor(T.address_of(X[start]), (60, 128), dtype)
            tile = T.alloc_shared((64, 32), dtype)
            total = T.alloc_fragment((64, 64), "float32")
            T.clear(total)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(source[0, k * 32], tile)
                T.gemm(tile, tile, total, transpose_B=True)
            T.copy(total, Y)

    kernel = tw.compile(program, target=target)
    x = RANDOM.integers(-4, 5, 8200).astype(dtype)
    for start in (8, 3):
        y = poisoned((64, 64), "float32")
        kernel(x, start, y)
        a = np.pad(x[start : start + 60 * 128].reshape(60, 128), ((0, 4), (0, 0))).astype("f")
        np.testing.assert_array_equal(y, a @ a.T)
