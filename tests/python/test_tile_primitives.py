"""Reductions with any operator, scans, sorts and histograms inside a kernel."""

import itertools

import numpy as np
import pytest
from items import (
    DTYPES,
    across,
    affine_maps,
    along,
    any_bits,
    assert_same,
    awkward,
    comparable,
    compose,
    composed,
    poisoned,
    stable_order,
    summable,
)

import tilewright as tw
import tilewright.language as T

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "ignore::tilewright.PerformanceWarning"
)

# A shape, an axis, the threads, and the scopes that the operands have by turns.
TILES = {
    "one": ((1,), 0, 32, "shared"),
    "short": ((7,), -1, 128, "fragment"),
    "long": ((1031,), 0, 96, "shared fragment"),
    "one thread": ((3, 21), 1, 1, "fragment shared"),
    "rows": ((5, 77), 1, 48, "fragment"),
    "one row": ((1, 130), -1, 256, "tensor fragment"),
    "rows of one": ((9, 1), 1, 32, "fragment shared"),
    "many rows": ((70, 9), -1, 33, "shared"),
    "columns": ((45, 6), 0, 160, "fragment tensor"),
    "middle": ((3, 37, 4), -2, 100, "tensor"),
}


def each_tile(cpu):
    return across("tile", list(TILES), gpu=list(TILES), cpu=cpu)


def run(target, operation, *arrays, threads=128, scopes="shared"):
    """Applies `operation` to a tile for each array, and copies the tiles back."""

    def work(*tensors):
        tiles = []
        for tensor, array, scope in zip(tensors, arrays, itertools.cycle(scopes.split())):
            allocate = getattr(T, f"alloc_{scope}", None)
            tiles.append(allocate(array.shape, array.dtype.name) if allocate else tensor)
        staged = [pair for pair in zip(tensors, tiles, strict=False) if pair[0] is not pair[1]]
        for tensor, tile in staged:
            T.copy(tensor, tile)
        operation(*tiles)
        for tensor, tile in staged:
            T.copy(tile, tensor)

    padded = [*arrays, *np.zeros((4 - len(arrays), 1))]
    a, b, c, d = (T.Tensor(array.shape, array.dtype.name) for array in padded)

    @T.prim_func
    def program(A: a, B: b, C: c, D: d):
        with T.Kernel(1, threads=threads):
            work(A, B, C, D)

    kernel = tw.compile(program, target=target)
    if target.startswith("sim"):
        kernel._configure_simulator(seed=threads)
    kernel(*padded)


def check(target, operation, inputs, expected, bits=True, **where):
    out = poisoned(expected)
    run(target, operation, *inputs, *out, **where)
    assert_same(out, expected, bits)


def place(tile):
    shape, dim, threads, scopes = TILES[tile]
    return shape, dim, {"threads": threads, "scopes": scopes}


def scanned(maps, dim, **how):
    lines = np.moveaxis(np.stack(maps), dim % maps[0].ndim + 1, -1)
    rows = lines.reshape(2, -1, lines.shape[-1]).swapaxes(0, 1)
    totals = np.stack([composed(row, **how) for row in rows], 1).reshape(lines.shape)
    return tuple(np.moveaxis(totals, -1, dim % maps[0].ndim + 1))


def without(x, dim):
    return np.atleast_1d(x.take(-1, dim))


@each_tile(cpu=["long", "middle"])
def test_a_reduction_keeps_the_order(target, tile):
    shape, dim, where = place(tile)
    maps, init = affine_maps(np.random.default_rng(0), shape), (5, 9) if dim else None
    totals = tuple(without(part, dim) for part in scanned(maps, dim, init=init))

    def reduce(a, b, c, d):
        T.reduce((a, b), (c, d), compose, dim, init=init)

    check(target, reduce, maps, totals, **where)


@each_tile(cpu=["one thread", "columns"])
def test_a_scan_keeps_the_order(target, tile):
    shape, dim, where = place(tile)
    maps, init = affine_maps(np.random.default_rng(1), shape), (3, 2**32 - 5)
    backwards = scanned([np.flip(part, dim) for part in maps], dim, init=init, exclusive=True)
    forwards = scanned(maps, dim)

    def scan(a, b, c, d):
        T.scan((a, b), (c, d), compose, dim, init=init, exclusive=True, reverse=True)
        T.scan((a, b), op=compose, dim=dim)

    check(target, scan, maps, tuple(np.flip(part, dim) for part in backwards), **where)
    assert_same(maps, forwards)


NAMED = {
    "sum int8": np.add,
    "sum float64": np.add,
    "prod uint64": np.multiply,
    "min uint32": np.minimum,
    "min float16": np.fmin,
    "max int64": np.maximum,
    "max float32": np.fmax,
    "max float8_e5m2": np.fmax,
    "max bool": np.maximum,
    "and bool": np.bitwise_and,
    "or int16": np.bitwise_or,
    "xor int32": np.bitwise_xor,
}


@across("case", list(NAMED), gpu=list(NAMED), cpu=["sum int8", "min float16"])
def test_named_operators(target, case):
    random, (op, dtype) = np.random.default_rng(2), case.split()
    x = (summable if op == "sum" else awkward)(random, (4, 50), dtype)
    x = x | 1 if op == "prod" else x
    if dtype.startswith("float"):
        x[np.isnan(comparable(x))] = np.nan
        x[np.isinf(comparable(x))] = 0
    totals = NAMED[case].accumulate(comparable(x), 1).astype(dtype)

    def fold(x, running, total):
        T.scan(x, running, op)
        T.reduce(x, total, op)

    check(target, fold, [x], (totals, totals[:, -1:]), bits=False)


def test_totals_are_kept_in_the_results_dtype_or_in_float32(target):
    flags, ones = any_bits(np.random.default_rng(3), 700, "bool"), np.ones(700, "bfloat16")
    counts = np.arange(1, 701, dtype=np.float32).astype("bfloat16")

    def scan(flags, ones, ranks, counts):
        T.scan(flags, ranks, init=0, exclusive=True)
        T.cumsum(ones, counts)

    check(target, scan, [flags, ones], (flags.cumsum() - flags, counts))


def test_cummax_and_an_initial_value_that_needs_float64(target):
    x = np.random.default_rng(4).random((9, 40)) / 9

    def scan(x, down, back):
        T.cummax(x, down)
        T.scan(x, back, "max", init=0.1, reverse=True)

    back = np.maximum.accumulate(x[:, ::-1], 1)[:, ::-1].clip(0.1)
    check(target, scan, [x], (np.maximum.accumulate(x), back), scopes="fragment")


@T.macro
def farther_from_zero(a, b):
    best = T.alloc_var(T.int32, init=a)
    if T.abs(b) > T.abs(a):
        best = b
    return best


def test_an_operator_may_be_a_macro_or_branch(target):
    x = np.random.default_rng(5).integers(-9, 10, (6, 90), np.int32)
    first = along(x, abs(x).argmax(1, keepdims=True))

    def reduce(x, by_macro, by_branch):
        T.reduce(x, by_macro, farther_from_zero)
        T.reduce(x, by_branch, lambda a, b: b if abs(b) > abs(a) else a)

    check(target, reduce, [x], (first, first))


@each_tile(cpu=["long"])
def test_the_first_extreme_or_the_first_nan(target, tile):
    shape, dim, where = place(tile)
    dtype = DTYPES[-1 - list(TILES).index(tile)]
    x = awkward(np.random.default_rng(6), shape, dtype, nan=shape[dim] < 10)
    least, most = (f(comparable(x), dim, keepdims=True) for f in (np.argmin, np.argmax))

    def find(x, least, most, values):
        T.argmin(x, least, dim)
        T.argmax(x, most, dim, values=values)

    expected = without(least, dim).astype(np.int16), most, along(x, most, dim)
    check(target, find, [x], expected, **where)


@each_tile(cpu=["long", "columns"])
def test_a_sort_is_stable_and_keeps_bits(target, tile):
    random, (shape, dim, where) = np.random.default_rng(7), place(tile)
    turn = list(TILES).index(tile)
    keys, values = awkward(random, shape, DTYPES[-1 - turn]), any_bits(random, shape, "float16")
    order = stable_order(keys, descending=turn % 2, axis=dim)
    expected = along(keys, order, dim), along(values, order, dim)
    run(target, lambda k, v: T.sort(k, v, dim, descending=turn % 2), keys, values, **where)
    assert_same((keys, values), expected)


def test_sorts_of_tuples_and_by_a_comparison(target):
    random = np.random.default_rng(8)
    a, b, c = (awkward(random, (3, 50), dtype) for dtype in ("bool", "bfloat16", "uint32"))
    order = stable_order(a, b)
    expected = along(a, order), along(b, order), along(c, stable_order(c % 7, descending=True))

    def sort(a, b, c):
        T.sort((a, b))
        T.sort(c, less=lambda p, q: p % 7 < q % 7, descending=True)

    run(target, sort, a, b, c, scopes="fragment shared")
    assert_same((a, b, c), expected)


@each_tile(cpu=["rows"])
def test_top_k_has_the_order_of_a_sort(target, tile):
    shape, dim, where = place(tile)
    turn = list(TILES).index(tile)
    x = awkward(np.random.default_rng(9), shape, DTYPES[turn + 4])
    k = min((1, 7, 50, 2, 33)[turn % 5], shape[dim])
    order = stable_order(x, descending=turn % 3, axis=dim).take(range(k), dim)

    def top_k(x, values, indices):
        T.top_k(x, values, indices, dim, largest=turn % 3)

    check(target, top_k, [x], (along(x, order, dim), order.astype(np.int32)), **where)


@each_tile(cpu=["long"])
def test_a_histogram_ignores_what_is_in_no_bin(target, tile):
    random, (shape, _, where) = np.random.default_rng(10), place(tile)
    turn = list(TILES).index(tile)
    dtype, bins = DTYPES[1 + turn % 8], (1, 7, 300)[turn % 3]
    near = random.integers(-2, bins + 2, shape).astype(dtype)
    x = np.where(random.random(shape) < 0.3, awkward(random, shape, dtype), near)
    counts = np.bincount(np.int64([v for v in x.ravel().tolist() if 0 <= v < bins]), None, bins)
    more = np.arange(bins, dtype=np.uint16)

    def count(x, more, counts):
        T.histogram(x, counts)
        T.histogram(x, more, clear=False)

    check(target, count, [x, more], (counts,), **where)
    np.testing.assert_array_equal(more, counts + np.arange(bins))


def test_slices_in_a_loop_of_several_blocks(target):
    n = T.dynamic("n")

    @T.prim_func
    def program(X: T.Tensor((3, n), T.int32), Y: T.Tensor((3, n), T.int32)):
        with T.Kernel(3, threads=64) as b:
            x = T.alloc_shared((2, 110), T.int32)
            carry = T.alloc_var(T.int32)
            for k in T.serial(T.ceildiv(n, 100)):
                T.scan(X[b, k * 100 : k * 100 + 100], x[k % 2, 5:105], init=carry)
                carry = x[k % 2, 104]
                T.sort(x[k % 2, 5:105], descending=True)
                T.copy(x[k % 2, 5:105], Y[b, k * 100 : k * 100 + 100])

    x = np.random.default_rng(11).integers(-9, 10, (3, 350), np.int32)
    totals = np.pad(x, [(0, 0), (0, 50)]).cumsum(1, np.int32).reshape(3, 4, 100)
    expected = -np.sort(-totals).reshape(3, 400)[:, :350]
    tw.compile(program, target=target)(x, y := poisoned(expected))
    assert_same(y, expected)


def test_each_thread_has_arrays_of_its_own(target):
    @T.prim_func
    def program(X: T.Tensor((50, 23), T.int32), Y: T.Tensor((50, 5, 23), T.int32)):
        with T.Kernel(1, threads=40):
            x = T.alloc_local((23,), T.int32)
            y = T.alloc_local((5, 23), T.int32)
            for i in T.Parallel(50):
                T.copy(X[i, :], x)
                T.clear(y)
                T.cumsum(x, y[0, :])
                T.histogram(x, y[1, :])
                T.top_k(x, y[2, :3], y[2, 3:6])
                T.argmin(x, y[3, :1])
                T.reduce(x, y[3, 1:2], "xor")
                T.sort(x)
                T.copy(x, y[4, :])
                T.copy(y, Y[i, :, :])

    x = np.random.default_rng(12).integers(0, 23, (50, 23), np.int32)
    expected, best = np.zeros((50, 5, 23), np.int32), stable_order(x, descending=True)[:, :3]
    expected[:, 0], expected[:, 4] = x.cumsum(1), np.sort(x)
    expected[:, 1] = [np.bincount(row, minlength=23) for row in x]
    expected[:, 2, :6] = np.hstack([along(x, best), best])
    expected[:, 3, 0], expected[:, 3, 1] = x.argmin(1), np.bitwise_xor.reduce(x, 1)
    tw.compile(program, target=target)(x, y := poisoned(expected))
    assert_same(y, expected)


def test_teams_work_at_once(target):
    @T.prim_func
    def program(X: T.Tensor((3, 200), T.int32)):
        with T.Kernel(1, threads=128) as b:
            x = T.alloc_shared((3, 200), T.int32)
            T.copy(X, x)
            if T.get_thread_binding() < 32:
                T.sort(x[b, :])
            elif T.get_thread_binding() < 96:
                T.cumsum(x[b + 1, :])
            elif T.get_thread_binding() == 100:
                T.sort(x[b + 2, :], descending=True)
            T.copy(x, X)

    x = np.random.default_rng(13).integers(-99, 99, (3, 200), np.int32)
    expected = np.int32([np.sort(x[0]), x[1].cumsum(), -np.sort(-x[2])])
    tw.compile(program, target=target)(x)
    assert_same(x, expected)


@across("k", [4, 64], gpu=[4])
def test_the_best_of_a_product(target, k):
    random = np.random.default_rng(14)
    a, b = summable(random, (2, 64, 64), "float16")
    product = a.astype(np.float32) @ b
    order = stable_order(product, descending=True)[:, :k]

    def best(a, b, values, indices):
        c = T.alloc_fragment((64, 64), T.float32)
        T.gemm(a, b, c, clear_accum=True)
        T.top_k(c, values, indices)

    expected = along(product, order), order
    check(target, best, [a, b], expected, False, scopes="shared shared fragment fragment")


def test_a_warp_scans_and_reduces_in_the_order_of_its_lanes(target):
    maps = affine_maps(np.random.default_rng(15), (3, 32))
    running = scanned(maps, 1)

    @T.macro
    def fold(a, b, c, d):
        w, i = T.get_warp_idx(), T.get_lane_idx()
        c[w, i], d[w, i] = T.warp_reduce((a[w, i], b[w, i]), compose)
        a[w, i], b[w, i] = T.warp_scan((a[w, i], b[w, i]), compose)

    totals = tuple(part[:, -1:].repeat(32, 1) for part in running)
    check(target, fold, maps, totals, threads=96, scopes="tensor")
    assert_same(maps, running)


def test_a_warp_sums_narrow_floats_in_float32_and_counts_flags(target):
    x = np.ones(32, "bfloat16")
    x[0] = 512

    @T.macro
    def fold(x, running, total):
        i = T.get_lane_idx()
        running[i] = T.warp_scan(x[i])
        total[i] = T.warp_reduce(x[i] == 1)

    running = x.astype(np.float32).cumsum().astype("bfloat16")
    check(target, fold, [x], (running, np.full(32, 31)), threads=32, scopes="tensor")


@across("dtype", DTYPES, gpu=["bool", "float8_e4m3fn", "float16", "float64"], cpu=["float16"])
def test_a_warp_sorts_stably(target, dtype):
    x = awkward(np.random.default_rng(16), (2, 32), dtype)
    order = stable_order(x, descending=True)

    @T.macro
    def sort(x, rising, falling, lanes):
        w, i = T.get_warp_idx(), T.get_lane_idx()
        rising[w, i] = T.warp_sort(x[w, i])
        falling[w, i], lanes[w, i] = T.warp_sort(x[w, i], i, descending=True)

    expected = along(x, stable_order(x)), along(x, order), order
    check(target, sort, [x], expected, threads=64, scopes="tensor")


def test_a_warp_sorts_by_a_comparison(target):
    x = awkward(np.random.default_rng(17), 32, "uint32")

    @T.macro
    def sort(x, y):
        y[T.get_lane_idx()] = T.warp_sort(x[T.get_lane_idx()], less=lambda a, b: a % 3 < b % 3)

    check(target, sort, [x], (x[stable_order(x % 3)],), threads=32, scopes="tensor")


@T.macro
def in_parallel(x):
    for i in T.Parallel(4):
        T.sort(x[i, :])


MISTAKES = {
    "op is a function or one of sum, prod": lambda x, n, r: T.reduce(x, r, "mean"),
    "op returns 2 values, but the items have 1": lambda x, n, r: T.scan(x, op=lambda *v: v),
    r"'C' \(4\), does not fit axis 0 of 'A' \(4, 200\)": lambda x, n, r: T.reduce(x, r, "sum", 0),
    "the result has 1 parts, but the source has 2": lambda x, n, r: T.reduce((x, n), r, "sum"),
    "initial value has 2 parts, but the source has 1": lambda x, n, r: T.scan(x, init=(0, 1)),
    "an exclusive scan needs an initial value": lambda x, n, r: T.scan(x, exclusive=True),
    "dim is 2, but 'A' has 2 axes": lambda x, n, r: T.sort(x, dim=2),
    r"different shapes: \(4, 200\) and \(4\)": lambda x, n, r: T.sort(x, r),
    "less must return one truth value": lambda x, n, r: T.sort(x, less=lambda *v: v),
    "T.sort needs at least one tile of keys": lambda x, n, r: T.sort(()),
    "'C' holds int8, which cannot number 200": lambda x, n, r: T.argmax(x, r),
    "cannot take 200 of the 9 elements of 'A'": lambda x, n, r: T.top_k(x[:, :9], x, n),
    "needs tiles of integers, but 'A' holds float32": lambda x, n, r: T.histogram(x, r),
    "T.sort is shared by the whole block": lambda x, n, r: in_parallel(x),
    "cannot use 'thread', which differs": lambda x, n, r: T.sort(x[T.get_warp_idx(), :]),
    "the whole block, so it cannot use": lambda x, n, r: T.scan(n, init=T.get_lane_idx()),
    "less must be a function, not 3": lambda x, n, r: T.sort(x, less=3),
    "an operand of T.top_k must be a buffer": lambda x, n, r: T.top_k(x, x, None),
    "expected a scalar or a tuple of them": lambda x, n, r: T.warp_scan(()),
    "op returns float32 for items of int32": lambda x, n, r: T.scan(n, op=lambda a, b: a * 0.5),
    "'\\^' takes integers": lambda x, n, r: T.scan(x, op="xor"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes(message):
    arrays = np.zeros((4, 200), np.float32), np.zeros((4, 200), np.int32), np.zeros(4, np.int8)
    with pytest.raises(tw.CompileError, match=r"test_tile_primitives.py:\d+: .*" + message):
        run("sim", MISTAKES[message], *arrays, scopes="tensor")


def scanning(shape, threads, team=None):
    """Composes affine maps, which do not commute, on the first `team` threads or on all."""

    @T.prim_func
    def program(
        A: T.Tensor(shape, "uint32"), B: T.Tensor(shape, "uint32"), Y: T.Tensor(shape, "uint32")
    ):
        with T.Kernel(1, threads=threads):
            factors = T.alloc_shared(shape, "uint32")
            if team is None or T.get_thread_binding() < team:
                T.scan((A, B), (factors, Y), compose)

    return program


@pytest.mark.parametrize(
    ("shape", "threads", "team"),
    [
        ((1, 256), 256, None),
        ((1, 1000), 1024, None),
        ((3, 33), 128, None),
        ((7, 50), 96, None),
        ((2, 64), 128, None),
        ((16, 8), 128, None),
        ((1, 100), 128, 64),
    ],
)
def test_scans_by_warps_keep_the_order_within_each_line(target, shape, threads, team):
    a, b = affine_maps(np.random.default_rng(0), shape)
    expected = np.array([composed(line)[1] for line in zip(a, b, strict=True)])
    y = poisoned(expected)
    tw.compile(scanning(shape, threads, team), target=target)(a, b, y)
    np.testing.assert_array_equal(y, expected)


def test_a_scan_is_one_of_warps_and_one_exchange():
    kernel = tw.compile(scanning((1, 256), 256), target="cuda -arch=sm_90a")
    source = kernel.get_kernel_source()
    assert source.count("ptx::shuffle(") >= 2 * 5
    assert source.count("ptx::barrier_sync(") <= 2
