"""The plain GEMM gives the exact product at any shape, on every target."""

import itertools

import numpy as np
import pytest
from gemms import check_call, check_gemm, gemm, poisoned, small_integers

import tilewright as tw
import tilewright.language as T

TRANSPOSITIONS = list(itertools.product([False, True], repeat=2))
slow_path = pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize(("ta", "tb"), TRANSPOSITIONS)
def test_types_and_transpositions(target, dtype, ta, tb):
    check_gemm(target, (136, 200, 104), (64, 64, 32), dtype=dtype, out=dtype, ta=ta, tb=tb)


@pytest.mark.parametrize("shape", [(1, 1, 1), (127, 33, 129), (128, 128, 33), (8, 8, 0), (0, 8, 8)])
@pytest.mark.parametrize(("ta", "tb"), TRANSPOSITIONS)
def test_ragged_sizes(target, shape, ta, tb):
    check_gemm(target, shape, (64, 64, 32), ta=ta, tb=tb, fused=True)


def test_a_thousand_cubed(target):
    options = {"dtype": "bfloat16", "out": "bfloat16", "threads": 256, "fused": True}
    check_gemm(target, (1000, 1000, 1000), (128, 256, 64), **options)


@pytest.mark.parametrize("width", [24, 48, 96, 176])
@pytest.mark.parametrize(("rows", "threads"), [(64, 128), (128, 256), (64, 256)])
@pytest.mark.parametrize("tb", [False, True])
def test_tile_widths(target, width, rows, threads, tb):
    check_gemm(target, (130, 200, 128), (rows, width, 64), out="float16", threads=threads, tb=tb)


@pytest.mark.parametrize("stages", [1, 2, 3, 4])
@pytest.mark.parametrize("trips", [1, 2, 3, 4, 9])
def test_trip_counts_below_at_and_above_the_stages(target, stages, trips):
    check_gemm(target, (192, 192, 32 * trips), (64, 64, 32), stages=stages)


@pytest.mark.parametrize(
    "tile", [(1, 64, 32), (16, 8, 16), (24, 40, 20), (33, 17, 5), (96, 48, 24)]
)
@pytest.mark.parametrize("threads", [32, 48, 96, 128])
def test_tiles_and_blocks_that_fit_no_instruction(target, tile, threads):
    check_gemm(target, (100, 72, 80), tile, threads=threads, tb=threads > 64)


@slow_path
@pytest.mark.parametrize(
    ("dtype", "out", "threads"),
    [("int16", "int32", 64), ("float64", "float64", 64), ("float16", "float32", 7)],
)
def test_products_that_no_tensor_core_takes(target, dtype, out, threads):
    check_gemm(target, (40, 50, 70), (16, 24, 16), dtype=dtype, out=out, threads=threads)


@pytest.mark.parametrize("tb", [False, True])
@pytest.mark.parametrize("grid", [(12, 12), (14, 11), (13, 11)])
def test_more_tiles_than_multiprocessors(target, grid, tb):
    """Blocks are persistent here, and paired along an even axis if there is one."""
    shape = (grid[1] * 64 - 8, grid[0] * 32, 48)
    check_gemm(target, shape, (64, 32, 16), out="float16", stages=2, tb=tb)


@pytest.mark.parametrize("tb", [False, True])
def test_one_wave_of_paired_blocks(target, tb):
    check_gemm(target, (1000, 1000, 1000), (64, 128, 64), out="float16", tb=tb)


@pytest.mark.parametrize(
    ("shape", "paired"),
    [
        pytest.param((1000, 1000, 1000), True, id="rows straddle sectors"),
        pytest.param((1000, 1008, 1008), False, id="rows start sectors"),
        pytest.param((1000, 1000, 504), False, id="a short sum"),
        pytest.param((504, 1000, 1000), False, id="half of the chip"),
        pytest.param((960, 872, 4008), False, id="no even axis"),
    ],
)
def test_one_wave_is_paired_only_where_that_pays(shape, paired):
    kernel = tw.compile(gemm(shape, (64, 128, 64)), target="sim -arch=sm_90a")
    assert ("multicast" in kernel.get_kernel_source()) == paired


@pytest.mark.parametrize(
    "switch",
    [
        "tl.disable_wgmma",
        "tl.disable_tma_lower",
        "tl.disable_warp_specialized",
        "tw.disable_persistence",
    ],
)
def test_switches_change_no_result(target, switch):
    check_gemm(target, (200, 136, 168), (128, 48, 64), {switch: True}, threads=256, out="float16")


def test_dynamic_sizes(target):
    kernel = tw.compile(gemm(T.dynamic("M, N, K"), (64, 64, 32), fused=True), target=target)
    for shape in [(64, 64, 64), (200, 72, 40), (127, 33, 129), (1, 1, 1), (5, 8, 0), (0, 8, 8)]:
        check_call(kernel, shape, fused=True)


def test_misaligned_tensors(target):
    def shifted(array):
        moved = np.empty(array.size + 1, array.dtype)[1:].reshape(array.shape)
        moved[...] = array
        return moved

    a, b = (small_integers((64, 64), "float16", seed) for seed in (1, 2))
    kernel = tw.compile(gemm((64, 64, 64), (64, 64, 32)), target=target)
    for moved in range(3):
        tensors = [a, b, poisoned((64, 64), "float32")]
        tensors[moved] = shifted(tensors[moved])
        kernel(tensors[0], tensors[1], a[0], tensors[2])
        np.testing.assert_array_equal(tensors[2], a.astype(np.float32) @ b.astype(np.float32))


@pytest.mark.parametrize("exact", [False, True])
def test_float32_is_exact_on_the_cpu_or_on_request_and_else_tf32(target, exact):
    a, b = np.random.default_rng(0).standard_normal((2, 128, 128), np.float32)
    c = poisoned((128, 128), "float32")
    program = gemm((128, 128, 128), (64, 64, 32), dtype="float32", tb=True)
    tw.compile(program, target=target, pass_configs={"tw.exact_float32": exact})(a, b, a[0], c)

    if not exact and not target.startswith("cpu"):
        a, b = ((x.view(np.uint32) & 0xFFFFE000).view(np.float32) for x in (a, b))
    np.testing.assert_allclose(c, a.astype(np.float64) @ b.T, atol=1e-4)


@pytest.mark.parametrize("arch", ["avx512", "avx2", "generic"])
@pytest.mark.parametrize(("ta", "tb"), TRANSPOSITIONS)
def test_each_kind_of_cpu(arch, ta, tb):
    options = {"dtype": "float32", "ta": ta, "tb": tb, "fused": True}
    kernel = tw.compile(gemm((150, 130, 70), (67, 85, 31), **options), target=f"cpu -arch={arch}")
    flags = {"avx512": " avx512vl", "avx2": " avx2", "generic": ""}[arch]
    with open("/proc/cpuinfo") as processors:
        if flags not in processors.read():
            pytest.skip(f"compiled only: this processor has no {arch}")
    check_call(kernel, (150, 130, 70), **options)


@pytest.mark.parametrize(("rows", "threads"), [(64, 128), (192, 384)])
@pytest.mark.parametrize("tb", [False, True])
def test_a_product_too_wide_for_one_instruction(target, rows, threads, tb):
    check_gemm(target, (200, 264, 64), (rows, 256, 32), threads=threads, stages=2, tb=tb)
