"""T.gemm on float64, and on float32 at its full precision."""

import numpy as np
import pytest
from operands import exact, normal

import tilewright as tw
import tilewright.language as T

pytestmark = pytest.mark.filterwarnings("error::tilewright.PerformanceWarning")


def product(a, b, target, tile=(32, 48, 20)):
    """`a @ b`, and the kernel's source."""
    (M, K), N, (m, n, k), dtype = a.shape, b.shape[1], tile, a.dtype.name

    @T.prim_func
    def wide(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(N, n), T.ceildiv(M, m), threads=128) as (bx, by):
            left, right = T.alloc_shared((m, k), dtype), T.alloc_shared((k, n), dtype)
            sums = T.alloc_fragment((m, n), dtype)
            T.clear(sums)
            for step in T.Pipelined(T.ceildiv(K, k), num_stages=2):
                T.copy(A[by * m, step * k], left)
                T.copy(B[step * k, bx * n], right)
                T.gemm(left, right, sums)
            T.copy(sums, C[by * m, bx * n])

    kernel = tw.compile(wide, target=target, pass_configs={"tw.exact_float32": True})
    c = np.full((M, N), -7, dtype)
    kernel(a, b, c)
    return c, kernel.get_kernel_source()


@pytest.mark.parametrize("tile", [(32, 48, 20), (24, 20, 6)])
def test_float64(target, tile):
    random = np.random.default_rng(0)
    a, b = random.standard_normal((45, 70)), random.standard_normal((70, 52))
    c, source = product(a, b, target, tile)
    np.testing.assert_allclose(c, a @ b, 1e-13, 1e-13)
    assert target == "cpu" or "f64.f64.f64.f64" in source


@pytest.mark.parametrize("spread", [0, 10, 55])
def test_float32_is_as_accurate_as_multiply_adds(target, spread):
    scales = np.exp2(np.random.default_rng(0).integers(-spread, spread + 1, 200), dtype=np.float32)
    a, b = normal((40, 200), np.float32) * scales**2, normal((200, 52), np.float32, 1)
    b /= scales[:, None] ** 2
    c, source = product(a, b, target)
    in_turn = np.cumsum(a[:, :, None] * b, 1, np.float32)[:, -1]
    errors = [np.linalg.norm(x - exact(a) @ exact(b)) for x in (c, in_turn)]
    assert errors[0] < 1.1 * errors[1]
    assert target == "cpu" or "mma.sync" in source


def test_float32_keeps_every_bit_over_its_whole_range(target):
    words = np.random.default_rng(0).integers(0, 0x7F800000, (40, 44), np.uint32)
    words[0, :4] = 1, 0x7FFFFF, 0x7F7FFFFF, 0
    a = words.view(np.float32)
    np.testing.assert_array_equal(product(a, np.eye(44, dtype=np.float32), target)[0], a)
    np.testing.assert_array_equal(product(-np.eye(40, dtype=np.float32), a, target)[0], -a)


def test_infinities_and_nan_reach_only_their_own_rows_and_columns(target):
    a, b = normal((40, 44), np.float32), normal((44, 52), np.float32, 1)
    clean = product(a, b, target)[0]
    a[3, 5], a[9, 0], b[7, 2], b[5, 8] = np.inf, np.nan, -np.inf, 0
    c = product(a, b, target)[0]
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(c, (exact(a)[:, :, None] * b).sum(1), 1e-5, 1e-5)
    np.testing.assert_array_equal(c[10:, 9:], clean[10:, 9:])
