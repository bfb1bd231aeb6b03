"""Kernels without automatic barriers: layouts bind, and what the compiler deals out it orders."""

import numpy as np
import pytest
from gemms import poisoned, small_integers

import tilewright as tw
import tilewright.language as T

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")

BY_HAND = {tw.PassConfigKey.TL_DISABLE_THREAD_STORAGE_SYNC: True}
THREADS, ROWS, RUN = 96, 6, 4
SHAPE = (ROWS, THREADS * RUN)


def column_sums(how, thread_of, reader_of=lambda t: t):
    """Each thread adds up a run of columns, of those that `reader_of` names."""
    layout = thread_of and T.Fragment(SHAPE, forward_thread_fn=thread_of)

    @T.prim_func
    def program(X: T.Tensor(SHAPE, T.float16), Y: T.Tensor((THREADS,), T.float32)):
        with T.Kernel(1, threads=THREADS):
            t, tile = T.get_thread_binding(), T.alloc_shared(SHAPE, T.float16)
            if how == "loop":
                for i, j in T.Parallel(*SHAPE, loop_layout=layout):
                    tile[i, j] = X[i, j]
            else:
                getattr(T, how)(X, tile, loop_layout=layout)
                T.ptx_wait_group(0)
            total = T.alloc_var(T.float32)
            for i, j in T.grid(ROWS, RUN):
                total += tile[i, reader_of(t) * RUN + j]
            Y[t] = total

    return program


def by_runs(i, j):
    return j // RUN


@pytest.mark.parametrize("how", ["copy", "async_copy", "loop"])
@pytest.mark.parametrize("thread_of", [by_runs, None, lambda i, j: (i + 7 * j) % THREADS])
def test_a_thread_reads_what_it_takes_itself_to_have_fetched(target, how, thread_of):
    x, y = small_integers(SHAPE, "float16"), poisoned((THREADS,), "float32")
    kernel = tw.compile(column_sums(how, thread_of), target=target, pass_configs=BY_HAND)
    kernel(x, y)
    np.testing.assert_array_equal(y, x.reshape(ROWS, THREADS, RUN).sum((0, 2), "float32"))
    if target != "cpu":  # Only a layout that is kept can do without a barrier.
        assert ("barrier_sync" in kernel.get_kernel_source()) == (thread_of is not by_runs)


@pytest.mark.parametrize("how", ["copy", "async_copy", "loop"])
def test_reading_what_a_layout_gave_to_another_thread_is_the_programs_race(how):
    program = column_sums(how, by_runs, lambda t: THREADS - 1 - t)
    with pytest.raises(tw.KernelFault, match="race on tile"):
        tw.compile(program, -1, target="sim", pass_configs=BY_HAND)(np.zeros(SHAPE, "float16"))


@T.macro
def counted(items):
    counts = T.alloc_fragment(items.shape, T.int32)
    T.histogram(items, counts)
    T.copy(counts, items)


@T.macro
def place_of_greatest(items):
    place = T.alloc_fragment((1,), T.int32)
    T.argmax(items, place)
    for i in T.Parallel(*items.shape):
        items[i] = place[0]


@pytest.mark.parametrize("allocate", [T.alloc_shared, T.alloc_fragment])
@pytest.mark.parametrize(
    ("operation", "reference"),
    [
        (T.cumsum, np.cumsum),
        (T.sort, np.sort),
        (counted, lambda x: np.bincount(x, minlength=len(x))),
        (place_of_greatest, np.argmax),
    ],
)
def test_a_tile_operation_orders_its_own_steps(target, operation, reference, allocate):
    @T.prim_func
    def program(X: T.Tensor((384,), T.int32), Y: T.Tensor((384,), T.int32)):
        with T.Kernel(1, threads=128):
            items = allocate((384,), T.int32)
            T.copy(X, items)
            operation(items)
            T.copy(items, Y)

    x, y = np.random.default_rng(0).integers(0, 384, 384, "int32"), poisoned((384,), "int32")
    tw.compile(program, target=target, pass_configs=BY_HAND)(x, y)
    np.testing.assert_array_equal(y, reference(x))


def test_a_product_is_stored_through_a_tile_without_a_barrier_between(target):
    @T.prim_func
    def program(X: T.Tensor((64, 64), T.float16), Y: T.Tensor((64, 64), T.float32)):
        with T.Kernel(1, threads=128):
            a, staged = T.alloc_shared((64, 64), T.float16), T.alloc_shared((64, 64), T.float32)
            c = T.alloc_fragment((64, 64), T.float32)
            T.copy(X, a)
            T.gemm(a, a, c, clear_accum=True)
            T.copy(c, staged)
            for i, j in T.Parallel(64, 64):
                Y[i, j] = staged[j, i]

    x, y = small_integers((64, 64), "float16"), poisoned((64, 64), "float32")
    tw.compile(program, target=target, pass_configs=BY_HAND)(x, y)
    np.testing.assert_array_equal(y.T, x.astype("float32") @ x)
