"""Views as types of other widths, 4-bit floats, and pointers."""

import ml_dtypes
import numpy as np
import pytest
from gemms import poisoned, small_integers

import tilewright as tw
import tilewright.language as T

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")

ALLOCATORS = {"shared": T.alloc_shared, "fragment": T.alloc_fragment}


@pytest.mark.parametrize("scope", ["global", "shared", "fragment"])
@pytest.mark.parametrize(("stored", "seen"), [("uint8", "uint32"), ("int64", "uint16")])
def test_a_view_of_another_width_reads_and_writes_the_same_bits(target, scope, stored, seen):
    @T.prim_func
    def program(X: T.Tensor((6, 40), stored), Y: T.Tensor((6, 40), stored)):
        with T.Kernel(1, threads=64):
            tile = Y if scope == "global" else ALLOCATORS[scope]((6, 40), stored)
            T.copy(X, tile)
            other = T.view(tile, dtype=seen)
            for i, j in T.Parallel(*other.shape):
                other[i, j] += T.cast(i + j, seen)
            if scope != "global":
                T.copy(tile, Y)

    x = np.random.default_rng(0).integers(0, 256, (6, 40 * np.dtype(stored).itemsize), np.uint8)
    y = poisoned((6, 40), stored)
    tw.compile(program, target=target)(x.view(stored), y)
    expected = x.view(seen) + sum(np.indices(x.view(seen).shape)).astype(seen)
    np.testing.assert_array_equal(y.view(seen), expected)


def test_views_as_operands_of_a_product(target):
    @T.prim_func
    def program(X: T.Tensor((32, 16), T.uint32), Y: T.Tensor((1024,), T.float32)):
        with T.Kernel(1):
            words, flat = T.alloc_shared((32, 16), T.uint32), T.alloc_fragment((1024,), T.float32)
            T.copy(X, words)
            a = T.view(words, (32, 32), T.float16)
            T.gemm(a, a, T.reshape(flat, (32, 32)), clear_accum=True)
            T.copy(flat, Y)

    x, y = small_integers((32, 32), "float16"), poisoned((1024,), "float32")
    tw.compile(program, target=target)(x.view(np.uint32), y)
    np.testing.assert_array_equal(y, (x.astype(np.float32) @ x).ravel())


def packed(values):
    nibbles = np.clip(values, -6, 6).astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
    return nibbles[..., 0::2] | nibbles[..., 1::2] << 4


@pytest.mark.parametrize("by_tile", [False, True])
def test_four_bit_floats_are_packed_in_pairs(target, by_tile):
    @T.prim_func
    def program(X: T.Tensor((5, 34)), Q: T.Tensor((5, 34), T.float4_e2m1fn), Y: T.Tensor((5, 34))):
        with T.Kernel(3) as b:
            tile = T.alloc_shared((8, 16), T.float4_e2m1fn)
            T.copy(X[0, b * 16], tile)
            if by_tile:
                T.copy(tile, Q[0, b * 16])
            else:
                for i, j in T.Parallel(8, 16):
                    Q[i, b * 16 + j] = tile[i, j]
        with T.Kernel(1):
            T.copy(Q, Y)

    x = (np.random.default_rng(0).permutation(170).reshape(5, 34).astype(np.float32) - 85) / 8
    q, y = np.full((5, 17), 0xA5, np.uint8), poisoned((5, 34), "float32")
    tw.compile(program, target=target)(x, q, y)
    np.testing.assert_array_equal(q, packed(x))
    np.testing.assert_array_equal(y, np.clip(x, -6, 6).astype(ml_dtypes.float4_e2m1fn).astype("f"))


def test_a_constant_counts_four_bit_floats_and_not_bytes():
    @tw.jit
    def negate(X):
        n = T.const("n")
        X: T.Tensor((n,), T.float4_e2m1fn)
        Y = T.empty((n,), T.float4_e2m1fn)
        with T.Kernel(1):
            for i in T.Parallel(n):
                Y[i] = -X[i]
        return Y

    x = np.linspace(-6, 6, 24)
    np.testing.assert_array_equal(negate(packed(x)), packed(-x))


@T.prim_func
def add_rows(table: T.Tensor((3,), T.ptr), lengths: T.Tensor((3,), T.int32), out: T.ptr):
    Y = T.make_tensor(out, (3, 20), T.float32, strides=(32, 1))
    with T.Kernel(3) as b:
        X = T.make_tensor(table[b], (lengths[b],), T.float16)
        tile = T.alloc_fragment((24,), T.float16)
        T.copy(X[0], tile)
        T.copy(tile, Y[b, 0])


def rows_and_result():
    rows = [small_integers((n + 1,), "float16")[1:] for n in (7, 20, 1)]
    expected = np.full((3, 32), 99, np.float32)
    expected[:, :20] = [np.pad(row, (0, 20 - len(row))) for row in rows]
    return rows, expected


@pytest.mark.parametrize("target", ["cpu", "sim"])
@pytest.mark.parametrize("as_integer", [False, True])
def test_tensors_at_pointers(target, as_integer):
    rows, expected = rows_and_result()
    table = np.array([row.ctypes.data for row in rows], np.int64)
    y = np.full((3, 32), 99, np.float32)
    lengths = np.array(list(map(len, rows)), np.int32)
    tw.compile(add_rows, target=target)(table, lengths, y.ctypes.data if as_integer else y)
    np.testing.assert_array_equal(y, expected)


@pytest.mark.gpu
def test_tensors_at_pointers_on_a_gpu():
    torch = pytest.importorskip("torch")
    rows, expected = rows_and_result()
    rows = [torch.tensor(row, device="cuda") for row in rows]
    table = torch.tensor([row.data_ptr() for row in rows], device="cuda")
    y = torch.full((3, 32), 99.0, device="cuda")
    lengths = torch.tensor(list(map(len, rows)), dtype=torch.int32, device="cuda")
    tw.compile(add_rows)(table, lengths, y)
    np.testing.assert_array_equal(y.cpu(), expected)


@pytest.mark.parametrize("dtype", ["uint32", "uint64", "int8"])
def test_popcount(target, dtype):
    @T.prim_func
    def program(X: T.Tensor((50,), dtype), Y: T.Tensor((50,), T.int32)):
        with T.Kernel(1):
            for i in T.Parallel(50):
                Y[i] = T.popcount(X[i])

    raw = np.random.default_rng(0).integers(0, 256, (50, np.dtype(dtype).itemsize), np.uint8)
    y = tw.compile(program, target=target, out_idx=1)(raw.view(dtype).ravel())
    np.testing.assert_array_equal(y, np.unpackbits(raw, axis=1).sum(1))


def in_pairs(nibbles):
    return (nibbles[..., ::2] & 15 | nibbles[..., 1::2] << 4).astype("int8")


def test_a_product_of_four_bit_integers_wraps_into_them(target):
    k = T.dynamic("k")

    @T.prim_func
    def program(
        A: T.Tensor((64, k), T.int4),
        B: T.Tensor((32, k), T.int4),
        C: T.Tensor((64, 32), T.int32),
        D: T.Tensor((2, 64, 32), T.int4),
    ):
        with T.Kernel(1):
            a, b = T.alloc_shared((64, 64), T.int4), T.alloc_shared((32, 64), T.int4)
            c, low = T.alloc_fragment((64, 32), T.int32), T.alloc_fragment((64, 32), T.int4)
            T.clear(c)
            for step in T.Pipelined(T.ceildiv(k, 64), num_stages=2):
                T.copy(A[0, step * 64], a)
                T.copy(B[0, step * 64], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C)
            T.copy(c, low)
            T.copy(low, D[0, :, :])
            for i, j in T.Parallel(64, 32):
                nibble = low[i, j]
                D[1, i, j] = nibble // 2

    a, b = (np.random.default_rng(rows).integers(-8, 8, (rows, 150)) for rows in (64, 32))
    c, d = np.zeros((64, 32), "int32"), np.full((2, 64, 16), 0x55, "int8")
    tw.compile(program, target=target)(in_pairs(a), in_pairs(b), c, d)
    low = (a @ b.T + 8) % 16 - 8
    np.testing.assert_array_equal(c, a @ b.T)
    np.testing.assert_array_equal(d, in_pairs(np.stack([low, low // 2])))
