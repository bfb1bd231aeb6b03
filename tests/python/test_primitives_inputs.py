"""Fused inputs, and the tracing of functions."""

import numpy as np
import pytest
from items import SMALL_TILES, Calls, across, assert_same, awkward, poisoned, stable_order, tuned

import tilewright as tw
import tilewright.language as T
from tilewright import primitives as P

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module", autouse=True)
def _small_tiles():
    with tuned(SMALL_TILES):
        yield


def test_progressions_and_constants(target):
    i = np.arange(600)
    pairs = [
        (P.counting(length=600), i),
        (P.counting(2**40, -3), 2**40 - 3 * i),
        (P.counting(np.uint8(250), -1), (250 - i).astype(np.uint8)),
        (P.counting(2**31 - 5, dtype=T.int32), (2**31 - 5 + i).astype(np.int32)),
        (P.counting(0.1, 0.3), (0.1 + i * 0.3).astype(np.float32)),
        (P.counting(np.int8(1), 0.5), (1 + i * 0.5).astype(np.float32)),
        (P.counting(np.float64(0.1), 0.3), 0.1 + i * 0.3),
        (P.constant(True), i >= 0),
        (P.constant(-0.0), np.full(600, -0.0, np.float32)),
        (P.constant(0.1, dtype="float64"), np.full(600, 0.1)),
        (P.constant(np.float16(0.1)), np.full(600, 0.1, np.float16)),
        (P.constant(2**64 - 1, dtype="uint64"), np.full(600, 2**64 - 1, np.uint64)),
        (np.array(7, np.int16), np.full(600, 7, np.int16)),
    ]
    sequences, expected = zip(*pairs, strict=True)
    Calls(target).check("transform", expected, sequences)


@across("dtype", ["int8", "uint32", "int64", "uint64"], gpu=["int64"], cpu=["int64"])
def test_an_index_outside_an_array_is_reported(target, dtype):
    calls, random = Calls(target), np.random.default_rng(0)
    values, indices = awkward(random, 50, "float16"), random.integers(0, 50, (2, 300), dtype)
    calls.check("transform", values[indices], P.permuted(values, indices))
    for indices[1, 7] in np.array([50, -1, -(2**32) + 99]).astype(dtype):
        with pytest.raises(tw.KernelFault, match=r"'x\.indices' has an index outside 'x\.values'"):
            calls.transform(P.permuted(values, indices))


@pytest.mark.parametrize(
    ("name", "keywords", "text"),
    [
        ("segmented_reduce", {"offsets": np.array([0, 9, 5, 300])}, "'offsets' falls"),
        ("inclusive_scan", {"offsets": np.array([0, 9, 5, 300])}, "'offsets' falls"),
        ("sort", {"offsets": np.array([0, 9, 5, 300])}, "'offsets' falls"),
        ("histogram", {"bins": np.array([0, 9, 5, 300])}, "'bins' falls"),
        ("sort", {"bits": 8}, "a key is negative, or has more than 'bits'=8"),
    ],
)
def test_data_that_breaks_a_promise_is_reported(target, name, keywords, text):
    with pytest.raises(tw.KernelFault, match=text):
        getattr(Calls(target), name)(np.arange(257), **keywords)


def test_inputs_nest(target):
    random = np.random.default_rng(1)
    (a, b), order = random.integers(-9, 9, (2, 1031)), random.permutation(1031)
    backwards = P.permuted(order, P.counting(1030, -1, length=1031))
    pairs = P.permuted((a, P.mapped((b, (P.counting(), P.constant(3))), sum)), backwards)
    expected = (a * (b + np.arange(1031) + 3))[order[::-1]].cumsum()
    Calls(target).check("inclusive_scan", expected, P.mapped(pairs, lambda v: v[0] * v[1]))


def test_an_input_without_a_length_has_that_of_the_one_beside_it():
    calls, x = Calls(), np.int64([4, 4, 0, 0, 0, 9])
    thirds = P.mapped(P.counting(), lambda i: i // 3)
    calls.check("select", np.int64([0, 1, 5]), P.counting(), x)
    calls.check("inclusive_scan", np.int64([1, 2, 1, 2, 3, 1]), P.constant(1), keys=x)
    calls.check("reduce_by_key", (np.int64([0, 1]), np.int64([8, 9])), thirds, x)
    calls.check("unique_by_key", (np.int64([0, 1]), np.int64([4, 0])), thirds, x)
    calls.check("sort_pairs", (np.arange(-5, 1), x[::-1]), P.counting(0, -1), x)


def test_an_array_without_axes_is_one_item():
    calls, table, x = Calls(), np.arange(5), np.array(3)
    calls.check("lower_bound", np.int64(3), table, x)
    calls.check("transform", np.int64(6), P.permuted(P.counting(0, 2), x))
    calls.check("bincount", np.int64([0, 0, 0, 1]), x, 4)


def test_initial_values_dtypes_and_results_nest_as_items_do():
    x, expected = np.arange(5), (np.int8(11), (np.int16(12), np.float32(13)))
    how = {"init": (1, (2, 3)), "dtype": ("int8", ("int16", "float32"))}
    Calls().reduce((x, (x, x)), out=(out := poisoned(expected)), **how)
    assert_same(out, expected)


@pytest.mark.parametrize("name", ["reduce", "argmax", "sort", "argsort", "unique", "transform"])
def test_a_fused_input_gives_what_its_array_would(name):
    random = np.random.default_rng(2)
    x, order = random.integers(0, 9, 700, np.int8), random.permutation(700)
    fused = P.mapped(P.permuted(x, order), lambda v: T.int16(v * 3))
    call = getattr(Calls(), name)
    assert_same(call(fused), call(x[order].astype(np.int16) * 3))


def test_inputs_with_gaps_at_odd_addresses_or_read_only(target):
    calls, x = Calls(target), awkward(np.random.default_rng(3), 2400, "int16")
    x.flags.writeable = False
    for view in (x[1:], x[3:1000], x[::2], x[::-1], np.broadcast_to(x[5], 300)):
        calls.check("inclusive_scan", view.cumsum(dtype=np.int16), view)
    columns = x.reshape(30, 80).T
    calls.check("argsort", stable_order(columns), columns)


def test_a_function_sees_the_current_values_of_its_variables():
    calls, x = Calls(), np.arange(9)

    def passes(v):
        return v < limit

    for limit in (3, 5, 3):
        calls.check("select", x[:limit], x, passes)


def test_a_function_may_branch(target):
    def grade(v):
        if v < 0 or T.isnan(v):
            return -1, 0.0
        if 1 < v <= 2 and v != 1.5:
            return 1, max(v, 1.25)
        return 2, min(v, 4, v * v)

    x = np.float32([-1, np.nan, 1.125, 2, 1.5, 0.5, 3, 9])
    expected = np.int32([-1, -1, 1, 1, 2, 2, 2, 2]), np.float32([0, 0, 1.25, 2, 1.5, 0.25, 3, 4])
    assert_same(Calls(target).transform(x, grade), expected)


def test_products_and_sums_are_not_contracted(target):
    a, b, c = np.random.default_rng(4).standard_normal((3, 600), np.float32)
    Calls(target).check("transform", a * b + c, (a, b, c), lambda v: v[0] * v[1] + v[2])


def count_down(v):
    while v > 0:
        v = v - 1
    return v


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (count_down, "branches too often to be traced"),
        (lambda v: (v, v) if v else v, "returns 2 values on one way through it, and 1 on another"),
        (lambda v: v / 2, "'/' needs a float on one side"),
    ],
)
def test_a_mistake_in_a_function_is_laid_there(function, message):
    with pytest.raises(tw.CompileError, match=r"test_primitives_inputs.py:\d+: .*" + message):
        P.transform(np.arange(3), function, target="sim")


def test_a_python_float_keeps_its_digits_beside_float64():
    calls, x = Calls(), np.array([0.1, 0.2, 0.30000000000000004])
    assert_same(calls.transform((P.constant(0.1), x), lambda v: v[0] * v[1]), 0.1 * x)
    assert_same(calls.lower_bound(x, P.counting(0.1, 0.1, length=3)), np.arange(3))
    assert calls.transform((x.astype("f"), P.constant(0.1)), lambda v: v[1]).dtype == np.float32
