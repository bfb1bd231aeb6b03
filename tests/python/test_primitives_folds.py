"""Reductions and scans of whole arrays."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from items import (
    DTYPES,
    FLOATS,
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
    compose,
    composed,
    heads_of,
    in_runs,
    offsets_into,
    stable_order,
    summable,
    tuned,
)

import tilewright.language as T

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module", autouse=True)
def _small_tiles():
    with tuned(SMALL_TILES):
        yield


UFUNCS = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
NAMED = [f"sum {dtype}" for dtype in DTYPES] + [
    *(f"prod {dtype}" for dtype in ("bool", "int8", "int32", "int64", "float16", "float64")),
    *(f"min {dtype}" for dtype in ("bool", "uint8", "int32", "uint64", "float8_e5m2", "float32")),
    *(f"max {dtype}" for dtype in ("bool", "int16", "uint32", "int64", "bfloat16", "float64")),
    *("and bool", "and int16", "and uint64", "or bool", "or int8", "xor bool", "xor int64"),
]


def operands(random, n, op, dtype):
    """Items whose running total goes on changing, and does not depend on the order."""
    if op == "sum":
        return summable(random, n, dtype)
    if op == "prod" and dtype in FLOATS:
        return random.choice([-1.0, 1.0], n).astype(dtype)
    if op == "prod" and dtype != "bool":
        return any_bits(random, n, dtype) | 1
    if op in ("prod", "and", "or"):
        bit = (np.uint64(1) << random.integers(0, 64, n, np.uint64)).astype(dtype)
        rare = np.where(random.random(n) * n < 3, bit, np.zeros((), dtype))
        return rare if op == "or" else ~rare
    x = awkward(random, n, dtype, nan=False)
    if dtype in FLOATS and n % 2 and n > 1:
        x[random.integers(n)] = np.nan
    return x


def running(op, x):
    if x.dtype.name not in FLOATS:
        dtype = np.int64 if x.itemsize < 4 and op in ("sum", "prod") else x.dtype
        return UFUNCS[op].accumulate(x, dtype=dtype)
    with np.errstate(invalid="ignore"):
        totals = UFUNCS[op].accumulate(comparable(x))
    if x.itemsize == 1:
        most = float(ml_dtypes.finfo(x.dtype).max)
        totals = totals.clip(-most, most)
    return totals.astype(x.dtype)


def total(op, x):
    is_widened = x.dtype.kind in "iu" and x.itemsize == 4 and op in ("sum", "prod")
    return running(op, x.astype(np.int64) if is_widened else x)[-1]


@across(
    "case",
    NAMED,
    cpu=["sum bool", "sum float16", "prod int32", "min float32", "max int64"],
    gpu=["sum int8", "sum bfloat16", "max float64", "and bool"],
)
def test_named_operators(target, case):
    calls, random, (op, dtype) = Calls(target), np.random.default_rng(0), case.split()
    for n in (1, 2, 33, 256, 1031):
        x = operands(random, n, op, dtype)
        totals = running(op, x)
        calls.check("inclusive_scan", totals, x, op, bits=False)
        calls.check("reduce", total(op, x), x, op, bits=False)


@across("dtype", ["uint8", "int16"], cpu=["int8"])
def test_narrow_integers_are_summed_in_int64_unless_a_dtype_is_given(target, dtype):
    calls, x = Calls(target), any_bits(np.random.default_rng(0), 1000, dtype) | 64
    totals = x.cumsum(dtype=np.int64)
    assert_same(calls.reduce(x), totals[-1])
    assert_same(calls.segmented_reduce(x, np.array([0, 1000])), totals[-1:])
    assert_same(calls.reduce_by_key(0 * x, x)[1], totals[-1:])
    assert_same(calls.inclusive_scan(x, dtype=dtype), totals.astype(dtype))


@across("op", ["sum", "prod"], cpu=["sum"], gpu=["prod"])
def test_totals_of_degenerate_floats_are_those_of_numpy(target, op):
    calls, inf = Calls(target), np.inf
    for odd in ([np.nan], [inf], [inf, -inf], [0, inf], [3e38, 3e38], [1e-30, 1e-30], [1e-45]):
        x = np.full(1031, op == "prod", np.float32)
        x[100::500][: len(odd)] = odd
        with np.errstate(all="ignore"):
            totals = UFUNCS[op].accumulate(x)
        calls.check("inclusive_scan", totals, x, op, bits=False)
        calls.check("reduce", totals[-1], x, op, bits=False)


IDENTITIES = {
    "sum float16": 0,
    "sum bool": 0,
    "prod int32": 1,
    "min int8": 127,
    "min uint64": 2**64 - 1,
    "min float32": np.inf,
    "min bool": True,
    "max int64": -(2**63),
    "max bfloat16": -np.inf,
    "max float8_e4m3fn": -448,
    "and uint16": 65535,
    "and bool": True,
    "or int32": 0,
    "xor uint8": 0,
}


@across("case", list(IDENTITIES), cpu=["max bfloat16"], gpu=["min float32"])
def test_an_identity_is_the_total_of_nothing_and_begins_an_exclusive_scan(target, case):
    calls, random, (op, dtype) = Calls(target), np.random.default_rng(1), case.split()
    for n in (0, 1, 257, 1031):
        x = operands(random, n, op, dtype)
        totals = running(op, x)
        identity = np.array(IDENTITIES[case], totals.dtype)
        calls.check("exclusive_scan", np.append(identity, totals)[:n], x, op, bits=False)
    calls.check("reduce", identity.astype(total(op, x).dtype), x[:0], op)


def test_an_operator_need_not_commute(target):
    calls, random, init = Calls(target), np.random.default_rng(2), (3, 2**32 - 5)
    for n in SIZES:
        maps = affine_maps(random, n)
        calls.check("inclusive_scan", composed(maps), maps, compose)
        before = composed(maps, init=init, exclusive=True)
        calls.check("exclusive_scan", before, maps, compose, init=init)
        total = tuple(part[-1] for part in composed(maps, init=init)) if n else np.uint32(init)
        calls.check("reduce", tuple(total), maps, compose, init=init)


def test_a_function_needs_no_init_if_there_are_items():
    calls, random = Calls(), np.random.default_rng(3)
    for n in SIZES[1:]:
        x = awkward(random, n, "int16")
        calls.check("reduce", x[0], x, lambda a, b: a)
        calls.check("reduce", x[-1], x, lambda a, b: b)


def test_init_counts_once():
    calls, x = Calls(), np.arange(1031, dtype=np.int32)
    calls.check("reduce", np.int64(x.sum() + 7), x, init=7)
    calls.check("reduce", np.int64(-9), x[:0], init=-9)
    calls.check("inclusive_scan", x.cumsum(dtype=np.int32) + 7, x, init=np.int8(7))
    calls.check("exclusive_scan", np.maximum(x - 1, 500), x, "max", init=500)


def test_totals_take_the_dtype_that_is_asked_for():
    calls, x = Calls(), any_bits(np.random.default_rng(4), 1031, "uint8")
    assert_same(calls.reduce(x, dtype="int64"), x.sum(dtype=np.int64))
    assert_same(calls.reduce(x, out=np.zeros((), np.int64)), x.sum(dtype=np.int64))
    assert_same(calls.inclusive_scan(x, dtype=np.float32), x.cumsum(dtype=np.float32))
    both = calls.reduce((x, x), dtype=(T.int16, T.float64))
    assert_same(both, (x.sum(dtype=np.int16), x.sum(dtype=np.float64)))


def test_narrow_floats_are_combined_in_float32():
    calls, ones = Calls(), np.ones(2309, "bfloat16")
    counts = np.arange(1, 2310, dtype=np.float32).astype("bfloat16")
    calls.check("inclusive_scan", counts, ones, lambda a, b: a + b)
    calls.check("reduce", np.float16(2), np.float16([49152] * 300 + [-49152] * 300 + [2]))


def test_transform_reduce(target):
    calls, random = Calls(target), np.random.default_rng(5)
    for n in SIZES:
        a, b = summable(random, (2, n), "float32")
        calls.check("transform_reduce", a @ b, (a, b), lambda v: v[0] * v[1], bits=False)


@across("dtype", [*SOME_DTYPES, "float8_e4m3fn", "int64"], cpu=["float32"], gpu=["float16"])
def test_the_first_extreme_or_the_first_nan(target, dtype):
    calls, random = Calls(target), np.random.default_rng(6)
    for name in ("argmin", "argmax"):
        for n in (1, 2, 255, 257, 1031, 2309):
            x = awkward(random, n, dtype, nan=n in (2, 257))
            for y in (x, np.sort(comparable(x)).astype(dtype)) if n < 2000 else (x,):
                calls.check(name, getattr(np, name)(comparable(y)), y)
        worst = x[stable_order(x)[0 if name == "argmax" else -1]]
        calls.check(name, np.int64(0), np.full(300, worst))
        calls.check(name, np.int64(-1), x[:0])


@across("dtype", ["bool", "int64", "bfloat16"], gpu=["float64"], cpu=["bfloat16"])
def test_a_scan_starts_afresh_where_keys_change(target, dtype):
    calls, random, init = Calls(target), np.random.default_rng(7), (5, 9)
    for n, mean in [(0, 1), (1, 1), (256, 1), (257, 3), (1031, 40), (2309, 900)]:
        keys, maps = in_runs(random, n, dtype, mean), affine_maps(random, n)
        heads = heads_of(keys)
        calls.check("inclusive_scan", composed(maps, heads), maps, compose, keys=keys)
        before = composed(maps, heads, init, exclusive=True)
        calls.check("exclusive_scan", before, maps, compose, keys=keys, init=init)


@across("dtype", ["int64", "uint8", "int32", "uint64"], gpu=["int32"], cpu=["int64"])
def test_a_scan_starts_afresh_at_offsets(target, dtype):
    calls, random, init = Calls(target), np.random.default_rng(8), (5, 9)
    for n, segments in [(0, 2), (1, 0), (33, 90), (257, 0), (1031, 30), (2309, 3)]:
        offsets, maps = offsets_into(random, n, segments, dtype), affine_maps(random, n)
        totals = composed(maps, np.isin(np.arange(n), offsets), init)
        calls.check("inclusive_scan", totals, maps, compose, offsets=offsets, init=init)


def test_an_exclusive_sum_of_segments_begins_with_zeros():
    x, offsets = np.arange(1, 9, dtype=np.float32), np.array([2, 2, 5, 99])
    expected = np.float32([0, 1, 0, 3, 7, 0, 6, 13])
    Calls().check("exclusive_scan", expected, x, offsets=offsets)


SEGMENTS = {
    "short": [(0, 3), (5, 0), (33, 90), (2309, 300)],
    "medium": [(17, 1), (1031, 9), (2309, 40)],
    "long": [(2309, 1), (9001, 4)],
}


@across("size", list(SEGMENTS), gpu=list(SEGMENTS), cpu=["short", "long"])
def test_segmented_reduce_keeps_the_order(target, size):
    calls, random, init = Calls(target), np.random.default_rng(9), (5, 9)
    for n, segments in SEGMENTS[size]:
        offsets, maps = offsets_into(random, n, segments), affine_maps(random, n)
        totals = np.tile(np.uint32(init), (segments, 1))
        for i, (begin, end) in enumerate(itertools.pairwise(offsets.clip(0, n))):
            if begin < end:
                totals[i] = [x[-1] for x in composed([x[begin:end] for x in maps], init=init)]
        calls.check("segmented_reduce", tuple(totals.T), maps, offsets, compose, init=init)


@across("size", list(SEGMENTS), gpu=["medium"], cpu=["medium"])
def test_an_empty_segment_has_the_identity(target, size):
    calls, random = Calls(target), np.random.default_rng(10)
    for n, segments in SEGMENTS[size]:
        offsets, x = (
            offsets_into(random, n, segments, "int16"),
            awkward(random, n, "float16", False),
        )
        bounds = itertools.pairwise(offsets.clip(0, n))
        least = np.float16([x[begin:end].min(initial=np.inf) for begin, end in bounds])
        calls.check("segmented_reduce", least, x, offsets, "min", bits=False)


def test_an_offset_that_is_no_int64_is_clipped():
    calls, x, offsets = Calls(), np.arange(5), np.uint64([0, 2, 2**63 + 3])
    calls.check("segmented_reduce", np.int64([1, 9]), x, offsets)
    calls.check("sort", np.int64([3, 4, 0, 1, 2]), x[::-1], offsets=offsets)


@across("dtype", ["bool", "uint16", "float8_e5m2", "float32"], gpu=["float32"], cpu=["float32"])
def test_reduce_by_key(target, dtype):
    calls, random, init = Calls(target), np.random.default_rng(11), (5, 9)
    for n, mean in [(0, 1), (1, 1), (256, 1), (257, 3), (1031, 40), (2309, 900)]:
        keys, maps = in_runs(random, n, dtype, mean), affine_maps(random, n)
        heads = heads_of(keys)
        totals = tuple(part[np.roll(heads, -1)] for part in composed(maps, heads, init))
        calls.check("reduce_by_key", (keys[heads], totals), keys, maps, compose, init=init)


@across("dtype", SOME_DTYPES, gpu=["bfloat16"], cpu=["int8"])
def test_run_length_encode(target, dtype):
    calls, random = Calls(target), np.random.default_rng(12)
    for n, mean in [(0, 1), (1, 1), (256, 1), (257, 3), (1031, 400)]:
        x = in_runs(random, n, dtype, mean)
        starts = np.flatnonzero(heads_of(x))
        calls.check("run_length_encode", (x[starts], np.diff(starts, append=n)), x)


def test_keys_may_be_tuples():
    calls, random = Calls(), np.random.default_rng(13)
    keys = in_runs(random, 1031, "int8", 30), in_runs(random, 1031, "float32", 30)
    values, starts = summable(random, 1031, "int64"), np.flatnonzero(heads_of(*keys))
    expected = tuple(part[starts] for part in keys), np.add.reduceat(values, starts)
    calls.check("reduce_by_key", expected, keys, values)


def test_a_scan_in_place(target):
    calls, random = Calls(target), np.random.default_rng(14)
    for n in (1, 257, 2309):
        maps = affine_maps(random, n)
        expected = composed(maps, init=(3, 4), exclusive=True)
        assert calls.exclusive_scan(maps, compose, init=(3, 4), out=maps) is maps
        assert_same(maps, expected)
        expected = composed(maps)
        calls.inclusive_scan(maps, compose, out=maps)
        assert_same(maps, expected)
