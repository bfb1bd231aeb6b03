"""The cost model of GEMMs, and the tilings that it chooses from."""

import importlib
import itertools
import statistics
from pathlib import Path

import numpy as np
import pytest
from operands import tiled

from tilewright import _native, ops

RAGGED = 1, 200, 264, 1096, 2, 16, False, 16, False
TILINGS = [t for t in _native.gemm_tilings(RAGGED, ("sm_90a", 132)) if t[-1] == 1]


def test_the_model_is_as_good_as_quoted_on_shapes_that_were_held_out(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    fit = importlib.import_module("fit")
    quality = fit.judge(fit.read(fit.TIMES)["held out"], _native.GemmCosts())
    assert len(quality.over_best) == 500
    assert np.median(quality.errors) < 0.0485
    assert statistics.geometric_mean(quality.over_best) < 1.0385
    assert np.percentile(quality.over_best, 95) < 1.165
    assert statistics.geometric_mean(quality.over_cublas) < 0.9785


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("tiling", TILINGS, ids=str)
def test_each_tiling_for_hopper_is_right_and_splits_k_as_priced(tiling, settings, tmp_path):
    settings(TARGET="sim -arch=sm_90a", KEEP_IR=tmp_path)
    random = np.random.default_rng(0)
    a, b = (random.integers(-2, 3, (rows, 1096)).astype("float16") for rows in (70, 40))
    c = np.full((70, 40), np.nan, "float16")
    with tiled(tiling):
        ops.matmul(a, b.T, activation="relu", out=c)
    np.testing.assert_array_equal(c, np.maximum(a.astype("float32") @ b.T.astype("float32"), 0))
    (source,) = tmp_path.glob("*/kernel.cu")
    assert ("cluster_sync" in source.read_text()) == (tiling[5] > 1)
    assert ("multicast" in source.read_text()) == (max(tiling[6:]) > 1)


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90a", "gfx942"])
def test_every_shape_gets_a_tile_that_is_not_far_too_tall(arch):
    sizes = 0, 1, 17, 65, 128, 129, 1 << 30
    for rows, columns, depth, flag in itertools.product(sizes, sizes, sizes, (False, True)):
        wide, narrow = (
            (1, rows, columns, depth, element, 128, False, 128, flag) for element in (2, 1)
        )
        for shape, tilings in (
            (wide, _native.gemm_tilings(wide, (arch, 100))),
            (narrow, _native.scaled_gemm_tilings(flag, arch)),
        ):
            height, *_ = _native.best_gemm_tiling(shape, tilings, (arch, 100), _native.GemmCosts())
            assert height < 2 * max(rows, 16)


@pytest.mark.parametrize("parts", [2, 5, 19])
def test_parts_add_up_to_the_whole(parts, target, settings):
    settings(TARGET=target)
    random = np.random.default_rng(0)
    a, b = (random.integers(-2, 3, (2, rows, 1096)).astype("float16") for rows in (70, 45))
    with tiled((64, 64, 64, 3, 128, 1, 1, 1, parts)):
        c = ops.matmul(
            a, b.swapaxes(1, 2), activation="relu", out=np.full((2, 70, 45), np.nan, "float16")
        )
    np.testing.assert_array_equal(c, np.maximum(a.astype("float32") @ b.swapaxes(1, 2), 0))
