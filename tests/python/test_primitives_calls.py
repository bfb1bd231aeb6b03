"""What all primitives share: scratch memory, repeatable bits, and the checks of arguments."""

import concurrent.futures
import re

import numpy as np
import pytest
from host_kernels import run_python
from items import SMALL_TILES, Calls, across, any_bits, assert_same, tuned

from tilewright import primitives as P

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module", autouse=True)
def _small_tiles():
    with tuned(SMALL_TILES):
        yield


ARGUMENTS = {
    "reduce": (),
    "inclusive_scan": (),
    "run_length_encode": (),
    "sort": (),
    "top_k": (3,),
    "select": (lambda v: v > 0,),
    "partition": (lambda v: v > 0,),
}


@across("name", list(ARGUMENTS), cpu=["inclusive_scan", "sort"])
def test_scratch_memory_needs_no_clearing_and_is_not_overrun(target, name):
    random, call = np.random.default_rng(0), getattr(Calls(target), name)
    arguments = any_bits(random, 1031, "int16"), *ARGUMENTS[name]
    expected, needed = call(*arguments), P.scratch_bytes(call, *arguments)
    assert needed > 0
    for start in (0, 1, 24):
        memory = any_bits(random, needed + 64, "uint8")
        before = memory.copy()
        for _ in range(2):
            assert_same(call(*arguments, scratch=memory[start : start + needed]), expected)
        changed = np.flatnonzero(memory != before)
        assert start <= changed.min() and changed.max() < start + needed
    with pytest.raises(ValueError, match=f"has {needed - 1} bytes, but this call needs {needed}"):
        call(*arguments, scratch=memory[: needed - 1])


def test_a_function_is_asked_for_scratch_memory_only_if_some_is_needed():
    calls, x, sizes = Calls(), np.arange(1031, dtype=np.int16), []

    def allocate(size):
        sizes.append(size)
        return np.full(size // 8 + 1, np.nan)

    calls.check("transform", x, x, scratch=allocate)
    calls.check("sort", x, x[::-1], scratch=allocate)
    assert sizes == [P.scratch_bytes(calls.sort, x)]


def test_measuring_scratch_memory_runs_nothing():
    x, out = np.arange(1031), np.zeros(1031, np.int64)
    assert P.scratch_bytes(P.transform, x, out=out, target="sim") == 0
    assert P.scratch_bytes(P.inclusive_scan, x, out=out, target="sim") > 0
    assert P.scratch_bytes(P.sort, x[:0], target="sim") == 0
    assert not out.any()


def test_bits_depend_neither_on_timing_nor_on_alignment(target):
    calls, memory = Calls(target), np.empty(5010, np.float32)
    x = np.random.default_rng(1).random(5000, np.float32)
    keys, offsets = np.arange(5000) // 3000, np.int64([0, 1700, 5000])

    def totals(x):
        return (
            calls.reduce(x),
            calls.inclusive_scan(x),
            calls.inclusive_scan(x, keys=keys),
            calls.segmented_reduce(x, offsets),
        )

    first = totals(x)
    np.testing.assert_allclose(first[1], x.cumsum(dtype=np.float64), rtol=1e-5)
    for start in (1, 2, 4, 7):
        memory[start : start + 5000] = x
        assert_same(totals(memory[start : start + 5000]), first)


def test_bits_do_not_depend_on_the_number_of_threads():
    code = """
        x = np.random.default_rng(0).standard_normal(300_007, np.float32)
        print(tw.primitives.inclusive_scan(x, target="cpu")[::999].tobytes().hex())
    """
    one, five = (run_python(code, TILEWRIGHT_NUM_THREADS=n) for n in "15")
    assert one == five


def test_threads_call_at_once():
    rows = any_bits(np.random.default_rng(2), (16, 3000), "int16")
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda row: P.sort(row, target="cpu"), rows))
    assert_same(np.stack(results), np.sort(rows))


N, X = np.arange(8), np.arange(8, dtype=np.float32)
ROWS, FROZEN = X.reshape(2, 4), np.frombuffer(bytes(64), np.int64)


def first(a, b):
    return a


WRONG_VALUES = {
    "reduce: 'x' must have one axis, but its shape is (2, 4)": lambda: P.reduce(ROWS),
    "reduce: 'x' has no length": lambda: P.reduce(P.counting()),
    "transform: 'x' has no length": lambda: P.transform((P.constant(1), P.counting())),
    "reduce: 'x' is a tuple of nothing": lambda: P.reduce(()),
    "'x[0]' has shape (8,), but 'x[1]' has (7,)": lambda: P.reduce((N, X[1:])),
    "'keys' has shape (8,), but 'values' has (2, 4)": lambda: P.sort_pairs(N, ROWS),
    "the length of 'x' is negative: -1": lambda: P.reduce(P.counting(length=-1)),
    "'x.values' must have one axis": lambda: P.reduce(P.permuted(ROWS, N)),
    "is 300, which does not fit int8": lambda: P.reduce((N, P.constant(300, dtype="int8"))),
    "'op' is 'mean', but must be a function or one of sum, prod": lambda: P.reduce(X, "mean"),
    "'x' is empty, and a function has no known identity": lambda: P.reduce(X[:0], first),
    "no known identity to begin with; give 'init'": lambda: P.exclusive_scan(X, first),
    "a segment may be empty, and a function has no": lambda: P.segmented_reduce(X, N, first),
    "'init' is 0.5, which does not fit int64": lambda: P.reduce(N, init=0.5),
    "'init' is -1, which does not fit uint64": lambda: P.reduce(N, init=-1, dtype="uint64"),
    "'init' has 2 parts, but the items have 1": lambda: P.reduce(N, init=(0, 0)),
    "'dtype' has 2 parts, but the items have 1": lambda: P.reduce(N, dtype=("int8", "int8")),
    "give 'keys' or 'offsets', not both": lambda: P.inclusive_scan(X, keys=N, offsets=N),
    "'offsets' is empty": lambda: P.segmented_reduce(X, N[:0]),
    "the function of 'x' returns no value": lambda: P.transform(X, lambda v: None),
    "'out' must have shape (8,), not (7,)": lambda: P.sort(X, out=X[1:].copy()),
    "'out' must be dense": lambda: P.sort(X, out=X.repeat(2)[::2]),
    "'out' has 1 arrays, but the items have 2 parts": lambda: P.sort((X, N), out=X.copy()),
    "sort: 'out' overlaps 'x'": lambda: P.sort(X, out=X),
    "inclusive_scan: 'out' overlaps 'x'": lambda: P.inclusive_scan(X[1:], out=X[:-1]),
    "'out' overlaps 'keys'": lambda: P.inclusive_scan(N, keys=N, out=N),
    "'out' overlaps 'x.values'": lambda: P.transform(P.permuted(X, N), out=X),
    "'out' is read-only": lambda: P.sort(N, out=FROZEN),
    "'out' has room for 3 items, but there are 8": lambda: P.unique(N, out=N[:3].copy()),
    "'count' must have shape (), not (8,)": lambda: P.unique(X, count=N),
    "'scratch' must be dense and writable": lambda: P.reduce(N.repeat(99), scratch=FROZEN),
    "'scratch' overlaps 'x'": lambda: P.reduce(x := N.repeat(999), scratch=x),
    "'bits' is 65, but must be from 1 to 64": lambda: P.sort(N, bits=65),
    "'k' is 5, but must be from 0 to the length of a row, 4": lambda: P.top_k(ROWS, 5),
    "which does not fit 64 bits": lambda: P.top_k(X, 2**64),
    "there must be from 1 to 2147483647 bins, not 0": lambda: P.bincount(N, 0),
    "'range' must be finite and rise, but is (1, 1)": lambda: P.histogram(X, 3, (1, 1)),
}
WRONG_TYPES = {
    "reduce: 'x' must be": lambda: P.reduce([1, 2]),
    "sort_pairs: 'keys' must be": lambda: P.sort_pairs([1, 2], N),
    "unique_by_key: 'keys' must be": lambda: P.unique_by_key([1, 2], N),
    "unique: 'count' must be": lambda: P.unique(N, count=3),
    "'values' must be an array, not None": lambda: P.sort_pairs(N, None),
    "'x' must be numbers, not tuples of 2": lambda: P.argmax((N, X)),
    "'start' must be a number, not str": lambda: P.counting("0"),
    "'value' must be a number, not tuple": lambda: P.constant((1, 2)),
    "'x' cannot count in bool": lambda: P.reduce(P.counting(length=2, dtype="bool")),
    "'x.indices' must be integers, not float32": lambda: P.reduce(P.permuted(N, X)),
    "'function' must be a function, not int": lambda: P.mapped(X, 3),
    "'op' must be a function, not int": lambda: P.reduce(X, 3),
    "NumPy's maximum cannot be traced": lambda: P.reduce(X, np.maximum),
    "NumPy's sqrt cannot be traced": lambda: P.transform(X, np.sqrt),
    "'xor' is not defined on float32": lambda: P.reduce(X, "xor"),
    "'op' returns 2 values, but the items have 1": lambda: P.reduce(X, lambda *v: v),
    "'op' returns float32 for items of int64": lambda: P.reduce(N, lambda a, b: a * 0.5),
    "'init' must be a number, not str": lambda: P.reduce(X, init="0"),
    "'dtype' is 'float7', which no primitive takes": lambda: P.reduce(X, dtype="float7"),
    "'offsets' must be integers, not float32": lambda: P.sort(N, offsets=X),
    "'predicate' must return one truth value, not 2": lambda: P.select((N, X), lambda v: v),
    "'predicate' must have one flag for each item, not 2": lambda: P.select(X, (N, N)),
    "'out' must have dtype float32, not int64": lambda: P.sort(X, out=N.copy()),
    "'out' must be a pair": lambda: P.top_k(X, 8, out=X.copy()),
    "'count' must have dtype int64, not float32": lambda: P.unique(N, count=X[:1]),
    "'scratch' must return an array": lambda: P.reduce(N.repeat(99), scratch=lambda size: None),
    "'bits' is for integer keys without 'less'": lambda: P.sort(X, bits=3),
    "'k' must be an integer, not float": lambda: P.top_k(X, 2.0),
    "bincount: 'x' must be integers, not float32": lambda: P.bincount(X, 3),
    "give a number of 'bins' and a 'range', or only their edges": lambda: P.histogram(X, 3),
    "'range' must be a pair of numbers": lambda: P.histogram(X, 3, 1),
    "the items of 'sorted' have 2 parts, but those of 'x' have 1": lambda: P.lower_bound((N, N), N),
    "'target' must be a string, not int": lambda: P.reduce(X, target=0),
}


@pytest.mark.parametrize("message", WRONG_VALUES | WRONG_TYPES)
def test_mistakes(message, settings):
    settings(TARGET="sim")
    with pytest.raises(
        TypeError if message in WRONG_TYPES else ValueError, match=re.escape(message)
    ):
        (WRONG_VALUES | WRONG_TYPES)[message]()
