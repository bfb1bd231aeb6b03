"""Every way to communicate, among simulated ranks."""

import numpy as np
import pytest
from comm_cases import CASES

from tilewright import comm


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
