"""Sorts and top-k of whole arrays."""

import operator

import numpy as np
import pytest
from items import (
    DTYPES,
    SMALL_TILES,
    SOME_DTYPES,
    Calls,
    across,
    along,
    any_bits,
    assert_same,
    awkward,
    bits_of,
    offsets_into,
    ranks,
    stable_order,
    tuned,
)

import tilewright.language as T
from tilewright import primitives as P

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module", autouse=True)
def _small_tiles():
    with tuned(SMALL_TILES):
        yield


@across("dtype", DTYPES, cpu=["int16", "float32"], gpu=["int16", "float32"])
def test_a_long_sort_is_stable_and_keeps_bits(target, dtype):
    calls, random = Calls(target), np.random.default_rng(0)
    for descending, sizes in [(False, (65, 1031)), (True, (512,))]:
        for n in sizes:
            keys, values = awkward(random, n, dtype), any_bits(random, n, "float16")
            order = stable_order(keys, descending=descending)
            expected = keys[order], values[order]
            calls.check("sort_pairs", expected, keys, values, descending=descending)


@across("dtype", DTYPES, cpu=["float32"], gpu=["float8_e5m2", "float64"])
def test_a_short_sort_is_stable_and_keeps_bits(target, dtype):
    calls, random = Calls(target), np.random.default_rng(1)
    for n in (0, 1, 2, 3, 31, 33, 63, 64):
        x = awkward(random, n, dtype)
        calls.check("sort", x[stable_order(x)], x)
        calls.check("argsort", stable_order(x, descending=True), x, descending=True)


@across(
    "data", ["equal", "rising", "falling", "one digit"], gpu=["equal"], cpu=["equal", "one digit"]
)
def test_keys_that_are_far_from_random(target, data):
    rising = np.arange(-1100, 1209, dtype=np.int16)
    keys = {"equal": rising * 0, "rising": rising, "falling": -rising, "one digit": rising << 8}
    values, order = any_bits(np.random.default_rng(2), 2309, "float16"), stable_order(keys[data])
    Calls(target).check("sort_pairs", (keys[data][order], values[order]), keys[data], values)


@across(
    "shape",
    [(0, 5), (5, 0), (7, 1), (9, 13), (2, 3, 64), (3, 65), (1, 200)],
    gpu=[(9, 13), (3, 65)],
    cpu=[(3, 65)],
)
def test_each_row_is_sorted(target, shape):
    x = awkward(np.random.default_rng(3), shape, "bfloat16")
    Calls(target).check("argsort", stable_order(x, descending=True), x, descending=True)


def test_counts_of_64_bits():
    x = awkward(np.random.default_rng(14), 2309, "int16")
    with tuned(SMALL_TILES | {"radix_wide_from": 1000}):
        Calls().check("argsort", stable_order(x), x)


def test_rows_whose_numbers_take_two_digits():
    x = awkward(np.random.default_rng(4), (258, 65), "int8")
    Calls().check("sort", np.sort(x), x)


@across("how", ["digits", "descending", "less"], gpu=["digits"], cpu=["digits"])
def test_each_segment_is_sorted(target, how):
    calls, random = Calls(target), np.random.default_rng(5)
    keywords = {"descending": how == "descending", "less": operator.lt if how == "less" else None}
    for n, segments in [(0, 1), (1, 0), (33, 90), (257, 0), (600, 5), (1031, 300)]:
        x, offsets = awkward(random, n, "int16"), offsets_into(random, n, segments, "int32")
        segment = np.searchsorted(offsets, np.arange(n), "right")
        order = stable_order(segment, -ranks(x) if how == "descending" else x)
        calls.check("sort_pairs", (x[order], order), x, P.counting(), offsets=offsets, **keywords)


@across("descending", [False, True], gpu=[True], cpu=[True])
def test_a_comparison_decides_the_order(target, descending):
    calls, random = Calls(target), np.random.default_rng(6)
    for n in (0, 2, 64, 65, 80, 81, 161, 321, 1031):
        x = awkward(random, n, "uint32")
        expected = x[stable_order(x % 7, descending=descending)]
        calls.check("sort", expected, x, less=lambda a, b: a % 7 < b % 7, descending=descending)


@across("shape", [(5, 30), (3, 131)])
def test_a_comparison_of_tuples_in_rows(target, shape):
    def less(a, b):
        if a[0] != b[0]:
            return a[0] > b[0]
        return a[1] < b[1]

    a, b = np.random.default_rng(7).integers(0, 4, (2, *shape), np.int8)
    Calls(target).check("argsort", stable_order(-a, b), (a, b), less=less)


@across("n", [50, 600], gpu=[600])
def test_tuples_compare_part_by_part(target, n):
    random = np.random.default_rng(8)
    keys = tuple(awkward(random, n, dtype) for dtype in ("bool", "float8_e4m3fn", "int16"))
    values = any_bits(random, n, "float64"), any_bits(random, n, "bool")
    order = stable_order(*keys, descending=True)
    expected = tuple(x[order] for x in keys), tuple(x[order] for x in values)
    Calls(target).check("sort_pairs", expected, keys, values, descending=True)


BITS = ["int32 1", "int8 7", "int8 8", "uint8 8", "int64 9", "uint32 17", "int16 16", "uint64 33"]


@across("case", BITS, gpu=["int64 9"], cpu=["int64 9"])
def test_keys_of_few_bits(target, case):
    calls, random, (dtype, bits) = Calls(target), np.random.default_rng(9), case.split()
    x = random.integers(0, min(2 ** int(bits), np.iinfo(dtype).max + 1), 700).astype(dtype)
    for descending in (False, True):
        order = stable_order(x, descending=descending)
        calls.check("argsort", order, x, bits=int(bits), descending=descending)


NO_ORDERS = {
    "always": lambda a, b: True,
    "less or equal": operator.le,
    "less, with NaNs": operator.lt,
    "a hash": lambda a, b: (T.reinterpret(a, "uint32") * 31 + T.reinterpret(b, "uint32")) % 7 < 3,
}


@across("name", list(NO_ORDERS), gpu=["a hash"], cpu=["less, with NaNs"])
def test_a_comparison_that_is_no_order_keeps_every_item(target, name):
    calls, random = Calls(target), np.random.default_rng(10)
    for n in (37, 64, 65, 333, 1031):
        x = awkward(random, n, "float32")
        out = np.full(n + 2, 12345, np.float32)
        calls.sort(x, less=NO_ORDERS[name], out=out[1:-1])
        assert out[0] == out[-1] == 12345
        assert_same(np.sort(bits_of(out[1:-1])), np.sort(bits_of(x)))


@across("length", [50, 300])
def test_a_row_that_has_no_order_leaves_the_others_sorted(target, length):
    x = np.random.default_rng(11).standard_normal((3, length))
    x[1, ::5] = np.nan
    found = Calls(target).sort(x, less=operator.lt)
    assert_same(found[::2], np.sort(x[::2]))
    assert_same(np.sort(found[1]), np.sort(x[1]))


def check_top_k(calls, x, k, largest):
    order = stable_order(x, descending=largest)[..., :k]
    calls.check("top_k", (along(x, order), order), x, k, largest=largest)


# A shape and k for each way: one block's sort, one or more rounds of a tournament, a whole sort.
WAYS = {
    "short": ((3, 50), 7),
    "round": ((3, 201), 16),
    "rounds": ((1031,), 5),
    "sort": ((2, 99), 17),
}


@across("dtype", SOME_DTYPES, gpu=["bfloat16"])
def test_top_k_has_the_order_of_a_sort(target, dtype):
    calls, random = Calls(target), np.random.default_rng(11)
    for turn, (shape, k) in enumerate(WAYS.values(), SOME_DTYPES.index(dtype)):
        check_top_k(calls, awkward(random, shape, dtype), k, largest=turn % 2 == 0)


@across("way", list(WAYS), gpu=["rounds"], cpu=["rounds"])
def test_top_k_takes_the_first_of_equals(target, way):
    calls, random, (shape, k) = Calls(target), np.random.default_rng(12), WAYS[way]
    rising = np.arange(np.prod(shape)).reshape(shape)
    choices = ([0.0, -0.0], [np.nan, -np.nan], [-np.inf], [1.0] + [0.0] * 200, [1, 2, 3])
    for x in (*(random.choice(some, shape) for some in choices), rising, -rising, rising // 3):
        check_top_k(calls, x.astype(np.float32), k, largest=True)


def test_top_k_of_none_or_all():
    calls, random = Calls(), np.random.default_rng(13)
    for shape, k in [((0,), 0), ((0, 9), 2), ((4, 9), 0), ((1,), 1), ((2, 2, 64), 64), ((65,), 65)]:
        check_top_k(calls, awkward(random, shape, "int8"), k, largest=False)
