"""The cost model of GEMMs, and the tilings that it chooses from."""

import importlib
import itertools
import statistics
from pathlib import Path

import numpy as np
import pytest

from tilewright import _native
from tilewright.ops._gemm_costs import Problem, gemm_tiles, scaled_tiles, tiles_of
from tilewright.ops._machines import Machine
from tilewright.ops._matmul_program import Form, gemm_kernel

RAGGED = Problem(1, 200, 264, 1096, 2, alignment=16)


def test_the_model_is_as_good_as_quoted_on_shapes_that_were_held_out(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    fit = importlib.import_module("fit")
    quality = fit.judge(fit.read(fit.TIMES)["held out"], _native.GemmCosts())
    assert len(quality.over_best) == 500
    assert np.median(quality.errors) < 0.0675
    assert statistics.geometric_mean(quality.over_best) < 1.0325
    assert np.percentile(quality.over_best, 95) < 1.195
    assert statistics.geometric_mean(quality.over_cublas) < 1.0425


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("tiling", _native.gemm_tilings(RAGGED, True, "sm_90a"), ids=str)
def test_each_tiling_for_hopper_is_right_and_splits_k_as_priced(tiling):
    machine, tiles = Machine("sm_90a", 4, "sim -arch=sm_90a"), tiles_of(tiling)
    random = np.random.default_rng(0)
    a, b = (random.integers(-2, 3, (rows, RAGGED.depth)).astype("float16") for rows in (70, 40))
    c = np.full((70, 40), np.nan, "float16")
    kernel = gemm_kernel(machine, Form("float16", b_transposed=True), tiles)
    kernel(a, b, None, None, c)
    np.testing.assert_array_equal(c, a.astype("float32") @ b.T.astype("float32"))
    assert ("cluster_sync" in kernel._lowered()) == (tiles.splits > 1 or tiles.paired != "")


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90a", "gfx942"])
def test_every_shape_gets_a_tile_that_is_not_far_too_tall(arch):
    machine, sizes = Machine(arch, 100), (0, 1, 17, 65, 128, 129, 1 << 30)
    for rows, columns, depth, flag in itertools.product(sizes, sizes, sizes, (False, True)):
        for choose, element in (gemm_tiles, 2), (scaled_tiles, 1):
            tiles = choose(machine, Problem(1, rows, columns, depth, element), flag)
            assert tiles.m < 2 * max(rows, 16)
