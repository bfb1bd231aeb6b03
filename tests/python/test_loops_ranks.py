"""Loop nests that ranks share. `heat` in comm_cases.py has the stencil."""

import numpy as np
import pytest
from nest_fuzz.ranks import is_tried

import tilewright as tw
import tilewright.language as T
from tilewright import comm

N = T.dynamic("N")


def test_random_nests_keep_their_results():
    assert sum(map(is_tried, range(30))) > 10


def test_a_loop_that_carries_a_dependence_is_refused_with_a_witness():
    @T.prim_func
    def running(A: T.Tensor((N,))):
        for i in T.serial(1, N):
            A[i] += A[i - 1]

    s = tw.loops.Schedule(running)
    with pytest.raises(tw.loops.IllegalSchedule, match=r"S0\(i=1\) writes A\[1\]"):
        s.distribute("i", over="ranks")
    assert not s.commands


def test_a_halo_cannot_come_from_a_temporary():
    @T.prim_func
    def smooth(A: T.Tensor((N,))):
        B = T.alloc_global((N,), "float32")
        for i in T.serial(N):
            B[i] = A[i]
        for i in T.serial(1, N):
            A[i] = B[i - 1]

    with pytest.raises(ValueError, match="the temporary 'B'; make that a parameter"):
        tw.loops.Schedule(smooth).distribute("i", over="ranks")


def test_ranks_must_write_slabs():
    @T.prim_func
    def halves(A: T.Tensor((16,))):
        for i in T.serial(8):
            A[i] = 1
            A[i + 8] = 2

    with pytest.raises(ValueError, match="each rank must write a slab of 'A'"):
        tw.loops.Schedule(halves).distribute("i", over="ranks")


def test_only_what_is_written_must_be_symmetric():
    @T.prim_func
    def double(A: T.Tensor((N,)), B: T.Tensor((N,))):
        for i in T.serial(N):
            B[i] = 2 * A[i]

    kernel = tw.loops.Schedule(double).distribute("i", over="ranks").compile("sim")
    a = np.random.default_rng(0).random(11, "float32")

    def work():
        b = comm.zeros(11)
        b[:] = np.nan
        kernel(a, b)
        np.testing.assert_array_equal(b, 2 * a)
        with pytest.raises(ValueError, match="'B' must be symmetric"):
            kernel(a, a.copy())

    comm.simulate(work, 3)
