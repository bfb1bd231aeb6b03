"""Every way to communicate, among simulated ranks."""

import numpy as np
import pytest
from comm_cases import CASES

import tilewright as tw
from tilewright import _native, comm
from tilewright.comm._gemm_programs import scatter_kernel
from tilewright.comm._machines import Machine
from tilewright.comm._tiles import GemmTiles


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("ranks", [1, 3])
def test_few_ranks(case, ranks, mapped):
    comm.simulate(CASES[case], ranks, mapped=mapped)


@pytest.mark.parametrize("case", ["collectives", "products", "experts"])
@pytest.mark.parametrize("seed", range(20))
def test_eight_ranks(case, seed):
    comm.simulate(CASES[case], 8, seed=seed, mapped=seed % 4 == 3)


@pytest.mark.parametrize("algorithm", ["one_shot", "ring"])
def test_all_ranks_get_the_same_bits(algorithm):
    xs = np.random.default_rng(0).standard_normal((5, 700), "float32")
    sums = comm.simulate(lambda: comm.all_reduce(xs[comm.rank()], algorithm=algorithm), 5, seed=1)
    np.testing.assert_allclose(sums[0], xs.sum(0, "float64"), atol=1e-5)
    assert len({total.tobytes() for total in sums}) == 1


@pytest.mark.filterwarnings("error::tilewright.PerformanceWarning")
def test_an_assertion_does_not_make_the_assembler_wait_for_each_wgmma():
    try:
        _native.describe_nvrtc()
    except RuntimeError as error:
        pytest.skip(str(error))
    tiles = GemmTiles(128, 256, 64, 4, 256)
    program = scatter_kernel(Machine("sm_90a", 132), tiles, "bfloat16").prim_func
    source = tw.compile(program, target="cuda -arch=sm_90a").get_kernel_source()
    assert "disagree on the number of rows" in source and "tma_load" in source
