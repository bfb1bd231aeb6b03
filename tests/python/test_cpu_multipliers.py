"""Products of bfloat16 and int8 by AVX-512's dot products and by AMX lose nothing.

Where the processor lacks an instruction, the C that does what its manual says stands in.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from gemms import check_call, gemm, numpy_type, poisoned, small_integers
from portable_c import as_portable_c, runs_here

import tilewright as tw
import tilewright.language as T

Build = Callable[..., Any]

SHAPE = (61, 150, 141)
FLAGS = {"avx512bf16": "avx512_bf16", "avx512amx": "amx_bf16"}
BFLOAT16 = numpy_type("bfloat16")


@pytest.fixture(params=FLAGS)
def build(request: pytest.FixtureRequest, tmp_path: Path) -> Build:
    def build(program: Any, names: list[str], blocks: int = 1, widens: bool = False) -> Any:
        kernel = tw.compile(program, target=f"cpu -arch={request.param}")
        source = kernel.get_kernel_source()
        assert ("TW_DOTS" in source or "TW_TILES" in source) != widens
        if runs_here(FLAGS[request.param]):
            return kernel
        assert kernel._binary()
        return as_portable_c(kernel, tmp_path, names, blocks)

    return build


def plain(build: Build, tile: tuple[int, int, int], widens: bool = False, **options: Any) -> Any:
    blocks = tw.cdiv(SHAPE[0], tile[0]) * tw.cdiv(SHAPE[1], tile[1])
    return build(gemm(SHAPE, tile, **options), ["A", "B", "bias", "C"], blocks, widens)


def exact(a: Any, b: Any) -> Any:
    with np.errstate(all="ignore"):
        return (a.astype(np.float64)[:, :, None] * b.astype(np.float64)).sum(1).astype(np.float32)


def integers(shape: tuple[int, ...], seed: int) -> Any:
    """Of all eight bits of a bfloat16, and with sums that float32 holds."""
    return np.random.default_rng(seed).integers(-255, 256, shape).astype(np.float64)


@pytest.mark.parametrize(
    ("tile", "ta", "tb"),
    [
        ((64, 64, 64), False, False),
        ((3, 43, 76), False, True),
        ((27, 70, 45), False, True),
        ((40, 21, 70), True, False),
    ],
)
def test_int8_over_its_whole_range(build: Build, tile: Any, ta: bool, tb: bool) -> None:
    M, N, K = SHAPE
    rng = np.random.default_rng(1)
    a, b = (rng.integers(-128, 128, shape, np.int8) for shape in ((M, K), (K, N)))
    a[0], a[1], b[:, 0], b[:, 1] = -128, 127, -128, 127
    c = poisoned((M, N), "int32")
    kernel = plain(build, tile, dtype="int8", out="int32", ta=ta, tb=tb)
    kernel(a.T.copy() if ta else a, b.T.copy() if tb else b, b[0].copy(), c)
    np.testing.assert_array_equal(c, a.astype(np.int64) @ b)


@pytest.mark.parametrize(
    ("tile", "ta", "tb", "dtype", "widens"),
    [
        ((27, 70, 45), True, True, "bfloat16", False),
        ((49, 48, 46), False, False, "bfloat16", False),
        ((2, 64, 70), False, True, "bfloat16", True),
        ((27, 70, 46), False, True, "float32", True),
    ],
)
def test_odd_tiles(build: Build, tile: Any, ta: bool, tb: bool, dtype: str, widens: bool) -> None:
    options: dict[str, Any] = {"dtype": dtype, "ta": ta, "tb": tb}
    check_call(plain(build, tile, widens, **options), SHAPE, **options)


@pytest.mark.parametrize("tb", [False, True])
def test_bfloat16_is_exact_at_any_scale(build: Build, tb: bool) -> None:
    M, N, K = SHAPE
    kernel = plain(build, (40, 70, 64), dtype="bfloat16", tb=tb)

    def check(a: Any, b: Any) -> None:
        a, b, c = a.astype(BFLOAT16), b.astype(BFLOAT16), poisoned((M, N), "float32")
        kernel(a, b.T.copy() if tb else b, b[0].copy(), c)
        np.testing.assert_array_equal(c, exact(a, b))

    a, b = integers((M, K), 1), integers((K, N), 2)
    for of_a, of_b in [(0, 0), (-133, 100), (100, -133), (-74, -75), (-126, 14), (50, 50)]:
        check(a * 2.0**of_a, b * 2.0**of_b)

    # The least sum that is normal, and the greatest that is not: the last places of two products.
    x, y = np.zeros((M, K)), np.zeros((K, N))
    x[:, 4:6], y[4], y[5] = (129, 128), 129, -130
    for scale in (-126, -127):
        check(x * 2.0**-60, y * 2.0 ** (scale + 60))

    # One subnormal in any part of a tile is found, and meets an infinity too.
    rng = np.random.default_rng(3)
    for i, j, k in [(0, 0, 0), (39, 69, 63), (60, 149, 140), *rng.integers(0, SHAPE, (5, 3))]:
        x, y = np.zeros((M, K)), b * 2.0**100
        x[i, k], y[k, j] = 2.0**-130, np.inf
        check(x, y)
        x, y = a * 2.0**100, np.zeros((K, N))
        x[i, k], y[k, j] = -np.inf, 2.0**-127
        check(x, y)

    a[3, 5], a[7, 140], b[9, 11], b[70, 149] = np.nan, np.inf, -np.inf, np.nan
    check(a, b)


def test_widened_tiles_add_in_the_instructions_order(build: Build) -> None:
    M, N, K = SHAPE
    rng = np.random.default_rng(4)
    a, b = (rng.lognormal(0, 3, shape).astype(BFLOAT16) for shape in ((M, K), (K, N)))
    kernel, (before, after) = (
        plain(build, (40, 70, 96), dtype="bfloat16"),
        poisoned((2, M, N), "float32"),
    )
    kernel(a, b, b[0].copy(), before)
    np.testing.assert_allclose(before, exact(a, b), 1e-5)
    a[1::2] = 2.0**-130
    kernel(a, b, b[0].copy(), after)
    np.testing.assert_array_equal(after[::2], before[::2])


def test_a_few_rows_keep_a_fixed_order(build: Build, settings: Callable[..., None]) -> None:
    """They read B in place, but at its edges."""
    settings(BATCH_INVARIANT=1)
    M, N, K = SHAPE
    rng = np.random.default_rng(5)
    a, b = (rng.lognormal(0, 3, (rows, K)).astype(BFLOAT16) for rows in (M, N))
    results = poisoned((2, M, N), "float32")
    for rows, c in zip((3, 40), results, strict=True):
        plain(build, (rows, 48, 64), dtype="bfloat16", tb=True)(a, b, b[:, 0].copy(), c)
    np.testing.assert_allclose(results[0], exact(a, b.T), 1e-5)
    np.testing.assert_array_equal(*results)


def test_a_subnormal_accumulator_is_kept(build: Build) -> None:
    @T.prim_func
    def add(A: T.Tensor((32, 32), "bfloat16"), C: T.Tensor((32, 32), "float32")) -> None:
        with T.Kernel(1):
            a = T.alloc_shared((32, 32), "bfloat16")
            c = T.alloc_fragment((32, 32), "float32")
            T.copy(A, a)
            T.copy(C, c)
            T.gemm(a, a, c)
            T.copy(c, C)

    a = np.diag(np.arange(32)).astype(BFLOAT16)
    c = (integers((32, 32), 1) * 2.0**-140).astype(np.float32)
    expected = c + exact(a, a)
    build(add, ["A", "C"])(a, c)
    np.testing.assert_array_equal(c, expected)


def test_tiles_that_are_computed_shared_and_cut(build: Build) -> None:
    @T.prim_func
    def chain(A: T.Tensor((64, 64), "bfloat16"), C: T.Tensor((64, 64), "float32")) -> None:
        with T.Kernel(1):
            a, p, w = (T.alloc_shared((64, 64), "bfloat16") for _ in range(3))
            c = T.alloc_shared((64, 64), "float32")
            T.copy(A, a)
            T.gemm(a, a, c, transpose_B=True, clear_accum=True)
            T.copy(c, p)
            for i, j in T.Parallel(64, 64):
                twice = a[j, i] * 2
                w[i, j] = twice + 1
            T.gemm(p, w, c)
            for step in range(3):
                rows = slice(step * 21 + 2, step * 21 + 22)
                T.gemm(p[rows, 32:], a[1:33, 5:24], c[rows, 3:22])
            T.copy(c, C)

    given, c = small_integers((64, 64), "bfloat16"), poisoned((64, 64), "float32")
    build(chain, ["A", "C"])(given, c)
    a = given.astype(np.float64)
    p = (a @ a.T).astype(BFLOAT16).astype(np.float64)
    expected = a @ a.T + p @ (2 * a.T + 1)
    for first in (2, 23, 44):
        expected[first : first + 20, 3:22] += p[first : first + 20, 32:] @ a[1:33, 5:24]
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize(
    ("shape", "ta", "tb"),
    [
        ((13, 300, 1100), False, True),
        ((23, 700, 300), False, False),
        ((301, 530, 1101), False, True),
        ((301, 90, 70), True, False),
        ((90, 70, 0), False, False),
    ],
)
def test_each_plan_for_bfloat16(shape: tuple[int, int, int], ta: bool, tb: bool) -> None:
    M, N, K = shape
    x = small_integers((K, M), "bfloat16").T if ta else small_integers((M, K), "bfloat16")
    weight = small_integers((N, K), "bfloat16") if tb else small_integers((K, N), "bfloat16").T
    expected = x.astype(np.float64) @ weight.T.astype(np.float64)
    for of_x, of_weight in [(1, 1), (2.0**-130, 2.0**100), (2.0**-65, 2.0**-65)]:
        operands = [
            (t.astype(np.float64) * scale).astype(BFLOAT16)
            for t, scale in ((x, of_x), (weight, of_weight))
        ]
        y = tw.ops.linear(operands[0], operands[1], out=poisoned((M, N), "bfloat16"))
        np.testing.assert_array_equal(y, (expected * of_x * of_weight).astype(BFLOAT16))


@pytest.mark.parametrize("shape", [(1, 300, 1101), (37, 130, 300), (301, 530, 1100)])
def test_each_plan_for_int8(shape: tuple[int, int, int]) -> None:
    M, N, K = shape
    rng = np.random.default_rng(shape)
    a, b = (rng.integers(-128, 128, (rows, K), np.int8) for rows in (M, N))
    of_a, of_b = (np.exp2(rng.integers(-3, 3, rows)).astype(np.float32) for rows in (M, N))
    y = tw.ops.scaled_matmul(a, b, of_a, of_b, out_dtype="float32", out=poisoned((M, N), "float32"))
    expected = a.astype(np.float64) @ b.T * of_a[:, None] * of_b
    np.testing.assert_array_equal(y, expected.astype(np.float32))
