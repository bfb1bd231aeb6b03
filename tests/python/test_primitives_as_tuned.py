"""The primitives with the sizes that they ship with, on arrays that fill several tiles."""

import numpy as np
import pytest
from items import Calls, along, awkward, stable_order

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def x(target):
    n = 20_011 if target.startswith("sim") else 1_000_003
    return awkward(np.random.default_rng(0), n, "int32")


def test_a_reduction_and_a_scan(target, x):
    Calls(target).check("reduce", x.sum(dtype=np.int64), x)
    Calls(target).check("inclusive_scan", x.cumsum(dtype=np.int32), x)


def test_a_selection_and_a_histogram(target, x):
    Calls(target).check("select", x[x > 0], x, lambda v: v > 0)
    Calls(target).check("bincount", np.bincount(x % 1000, minlength=1000), x % 1000, 1000)


def test_a_sort(target, x):
    Calls(target).check("argsort", np.argsort(x, kind="stable"), x)


def test_top_k(target, x):
    rows = x[1:].view(np.float32).reshape(2, -1)
    order = stable_order(rows, descending=True)[:, :50]
    Calls(target).check("top_k", (along(rows, order), order), rows, 50)
