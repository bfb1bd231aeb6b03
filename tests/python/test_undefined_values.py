"""Which undefined values the simulator warns of, and what it calls their elements."""

import warnings

import numpy as np
import pytest
from gemms import poisoned, small_integers

import tilewright as tw
import tilewright.language as T

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")


@pytest.fixture(params=["sim -arch=sm_80", "sim -arch=sm_90a"], ids=["sim80", "sim90"])
def simulator(request):
    return request.param


def run(program, target, *arguments):
    """What a call warns of. Counts that come from a tensor leave static checks nothing to say."""
    kernel = tw.compile(program, target=target)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        warnings.simplefilter("ignore", tw.PerformanceWarning)
        kernel(*arguments)
    return [str(w.message) for w in caught]


def ints(*values):
    return np.array(values, np.int32)


def gemm_with_a_hole(operand, transposed, dtype):
    """One element of an operand is unwritten, and one row or column of the result is kept."""

    @T.prim_func
    def program(X: T.Tensor((128, 128), dtype), at: T.Tensor((3,), T.int32), Y: T.Tensor((128,))):
        with T.Kernel(1, threads=128):
            whole, holed = T.alloc_shared((128, 128), dtype), T.alloc_shared((128, 128), dtype)
            c = T.alloc_fragment((128, 128), T.float32)
            T.copy(X, whole)
            for i, j in T.Parallel(128, 128):
                if i != at[0] or j != at[1]:
                    holed[i, j] = X[i, j]
            if operand == "a":
                T.gemm(holed, whole, c, transpose_A=transposed, clear_accum=True)
            else:
                T.gemm(whole, holed, c, transpose_B=transposed, clear_accum=True)
            for i, j in T.Parallel(128, 128):
                if (i if operand == "a" else j) == at[2]:
                    Y[j if operand == "a" else i] = c[i, j]

    return program


@pytest.mark.parametrize(
    ("operand", "transposed", "dtype", "spoilt"),
    [
        ("a", False, "float16", 77),
        ("a", True, "float16", 101),
        ("b", False, "bfloat16", 101),
        ("b", True, "float32", 77),
    ],
)
def test_a_hole_in_an_operand_spoils_one_line(simulator, operand, transposed, dtype, spoilt):
    program, x = gemm_with_a_hole(operand, transposed, dtype), small_integers((128, 128), dtype)
    y = poisoned((128,), "float32")
    for kept in (spoilt - 1, spoilt + 8):
        assert run(program, simulator, x, ints(77, 101, kept), y) == []
        assert not np.isnan(y).any()
    [message] = run(program, simulator, x, ints(77, 101, spoilt), y)
    assert message.startswith("uninitialised read: holed[77, 101] is read")


def partly_filled():
    @T.prim_func
    def program(X: T.Tensor((48, 40)), rows: T.Tensor((1,), T.int32), Y: T.Tensor((20, 40))):
        with T.Kernel(1, threads=96):
            held, tile = T.alloc_fragment((48, 40), T.float32), T.alloc_shared((48, 40), T.float32)
            for i, j in T.Parallel(48, 40):
                if i < rows[0]:
                    held[i, j] = X[i, j]
            for i, j in T.Parallel(48, 40):
                tile[i, j] = T.if_then_else(held[i, j] > 0, held[i, j], 0)
            T.copy(tile, Y[0, 0])

    return program


def test_what_is_clipped_away_does_not_matter(simulator):
    x, y = small_integers((48, 40), "float32"), poisoned((20, 40), "float32")
    assert run(partly_filled(), simulator, x, ints(20), y) == []
    np.testing.assert_array_equal(y, np.maximum(x[:20], 0))
    [message] = run(partly_filled(), simulator, x, ints(19), y)
    assert message.startswith("uninitialised read: held[19, ")


def test_the_settings_make_it_a_fault_or_nothing(settings):
    arguments = small_integers((48, 40), "float32"), ints(19), poisoned((20, 40), "float32")
    kernel = tw.compile(partly_filled(), target="sim")
    settings(WARNINGS_AS_ERRORS=1)
    with pytest.raises(tw.KernelFault, match=r"uninitialised read: held.*\n.*if_then_else"):
        kernel(*arguments)
    settings(WARNINGS_AS_ERRORS=0, WARNINGS_IGNORE=1)
    assert run(partly_filled(), "sim", *arguments) == []


def test_a_change_of_layout_is_not_to_blame(simulator):
    @T.prim_func
    def program(X: T.Tensor((64, 64), T.float16), n: T.Tensor((1,), T.int32), Y: T.Tensor((64,))):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 64), T.float16), T.alloc_fragment((64, 64), T.float32)
            d = T.alloc_fragment((64, 64), T.float32)
            T.copy(X, a)
            T.gemm(a, a, c, clear_accum=True)
            for i, j in T.Parallel(64, 64):
                if i < n[0]:
                    d[j, i] = c[i, j]
            T.gemm(a, a, d)
            T.copy(d[5, :], Y)

    x, y = small_integers((64, 64), "float16"), poisoned((64,), "float32")
    assert run(program, simulator, x, ints(64), y) == []
    with pytest.warns(UserWarning, match=r"d\[5, 63\] is read.*reaches Y\[63\]") as caught:
        tw.compile(program, target=simulator)(x, ints(63), y)
    with open(__file__) as source:
        assert "T.gemm(a, a, d)" in source.readlines()[caught[-1].lineno - 1]


def test_a_teams_fragment_is_named_by_its_own_indices(simulator):
    @T.prim_func
    def program(at: T.Tensor((2,), T.int32), Y: T.Tensor((64, 24))):
        with T.Kernel(1, threads=384):
            held = T.alloc_fragment((64, 24), T.float32)
            if T.get_thread_binding() >= 128:
                for i, j in T.Parallel(64, 24):
                    if i != at[0] or j != at[1]:
                        held[i, j] = 1
                T.copy(held, Y)

    [message] = run(program, simulator, ints(41, 13), poisoned((64, 24), "float32"))
    assert message.startswith("uninitialised read: held[41, 13] is read")


def test_scratch_carries_its_values_from_kernel_to_kernel(simulator):
    @T.prim_func
    def program(n: T.Tensor((2,), T.int32), Y: T.Tensor((64,))):
        between = T.alloc_global((64,), T.float32)
        with T.Kernel(1):
            tile = T.alloc_shared((64,), T.float32)
            for i in T.Parallel(n[0]):
                tile[i] = i
            T.copy(tile, between)
        with T.Kernel(1):
            for i in T.Parallel(n[1]):
                Y[i] = between[i]

    y = poisoned((64,), "float32")
    assert run(program, simulator, ints(50, 50), y) == []
    [message] = run(program, simulator, ints(50, 51), y)
    assert message.startswith("uninitialised read: tile[50] is read")


def test_a_fault_names_the_undefined_value_that_led_to_it():
    @T.prim_func
    def program(n: T.Tensor((1,), T.int32), Y: T.Tensor((32,))):
        with T.Kernel(1, threads=32):
            order, tile = T.alloc_shared((32,), T.int32), T.alloc_shared((32,), T.float32)
            T.clear(tile)
            for i in T.Parallel(n[0]):
                order[i] = i
            for i in T.Parallel(32):
                Y[i] = tile[order[i]]

    with pytest.raises(tw.KernelFault, match=r"tile\[-1\].*\n  perhaps because of .*order\[31\]"):
        run(program, "sim", ints(31), poisoned((32,), "float32"))


def test_an_overflow_that_is_thrown_away_does_not_matter(simulator):
    @T.prim_func
    def program(X: T.Tensor((64,), T.int32), Y: T.Tensor((64,), T.int32)):
        with T.Kernel(1):
            for i in T.Parallel(64):
                square = X[i] * X[i]
                if X[i] < 40_000:
                    Y[i] = square

    x, y = np.arange(64, dtype=np.int32) * 1000, np.zeros(64, np.int32)
    assert run(program, simulator, x, y) == []
    np.testing.assert_array_equal(y[:40], x[:40] ** 2)


def test_the_cpus_fallback_checks_nothing():
    @T.prim_func
    def program(n: T.Tensor((1,), T.int32), Y: T.Tensor((64,))):
        with T.Kernel(1, threads=64):
            tile, ready = T.alloc_shared((64,), T.float32), T.alloc_barrier(64)
            for i in T.Parallel(n[0]):
                tile[i] = i
            T.barrier_arrive(ready)
            T.barrier_wait(ready, 0)
            T.copy(tile, Y)

    arguments = ints(63), poisoned((64,), "float32")
    assert len(run(program, "sim", *arguments)) == 1
    assert run(program, "cpu", *arguments) == []
