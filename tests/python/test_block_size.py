"""Blocks that get more threads than they ask for."""

import re

import numpy as np
import pytest
from decisions import decisions

import tilewright as tw
import tilewright.language as T


def threads_of(program, **options):
    source = tw.compile(program, target="cuda -arch=sm_90a", **options).get_kernel_source()
    return int(re.search(r"__launch_bounds__\((\d+)", source)[1])


def centring(blocks, length, use="none"):
    @T.prim_func
    def program(
        X: T.Tensor((blocks, length)),
        Y: T.Tensor((blocks, length)),
        N: T.Tensor((blocks,), T.int32),
    ):
        with T.Kernel(blocks, threads=32) as x:
            held, total = T.alloc_fragment(length, T.float32), T.alloc_fragment(1, T.float32)
            T.copy(X[x, :], held)
            T.reduce_sum(held, total, dim=0)
            for j in T.Parallel(length):
                Y[x, j] = held[j] - total[0] / length
            if use == "counted":
                T.atomic_add(N[x], 1)
            elif use == "numbered":
                T.atomic_max(N[x], T.get_thread_binding())
            elif use == "one thread" and T.get_thread_binding() == 0:
                N[x] += 1

    return program


@pytest.mark.filterwarnings("error::tilewright.PerformanceWarning")
@pytest.mark.parametrize(
    ("use", "left"), [("none", 0), ("one thread", 1), ("counted", 32), ("numbered", 31)]
)
def test_a_thin_grid_gets_more_threads_unless_it_could_tell(target, use, left):
    program = centring(3, 4096, use)
    assert (threads_of(program) > 32) == (use in ("none", "one thread"))
    x = np.random.default_rng(0).standard_normal((3, 4096), "float32")
    y, n = np.full_like(x, np.nan), np.zeros(3, "int32")
    tw.compile(program, target=target)(x, y, n)
    np.testing.assert_allclose(y, x - x.mean(1, keepdims=True), atol=1e-5)
    assert n.tolist() == [left] * 3


def test_a_full_grid_gets_more_only_if_its_registers_would_spill():
    assert threads_of(centring(100_000, 4096)) == 32
    assert threads_of(centring(100_000, 32768)) >= 256


def test_little_work_keeps_its_threads():
    assert threads_of(centring(3, 64)) == 32


@pytest.mark.parametrize(
    "key", [tw.PassConfigKey.TL_DISABLE_THREAD_STORAGE_SYNC, "tw.disable_widening"]
)
def test_a_program_that_orders_itself_or_says_so_keeps_its_threads(key):
    assert threads_of(centring(3, 4096), pass_configs={key: True}) == 32


def test_explain_says_so():
    (note,) = decisions(centring(3, 4096))
    assert re.match(r"a wider block: \d+ threads instead of 32", note)


@pytest.mark.filterwarnings("ignore:this loop depends on which thread")
def test_threads_that_carry_their_own_sums_between_loops_keep_their_number(target):
    @T.prim_func
    def program(X: T.Tensor((16384,), T.int32), Y: T.Tensor((32,), T.int32)):
        with T.Kernel(1, threads=32):
            own = T.alloc_local(1, T.int32)
            for _ in T.Parallel(32):
                own[0] = 0
            for i in T.Parallel(16384):
                own[0] += X[i]
            for t in T.Parallel(32):
                Y[t] = own[0]

    x, y = np.random.default_rng(0).integers(0, 99, 16384, "int32"), np.full(32, -1, "int32")
    tw.compile(program, target=target)(x, y)
    assert y.sum() == x.sum()
