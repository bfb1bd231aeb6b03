"""T.gemm_sp and the operations on sparse weights, against dense products in NumPy."""

import ml_dtypes
import numpy as np
import pytest
from operands import BFLOAT16, assert_close, exact, normal, poisoned

import tilewright as tw
import tilewright.language as T
from tilewright import ops

PAIRS = np.array([(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)])


def sparse_matrix(rows, depth, dtype, word):
    """Small integers: all of them, those that are kept, and their metadata."""
    random = np.random.default_rng(depth)
    is_wide = np.dtype(dtype).itemsize == 4
    terms = 2 if is_wide else 4
    pairs = PAIRS[random.choice([0, 5] if is_wide else 6, (rows, depth // terms))]
    places = pairs[..., :1] // 2 if is_wide else pairs
    kept = random.integers(-3, 4, places.shape)
    dense = np.zeros((rows, depth // terms, terms))
    np.put_along_axis(dense, places, kept, -1)
    nibbles = (pairs @ [1, 4]).astype(np.uint8)
    metadata = np.ascontiguousarray(nibbles[:, ::2] | nibbles[:, 1::2] << 4).view(word)
    return dense.reshape(rows, depth), kept.reshape(rows, -1).astype(dtype), metadata


def program(arrays, tile, threads, flips, scope, multiply=T.gemm_sp):
    """The operands are as long along K as two tiles and more."""
    (M, N), (m, n, k) = arrays[3].shape, tile
    a_t, e_t, b_t = flips
    K = arrays[2].shape[b_t]
    words = k * arrays[1].shape[not e_t] // K
    a, e, b, c = ((x.shape, x.dtype.name) for x in arrays)

    def order(flipped, *pair):
        return pair[::-1] if flipped else pair

    @T.prim_func
    def sparse(A: T.Tensor(*a), E: T.Tensor(*e), B: T.Tensor(*b), C: T.Tensor(*c)):
        with T.Kernel(T.ceildiv(N, n), T.ceildiv(M, m), threads=threads) as (bx, by):
            kept = scope(order(a_t, m, k // 2), a[1])
            places = T.alloc_shared(order(e_t, m, words), e[1])
            right = T.alloc_shared(order(b_t, k, n), b[1])
            sums = T.alloc_fragment((m, n), c[1])
            T.clear(sums)
            for step in T.Pipelined(T.ceildiv(K, k), num_stages=2):
                T.copy(A[order(a_t, by * m, step * (k // 2))], kept)
                T.copy(E[order(e_t, by * m, step * words)], places)
                T.copy(B[order(b_t, step * k, bx * n)], right)
                multiply(kept, places, right, sums, a_t, e_t, b_t)
            T.copy(sums, C[by * m, bx * n])

    return sparse


def check(target, dtype, word, tile, threads, flips, scope=T.alloc_shared, multiply=T.gemm_sp):
    M, N, K = tile[0] + 16, tile[1] + 16, 2 * tile[2] + 32
    dense, kept, metadata = sparse_matrix(M, K, dtype, word)
    b = np.random.default_rng(1).integers(-3, 4, (K, N)).astype(dtype)
    operands = zip((kept, metadata, b), flips, strict=True)
    arrays = [np.ascontiguousarray(x.T if flip else x) for x, flip in operands]
    arrays.append(np.full((M, N), 12345, np.int32 if dtype == np.int8 else np.float32))
    kernel = tw.compile(program(arrays, tile, threads, flips, scope, multiply), target=target)
    kernel(*arrays)
    np.testing.assert_array_equal(arrays[3], dense @ exact(b))
    return kernel.get_kernel_source()


@pytest.mark.parametrize(
    "case",
    [
        (np.float16, np.int16, (128, 64, 128), 256, (0, 0, 1)),
        (BFLOAT16, np.int8, (128, 64, 32), 128, (0, 0, 0)),
        (np.float16, np.uint32, (64, 32, 96), 128, (1, 1, 0)),
        (np.float16, np.int16, (64, 64, 64), 128, (0, 1, 1), T.alloc_fragment),
        (np.float16, np.int16, (48, 24, 64), 64, (0, 0, 1)),
        (np.int8, np.int32, (64, 48, 128), 128, (0, 0, 1)),
        (np.int8, np.int16, (64, 32, 64), 128, (1, 1, 0), T.alloc_fragment),
    ],
)
def test_sparse_tensor_cores(target, case):
    source = check(target, *case)
    assert target == "cpu" or ".sp" in source


@pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")
@pytest.mark.parametrize(
    "case",
    [
        (ml_dtypes.float8_e4m3fn, np.int32, (64, 32, 64), 128, (0, 0, 1)),
        (ml_dtypes.float8_e5m2, np.int32, (32, 32, 64), 64, (0, 0, 1)),
        (np.float32, np.int16, (64, 32, 32), 128, (0, 0, 1)),
        (np.float16, np.int16, (64, 32, 16), 128, (1, 1, 0), T.alloc_fragment),
    ],
)
def test_what_no_instruction_takes_gets_its_zeros_back(target, case):
    check(target, *case)


def test_one_that_is_only_started(target):
    def multiply(*arguments):
        T.wgmma_gemm_sp(*arguments)
        T.wait_wgmma(0)

    check(target, np.float16, np.int16, (64, 32, 64), 128, (0, 0, 1), multiply=multiply)


def test_metadata_of_the_wrong_size_is_refused():
    _, kept, metadata = sparse_matrix(64, 128, np.float16, np.int16)
    arrays = [kept, metadata[:, :4], np.zeros((128, 32), np.float16), np.zeros((64, 32), "f4")]
    with pytest.raises(tw.CompileError, match="int16 of metadata for each 16 of the 64 terms"):
        program(arrays, (64, 32, 64), 128, (0, 0, 0), T.alloc_shared)


def pruned(weight):
    groups = exact(weight).reshape(len(weight), -1, 4)
    np.put_along_axis(groups, np.argsort(-abs(groups), kind="stable")[..., 2:], 0, -1)
    return groups.reshape(weight.shape)


@pytest.mark.filterwarnings("error::tilewright.PerformanceWarning")
@pytest.mark.parametrize(
    ("M", "N", "K", "dtype"),
    [(1, 72, 512, BFLOAT16), (70, 45, 48, np.float16), (150, 264, 384, BFLOAT16)],
)
def test_sparse_linear(target, settings, M, N, K, dtype):
    settings(TARGET=target)
    x, weight, bias = normal((M, K), dtype), normal((N, K), dtype, 1), normal(N, dtype, 2)
    weight[0, :8] = [0, 0, 0, 0, 1, -1, 1, -1]
    result = ops.sparse_linear(
        x, *ops.sparsify(weight), bias, activation="relu", out=poisoned((M, N), dtype)
    )
    assert_close(result, np.maximum(exact(x) @ pruned(weight).T + exact(bias), 0))


def test_sparsify_gives_what_gemm_sp_takes(target, settings):
    settings(TARGET=target)
    dense, kept, metadata = sparse_matrix(9, 80, np.float16, np.int16)
    values, places = ops.sparsify(np.where(dense == 0, 0, dense).astype(np.float16))
    full = (kept != 0).reshape(9, -1, 8).all(-1)
    assert full.any()
    np.testing.assert_array_equal(places[full], metadata[full])
    np.testing.assert_array_equal(values.reshape(9, -1, 8)[full], kept.reshape(9, -1, 8)[full])
