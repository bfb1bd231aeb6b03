"""Reductions, reducers, scans and atomic operations."""

import random

import numpy as np
import pytest
from gemms import poisoned, small_integers

import tilewright as tw
import tilewright.language as T

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")

REFERENCES = {
    "sum": (np.sum, np.add),
    "max": (np.max, np.maximum),
    "min": (np.min, np.minimum),
    "absmax": (lambda x, axis: np.abs(x).max(axis), np.maximum),
}


def reduction(shape, dim, op, threads, dtype="float32", scopes=("fragment", "fragment"), **options):
    kept = tuple(n for axis, n in enumerate(shape) if axis != dim) or (1,)
    allocate = [getattr(T, f"alloc_{scope}") for scope in scopes]

    @T.prim_func
    def program(X: T.Tensor(shape, dtype), Y: T.Tensor(kept, dtype)):
        with T.Kernel(1, threads=threads):
            x = allocate[0](shape, dtype)
            y = allocate[1](kept, dtype)
            T.copy(X, x)
            T.copy(Y, y)
            getattr(T, f"reduce_{op}")(x, y, dim=dim, **options)
            T.copy(y, Y)

    return program, kept


def check_reduction(target, shape, dim, op, threads, dtype="float32", clear=True, **options):
    program, kept = reduction(shape, dim, op, threads, dtype, clear=clear, **options)
    x = small_integers(shape, dtype) * small_integers(shape, dtype, 1)
    y = small_integers(kept, dtype, 2)
    along, combine = REFERENCES[op]
    expected = along(x.astype(np.float64), dim).reshape(kept)
    expected = expected if clear else combine(expected, y.astype(np.float64))
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, expected.astype(y.dtype))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64", "int32"])
def test_an_unsigned_number_is_its_own_magnitude(target, dtype):
    kernel = tw.compile(reduction((8, 64), 1, "absmax", 128, dtype)[0], target=target)
    x, y = np.random.default_rng(0).integers(1, 100, (8, 64), dtype), np.full(8, 255, dtype)
    kernel(x, y)
    np.testing.assert_array_equal(y, x.max(1))
    assert ("abs(" in kernel._lowered()) == (dtype == "int32")


def sampled(seed):
    r = random.Random(seed)
    shape = (r.choice([1, 3, 8, 20, 64]), r.randint(1, 260))
    return shape, r.randint(0, 1), r.choice(list(REFERENCES)), 16 * r.randint(2, 32)


@pytest.mark.parametrize("seed", range(40))
def test_any_width_on_any_threads(target, seed):
    check_reduction(target, *sampled(seed), clear=seed % 3 > 0)


@pytest.mark.parametrize("seed", range(40))
def test_no_fragment_leaves_the_registers(seed):
    program, _ = reduction(*sampled(seed))
    lowered = tw.compile(program, target="sim")._lowered()
    shared = [line for line in lowered.splitlines() if "allocate" in line and ": shared" in line]
    assert all("_partial" in line for line in shared)


@pytest.mark.parametrize(("width", "threads"), [(96, 128), (100, 128), (127, 128), (48, 48)])
def test_one_row(target, width, threads):
    check_reduction(target, (1, width), 1, "sum", threads)
    check_reduction(target, (width,), 0, "sum", threads)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int8", "int64"])
@pytest.mark.parametrize("op", ["sum", "min"])
def test_dtypes(target, dtype, op):
    check_reduction(target, (16, 12), 1, op, 64, dtype, clear=False)


@pytest.mark.parametrize("dim", [0, 1, 2])
@pytest.mark.parametrize("scopes", [("shared", "fragment"), ("fragment", "shared")])
def test_three_axes_and_shared_operands(target, dim, scopes):
    check_reduction(target, (6, 10, 24), dim, "sum", 96, scopes=scopes)


@pytest.mark.parametrize("nan_propagate", [False, True])
def test_nan(target, nan_propagate):
    x, y = small_integers((4, 40), "float32"), np.array([0, 0, np.nan, 9], np.float32)
    x[1, 17] = np.nan
    both = np.concatenate([x, y[:, None]], axis=1)
    program, _ = reduction((4, 40), 1, "max", 64, clear=False, nan_propagate=nan_propagate)
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, (np.max if nan_propagate else np.nanmax)(both, axis=1))


def test_reducers_under_regular_and_irregular_indices(target):
    @T.prim_func
    def program(X: T.Tensor((96, 40), T.int32), Y: T.Tensor((3, 40), T.int32)):
        with T.Kernel(1, threads=128):
            sums = T.alloc_reducer((40,), T.int32)
            tops = T.alloc_reducer((40,), T.int32, op="max")
            counts = T.alloc_reducer((7,), T.int32)
            T.clear(sums)
            T.clear(counts)
            T.fill(tops, -99)
            for k in T.serial(3):
                for i, j in T.Parallel(32, 40):
                    value = X[k * 32 + i, j]
                    sums[j] += value
                    if i % 16 == 0:
                        tops[j] = T.max(tops[j], value)
                    counts[value + 3] += 1
            T.finalize_reducer(sums)
            T.copy(sums, Y[0, :])
            T.copy(tops, Y[1, :])
            T.copy(counts, Y[2, :7])

    x, y = small_integers((96, 40), "int32"), poisoned((3, 40), "int32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y[:2], [x.sum(0), x[::16].max(0)])
    np.testing.assert_array_equal(y[2, :7], np.bincount(x.ravel() + 3))


def test_sums_of_groups_within_rows(target):
    @T.prim_func
    def program(X: T.Tensor((16, 64), T.int32), Y: T.Tensor((16, 16), T.int32)):
        with T.Kernel(1):
            sums = T.alloc_reducer((16, 16), T.int32)
            mirrored = T.alloc_reducer((16, 16), T.int32)
            T.clear(sums)
            T.clear(mirrored)
            for i, j in T.Parallel(16, 64):
                sums[i, j // 4] += X[i, j]
                mirrored[i, 0] += X[i, j]
                mirrored[0, i] -= X[i, j]
            for i, j in T.Parallel(16, 16):
                Y[i, j] = sums[i, j] + mirrored[i, j]

    x, y = small_integers((16, 64), "int32"), poisoned((16, 16), "int32")
    expected = x.reshape(16, 16, 4).sum(2)
    expected[:, 0] += x.sum(1)
    expected[0, :] -= x.sum(1)
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("scope", ["shared", "fragment"])
@pytest.mark.parametrize(("dim", "reverse"), [(0, False), (1, True)])
def test_running_sums(target, scope, dim, reverse):
    @T.prim_func
    def program(X: T.Tensor((20, 70), T.float32)):
        with T.Kernel(1):
            x = getattr(T, f"alloc_{scope}")((20, 70), T.float32)
            T.copy(X, x)
            T.cumsum(x, dim=dim, reverse=reverse)
            T.copy(x, X)

    x = small_integers((20, 70), "float32")
    expected = np.flip(np.flip(x, dim).cumsum(dim), dim) if reverse else x.cumsum(dim)
    tw.compile(program, target=target)(x)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize(
    "dtype", ["float32", "float16", "bfloat16", "float64", "int16", "int32", "int64"]
)
@pytest.mark.parametrize(("op", "reference"), [("add", np.sum), ("max", np.max), ("min", np.min)])
def test_blocks_meet_in_a_ragged_tensor(target, dtype, op, reference):
    @T.prim_func
    def program(X: T.Tensor((9, 16, 40), dtype), Y: T.Tensor((13, 37), dtype)):
        with T.Kernel(9, threads=64) as b:
            x = T.alloc_fragment((16, 40), dtype)
            T.copy(X[b, 0, 0], x)
            getattr(T, f"atomic_{op}")(Y[0, 0], x)

    x, y = small_integers((9, 16, 40), dtype), small_integers((13, 37), dtype)
    expected = reference(np.concatenate([x[:, :13, :37], y[None]]).astype(np.float64), axis=0)
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y.astype(np.float64), expected)


def test_tickets_histograms_and_an_update_by_every_thread(target):
    @T.prim_func
    def program(
        X: T.Tensor((600,), T.int32),
        counts: T.Tensor((9,), T.int32),
        tickets: T.Tensor((600,), T.int32),
    ):
        with T.Kernel(3, threads=64) as b:
            bins = T.alloc_shared((7,), T.int32)
            T.clear(bins)
            for i in T.Parallel(200):
                T.atomic_add(bins[X[b * 200 + i] + 3], 1)
                tickets[b * 200 + i] = T.atomic_add(counts[7], 1, return_prev=True)
            T.atomic_add(counts[0:7], bins)
            T.atomic_add(counts[8], 2)

    x, counts, tickets = (
        small_integers((600,), "int32"),
        np.zeros(9, np.int32),
        poisoned(600, "int32"),
    )
    tw.compile(program, target=target)(x, counts, tickets)
    np.testing.assert_array_equal(counts, [*np.bincount(x + 3), 600, 3 * 64 * 2])
    np.testing.assert_array_equal(np.sort(tickets), np.arange(600))


def test_the_simulator_reports_a_plain_read_beside_another_blocks_update():
    @T.prim_func
    def program(X: T.Tensor((64,), T.int32), Y: T.Tensor((2, 64), T.int32)):
        with T.Kernel(2, threads=64) as b:
            for i in T.Parallel(64):
                T.atomic_add(X[i], 1)
                Y[b, i] = X[i]

    kernel = tw.compile(program, target="sim", pass_configs={"tl.disable_data_race_check": True})
    with pytest.raises(tw.KernelFault, match=r"race on X\[.*an atomic update"):
        kernel(np.zeros(64, np.int32), np.zeros((2, 64), np.int32))


@T.macro
def wrong_shape(x, r):
    T.reduce_sum(x, r, dim=0)


@T.macro
def wrong_axis(x, r):
    T.reduce_max(x, r, dim=2)


@T.macro
def wrong_operator(x, r):
    for i, j in T.Parallel(8, 16):
        r[i] *= x[i, j]


@T.macro
def early_read(x, r):
    for i, j in T.Parallel(8, 16):
        r[i] += x[i, j]
        x[i, j] = r[i]


@T.macro
def sum_without_a_reducer(x, r):
    for i, j in T.Parallel(8, 16):
        x[i, 0] += j


@T.macro
def sum_in_a_variable(x, r):
    total = T.alloc_var(T.float32)
    for _ in T.serial(2):
        r[0] = total
        for i, j in T.Parallel(8, 16):
            total += x[i, j]


@T.macro
def atomic_in_a_choice(x, r):
    counter = T.alloc_shared((1,), T.int32)
    for i in T.Parallel(8):
        x[i, 0] = T.if_then_else(i < 3, T.atomic_add(counter[0], 1, return_prev=True), -1)


@T.macro
def atomic_in_registers(x, r):
    T.atomic_add(x[0, 0], 1)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (wrong_shape, r"gives the shape \(1, 16\).*'r' is \(8\)"),
        (wrong_axis, "dim is 2, but 'x' has 2 axes"),
        (wrong_operator, r"or else changed only as r\[i\] \+= x"),
        (early_read, "has no value until this loop has ended"),
        (sum_without_a_reducer, "j = 0 and j = 1 of a Parallel loop race .* of 'x'"),
        (sum_in_a_variable, "each thread has its own 'total'"),
        (atomic_in_a_choice, "would always happen"),
        (atomic_in_registers, "needs a tensor or a shared tile, but 'x' is fragment"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(tw.CompileError, match=r"test_reductions.py:\d+: .*" + message):

        @T.prim_func
        def program():
            with T.Kernel(1):
                x = T.alloc_fragment((8, 16), T.float32)
                r = T.alloc_reducer((8,), T.float32)
                mistake(x, r)


def test_a_histogram_of_more_bins_than_registers(target):
    @T.prim_func
    def program(X: T.Tensor((5000,), T.int32), Y: T.Tensor((1024,), T.int32)):
        with T.Kernel(1):
            counts = T.alloc_reducer((1024,), T.int32)
            T.clear(counts)
            for i in T.Parallel(5000):
                counts[X[i]] += 1
            T.copy(counts, Y)

    x, y = np.random.default_rng(0).integers(0, 1024, 5000, np.int32), poisoned((1024,), "int32")
    tw.compile(program, target=target)(x, y)
    np.testing.assert_array_equal(y, np.bincount(x, minlength=1024))


BITWISE = {"bitand": np.bitwise_and, "bitor": np.bitwise_or, "bitxor": np.bitwise_xor}


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "int64"])
@pytest.mark.parametrize("op", BITWISE)
def test_bitwise_reductions_and_reducers(target, op, dtype):
    @T.prim_func
    def program(X: T.Tensor((5, 200), dtype), Y: T.Tensor((3, 5), dtype)):
        with T.Kernel(1):
            tile, total = T.alloc_fragment((5, 200), dtype), T.alloc_fragment(5, dtype)
            T.copy(X, tile)
            getattr(T, f"reduce_{op}")(tile, total)
            T.copy(total, Y[0, :])
            reducer = T.alloc_reducer(5, dtype, op)
            for row, start in ((1, None), (2, X[0, 0])):
                T.reducer_init(reducer, start)
                for i, j in T.Parallel(5, 200):
                    T.reducer_update(reducer[i], X[i, j])
                T.finalize_reducer(reducer, total)
                T.copy(total, Y[row, :])

    rare = np.random.default_rng(1).random((5, 200, 64)) < 0.004
    x = (rare @ 2 ** np.arange(64, dtype="uint64")).astype("uint64")
    x = x % 2 == 1 if dtype == "bool" else x.astype(dtype)
    x, y = ~x if op == "bitand" else x, np.ones((3, 5), dtype)
    tw.compile(program, target=target)(x, y)
    expected = BITWISE[op].reduce(x, 1)
    np.testing.assert_array_equal(y, [expected, expected, BITWISE[op](expected, x[0, 0])])
