"""Selections, histograms, searches and transforms of whole arrays."""

import bisect

import numpy as np
import pytest
from items import (
    DTYPES,
    FLOATS,
    INTEGERS,
    SIZES,
    SMALL_TILES,
    SOME_DTYPES,
    Calls,
    across,
    affine_maps,
    any_bits,
    assert_same,
    awkward,
    comparable,
    heads_of,
    in_runs,
    leaves,
    poisoned,
    stable_order,
    tuned,
)

from tilewright import primitives as P

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module", autouse=True)
def _small_tiles():
    with tuned(SMALL_TILES):
        yield


@across("dtype", SOME_DTYPES, cpu=["float16"], gpu=["float8_e4m3fn", "float64"])
def test_flags_select_and_partition(target, dtype):
    calls, random = Calls(target), np.random.default_rng(0)
    for n, share in [(0, 1), (1, 0), (1, 1), (256, 1), (257, 0), (1031, 0.5), (2309, 0.01)]:
        x, flags = awkward(random, n, dtype), random.random(n) < share
        calls.check("select", x[flags], x, flags)
        expected = np.concatenate([x[flags], x[~flags]])
        out, count = poisoned((expected, flags.sum()))
        calls.partition(x, flags, out=out, count=count)
        assert_same((out, count), (expected, flags.sum()))


def test_a_predicate_selects_tuples(target):
    calls, random = Calls(target), np.random.default_rng(1)
    for n in SIZES:
        a, b = awkward(random, n, "int8"), awkward(random, n, "float32")
        passes = (a > 0) & ~(comparable(b) < 1)
        expected = a[passes], b[passes], np.flatnonzero(passes)
        calls.check("select", expected, (a, b, P.counting()), lambda v: v[0] > 0 and not v[1] < 1)


def test_partition_gives_its_count():
    x = awkward(np.random.default_rng(2), 1031, "int32")
    order = np.argsort(x % 3 == 0, kind="stable")
    assert_same(Calls().partition(x, lambda v: v % 3), (x[order], (x % 3 != 0).sum()))


@across("dtype", ["int8", "uint64", "float16", "float32"])
def test_any_flag_but_zero_passes(target, dtype):
    flags = awkward(np.random.default_rng(3), 300, dtype)
    Calls(target).check("select", np.flatnonzero(comparable(flags)), P.counting(length=300), flags)


@across("dtype", SOME_DTYPES, cpu=["float32"], gpu=["float16"])
def test_unique_keeps_the_first_of_each_run(target, dtype):
    calls, random = Calls(target), np.random.default_rng(4)
    for n, mean in [(0, 1), (1, 1), (256, 1), (257, 3), (1031, 400)]:
        keys, values = in_runs(random, n, dtype, mean), any_bits(random, n, "bfloat16")
        heads = heads_of(keys)
        calls.check("unique", keys[heads], keys)
        calls.check("unique_by_key", (keys[heads], values[heads]), keys, values)


def test_zeros_are_one_run_and_each_nan_its_own():
    x = np.float32([-0.0, 0.0, np.nan, np.nan, 0.0, -0.0])
    Calls().check("unique", x[[0, 2, 3, 4]], x)


@across(
    "name",
    ["select", "unique", "unique_by_key", "reduce_by_key", "run_length_encode"],
    gpu=["select", "reduce_by_key"],
    cpu=["select", "reduce_by_key"],
)
def test_a_count_is_stored_and_what_has_no_room_is_dropped(target, name):
    calls, x = Calls(target), in_runs(np.random.default_rng(5), 1031, "int16", 3)
    starts = np.flatnonzero(heads_of(x))
    arguments, expected = {
        "select": ((x, heads_of(x)), (x[starts],)),
        "unique": ((x,), (x[starts],)),
        "unique_by_key": ((x, P.counting()), (x[starts], starts)),
        "reduce_by_key": ((x, P.counting(), "min"), (x[starts], starts)),
        "run_length_encode": ((x,), (x[starts], np.diff(starts, append=len(x)))),
    }[name]
    for room in (0, 1, len(starts) - 1, len(starts), len(starts) + 1, 1031, 1100):
        whole = tuple(np.full(1200, 77, part.dtype) for part in expected)
        out = tuple(part[:room] for part in whole) if len(whole) > 1 else whole[0][:room]
        count = np.full(1, -1)
        result = getattr(calls, name)(*arguments, out=out, count=count)
        assert count[0] == len(starts)
        assert [len(part) for part in leaves(result)] == [room] * len(whole)
        kept = min(room, len(starts))
        assert_same(tuple(x[:kept] for x in whole), tuple(x[:kept] for x in expected))
        assert all((part[kept:] == 77).all() for part in whole)


def test_a_result_that_is_cut_is_a_view_of_a_whole_array():
    calls, x = Calls(), np.int16([1, 1, 2, 2, 2])
    kept = calls.unique(x)
    assert (kept.shape, kept.base.size) == ((2,), 5)
    count = np.full((), -1)
    assert calls.unique(x, count=count).shape == (5,)
    assert count == 2
    calls.unique(x[:0], count=count)
    assert count == 0


@across("dtype", ["bool", *INTEGERS], cpu=["int8", "uint64"], gpu=["int32"])
def test_bincount_ignores_what_is_in_no_bin(target, dtype):
    calls, random = Calls(target), np.random.default_rng(6)
    for shape, bins in [(0, 3), (1, 1), (257, 7), ((3, 343), 256), (2309, 257), (600, 5000)]:
        near = random.integers(-2, bins + 2, shape).astype(dtype)
        x = np.where(random.random(shape) < 0.3, awkward(random, shape, dtype), near)
        if x.itemsize == 8:
            x.flat[:1] = 2**32
        inside = [int(v) for v in x.flat if 0 <= int(v) < bins]
        calls.check("bincount", np.bincount(np.int64(inside), minlength=bins), x, bins)


@across("dtype", DTYPES, cpu=["float32"], gpu=["float32"])
def test_equal_bins(target, dtype):
    calls, random = Calls(target), np.random.default_rng(7)
    for bins, low, high in [(1, 0, 1), (7, -3, 4), (10, 0.1, 0.7), (300, -100, 100)]:
        edges = np.linspace(low, high, bins + 1)
        near = np.concatenate([edges, random.uniform(low - 1, high + 1, 300)])
        near = near.astype(dtype) if dtype in FLOATS else near.astype(np.int64).astype(dtype)
        x = np.concatenate([near, awkward(random, 300, dtype)])
        inside = comparable(x).astype(np.float64)
        inside = inside[(low <= inside) & (inside <= high)]
        places = np.floor((inside - low) * bins / (high - low)).astype(int).clip(0, bins - 1)
        calls.check("histogram", np.bincount(places, minlength=bins), x, bins, (low, high))


PAIRS = ["int8 int64", "uint64 uint64", "uint8 int8", "float16 float32", "int32 float64"]


@across("dtypes", [*PAIRS, "float32 int16"], cpu=["float16 float32"], gpu=["float16 float32"])
def test_bins_between_edges(target, dtypes):
    calls, random, (of_items, of_edges) = Calls(target), np.random.default_rng(8), dtypes.split()
    for bins in (1, 2, 30, 300):
        x = awkward(random, (2, 300), of_items)
        edges = np.sort(awkward(random, bins + 1, of_edges, nan=False))
        items, cuts = comparable(x).ravel().tolist(), edges.tolist()
        places = [bisect.bisect(cuts, v, hi=bins) - 1 for v in items if cuts[0] <= v <= cuts[-1]]
        calls.check("histogram", np.bincount(np.int64(places), minlength=bins), x, edges)


@across("dtype", DTYPES, cpu=["float32"], gpu=["float32"])
def test_bounds_in_the_order_of_a_sort(target, dtype):
    calls, random = Calls(target), np.random.default_rng(9)
    for n, shape in [(0, 3), (3, 0), (1, 20), (2, 20), (256, (3, 100)), (1031, 257)]:
        table, x = awkward(random, n, dtype), awkward(random, shape, dtype)
        table = table[stable_order(table)]
        for name, side in [("lower_bound", "left"), ("upper_bound", "right")]:
            calls.check(name, np.searchsorted(comparable(table), comparable(x), side), table, x)


@across("dtypes", PAIRS)
def test_bounds_of_another_dtype(target, dtypes):
    random, (of_table, of_items) = np.random.default_rng(10), dtypes.split()
    table, x = np.sort(awkward(random, 99, of_table, False)), awkward(random, 99, of_items, False)
    expected = np.int64([bisect.bisect_left(table.tolist(), v) for v in x.tolist()])
    Calls(target).check("lower_bound", expected, table, x)


def test_bounds_of_tuples_and_by_a_comparison():
    calls, (a, b, x, y) = Calls(), np.random.default_rng(11).integers(0, 9, (4, 100))
    order = stable_order(a, b)
    expected = np.searchsorted((a * 9 + b)[order], x * 9 + y, "right")
    calls.check("upper_bound", expected, (a[order], b[order]), (x, y))
    expected = np.searchsorted(np.sort(-a), -x)
    calls.check("lower_bound", expected, -np.sort(-a), x, less=lambda p, q: p > q)


@across("dtype", DTYPES, cpu=["bfloat16"], gpu=["float8_e5m2"])
def test_a_transform_without_a_function_keeps_bits(target, dtype):
    calls, random = Calls(target), np.random.default_rng(12)
    for shape in (0, 1, 511, 512, 513, (2, 3, 257)):
        x = awkward(random, shape, dtype)
        calls.check("transform", x, x)


def test_a_transform_in_place(target):
    calls, random = Calls(target), np.random.default_rng(13)
    for n in SIZES:
        a, b = affine_maps(random, n)
        expected = b - a, a * 3
        calls.transform((a, b), lambda v: (v[1] - v[0], v[0] * 3), out=(a, b))
        assert_same((a, b), expected)
