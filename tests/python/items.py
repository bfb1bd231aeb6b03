"""Data for the tests of the primitives, plain definitions of them, and a way to call them."""

import contextlib
import itertools

import ml_dtypes
import numpy as np
import pytest

from tilewright import _native
from tilewright import primitives as P

INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
FLOATS = ["float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS]
SOME_DTYPES = ["bool", "int8", "uint64", "float8_e5m2", "bfloat16", "float32"]

# With these, a few thousand items fill many tiles and several levels of every tree.
SMALL_TILES = {
    "map_tile": 512,
    "reduce_threads": 64,
    "reduce_bytes": 16,
    "reduce_blocks": 3,
    "scan_threads": 64,
    "scan_bytes": 16,
    "select_threads": 64,
    "select_bytes": 16,
    "lookback_fan": 2,
    "histogram_threads": 64,
    "histogram_bytes": 16,
    "histogram_blocks": 3,
    "histogram_counters": 256,
    "radix_threads": 256,
    "radix_bytes": 8,
    "radix_window": 2,
    "merge_threads": 32,
    "merge_tile": 40,
    "line_threads": 32,
    "line_items": 64,
    "group_items": 4,
    "task_items": 64,
}
SIZES = (0, 1, 2, 33, 64, 255, 256, 257, 1031, 2309)

_TARGETS = {"cpu": "cpu", "sim90": "sim -arch=sm_90a", "sim80": "sim -arch=sm_80", "cuda": "cuda"}


def across(name, values, gpu=(), cpu=()):
    """Runs a test for each value, in the two simulators by turns.

    Compiling takes longer for the CPU and much longer for a GPU, so those get the values named.
    """
    cases = [("cpu", value) for value in cpu]
    cases += zip(itertools.cycle(("sim90", "sim80")), values)
    cases += [("cuda", value) for value in gpu]
    return pytest.mark.parametrize(
        ("target", name),
        [
            pytest.param(
                _TARGETS[label],
                value,
                id=f"{label}-{value}",
                marks=[pytest.mark.gpu] if label == "cuda" else [],
            )
            for label, value in cases
        ],
    )


_tables = [{}]


@contextlib.contextmanager
def tuned(table):
    """Within this, the primitives have these sizes."""
    _tables.append(table)
    _native.primitives.retune(table)
    try:
        yield
    finally:
        _tables.pop()
        _native.primitives.retune(_tables[-1])


class Calls:
    """The primitives on one target. The simulator interleaves each call differently."""

    def __init__(self, target="sim"):
        self.target = target
        self._seeds = itertools.count()

    def __getattr__(self, name):
        def call(*arguments, **keywords):
            seed = next(self._seeds)
            _native.primitives.simulate(seed, (4, 7, 1, 2, 16)[seed % 5])
            return getattr(P, name)(*arguments, target=self.target, **keywords)

        return call

    def check(self, name, expected, *arguments, bits=True, **keywords):
        """Calls into poisoned arrays; and if they are short, also without any."""
        out = poisoned(expected)
        getattr(self, name)(*arguments, out=out, **keywords)
        assert_same(out, expected, bits)
        for part in leaves(out):
            assert (part.base[:_MARGIN] == 0xA5).all() and (part.base[-_MARGIN:] == 0xA5).all()
        if leaves(expected)[0].size <= 2:
            assert_same(getattr(self, name)(*arguments, **keywords), expected, bits)


def leaves(value):
    return [x for part in value for x in leaves(part)] if isinstance(value, tuple) else [value]


def bits_of(array):
    return np.asarray(array).view(f"u{array.dtype.itemsize}")


_MARGIN = 64


def poisoned(expected):
    """Arrays in which every element differs from the expected one, between margins."""
    if isinstance(expected, tuple):
        return tuple(map(poisoned, expected))
    memory = np.full(expected.nbytes + 2 * _MARGIN, 0xA5, np.uint8)
    out = memory[_MARGIN:-_MARGIN].view(expected.dtype).reshape(expected.shape)
    bits_of(out)[...] = ~expected if expected.dtype == bool else ~bits_of(expected) ^ 1
    return out


def assert_same(result, expected, bits=True):
    """Without `bits`, all NaNs are alike, and so are both zeros."""
    assert isinstance(result, tuple) == isinstance(expected, tuple)
    for ours, theirs in zip(leaves(result), leaves(expected), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        view = bits_of if bits else comparable
        np.testing.assert_array_equal(view(ours), view(theirs))


def comparable(x):
    with np.errstate(invalid="ignore"):
        return x.astype(np.float64) if x.dtype.name in FLOATS else x


def any_bits(random, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return random.random(shape) < 0.5
    return random.integers(0, 256**dtype.itemsize, shape, f"u{dtype.itemsize}").view(dtype)


def _edges(dtype):
    """As bits: both zeros, the extremes, their neighbours, and for floats several NaNs."""
    sign = 1 << (8 * dtype.itemsize - 1)
    low = [0, 1, 2, sign - 1, sign - 2]
    if dtype.name in FLOATS:
        greatest = int(bits_of(np.array(ml_dtypes.finfo(dtype).max, dtype)))
        low += [greatest, greatest + 1, min(greatest + 2, sign - 1)]
    return np.array(low + [sign | x for x in low], f"u{dtype.itemsize}")


def awkward(random, shape, dtype, nan=True):
    """Any bits, of which half come from a few values at the edges, so that there are many ties."""
    x = any_bits(random, shape, dtype)
    if x.dtype != bool:
        edges = random.choice(_edges(x.dtype), shape)
        x = np.where(random.random(shape) < 0.5, edges, bits_of(x)).view(x.dtype)
    if not nan and x.dtype.name in FLOATS:
        x[np.isnan(comparable(x))] = 1
    return x


def summable(random, shape, dtype):
    """Items whose sum is the same in any order."""
    if dtype in FLOATS:
        return random.integers(-3, 4, shape).astype(np.float32).astype(dtype)
    return any_bits(random, shape, dtype)


def in_runs(random, n, dtype, mean):
    """Awkward keys, in runs of about that length."""
    return awkward(random, n + 1, dtype)[np.cumsum(random.random(n) < 1 / mean)]


def heads_of(*keys):
    """Whether each item begins a run."""
    heads = np.arange(len(keys[0])) == 0
    for part in map(comparable, keys):
        heads[1:] |= part[1:] != part[:-1]
    return heads


def offsets_into(random, n, segments, dtype="int64"):
    """Rising offsets, with empty segments and some outside the array."""
    offsets = random.integers(-2 - n // 8, n + n // 8 + 3, segments + 1)
    offsets[random.random(segments + 1) < 0.2] = offsets[0]
    limits = np.iinfo(dtype)
    offsets = np.sort(offsets).clip(limits.min, min(limits.max, 2**62)).astype(dtype)
    offsets[offsets > n + n // 16] = limits.max
    return offsets


def ranks(x):
    """Integers that compare as the items do in a sort."""
    return np.unique(comparable(x).ravel(), return_inverse=True)[1].reshape(x.shape)


def stable_order(*keys, descending=False, axis=-1):
    return np.lexsort([-ranks(k) if descending else ranks(k) for k in reversed(keys)], axis)


def along(x, order, axis=-1):
    return np.take_along_axis(x, order, axis)


def compose(f, g):
    """The affine map that applies `f` and then `g`. It is associative, and does not commute."""
    return f[0] * g[0], f[1] * g[0] + g[1]


def affine_maps(random, shape):
    return any_bits(random, shape, "uint32") | 1, any_bits(random, shape, "uint32")


def composed(maps, heads=None, init=None, exclusive=False):
    """The scan of `compose` over one axis, which starts afresh at `heads`."""
    totals, total = [], None
    for i, item in enumerate(zip(*(part.tolist() for part in maps), strict=True)):
        before = init if i == 0 or (heads is not None and heads[i]) else total
        total = item if before is None else tuple(x % 2**32 for x in compose(before, item))
        totals.append(before if exclusive else total)
    return tuple(np.array(totals, np.uint32).reshape(-1, 2).T.copy())
