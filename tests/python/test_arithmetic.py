"""Numbers at the edges: overflow, literals, mixed signs, conversions and degenerate floats."""

import ctypes
import ctypes.util
import math
import platform

import numpy as np
import pytest
from gemms import poisoned

import tilewright as tw
import tilewright.language as T

RANDOM = np.random.default_rng(0)


def mapped(function, target, dtype, *arrays):
    """`function` of the arrays' elements, as a kernel stores it in `dtype`."""
    a, b, n = arrays[0], arrays[-1], len(arrays[0])

    @T.prim_func
    def program(
        A: T.Tensor((n,), a.dtype.name), B: T.Tensor((n,), b.dtype.name), Y: T.Tensor((n,), dtype)
    ):
        with T.Kernel(1):
            for i in T.Parallel(n):
                result = function(*(A[i], B[i])[: len(arrays)])
                Y[i] = result

    y = np.full(n, 99).astype(dtype)
    tw.compile(program, target=target)(a, b, y)
    return y


def any_integers(dtype, count=200):
    limits = np.iinfo(dtype)
    edges = np.array([limits.min, limits.max, 0, 1, limits.max - 1], dtype)
    return np.concatenate([edges, RANDOM.integers(limits.min, limits.max, count - 5, dtype)])


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize(
    "source_of",
    [
        lambda i, n: i * n // (n + 7),
        lambda i, n: i * 48_271 % n,
        lambda i, n: i * 60_001 >> 16,
        lambda i, n: T.min(i * i, n - 1),
        lambda i, n: T.if_then_else(i * n < 40_000 * n, i, 0),
        lambda i, n: (i + 1) * (i + 1) // 2 - i * i // 2,
        lambda i, n: i * i - i * i // 7 * 7,
        lambda i, n: T.abs(i * i - 9) // n,
        lambda i, n: (i * i >> 1 | 1) // n,
        lambda i, n: n + ~(i * i & ~15) // n,
        lambda i, n: (i * n + 5) % (n * n) // n,
    ],
)
def test_an_index_is_exact_though_it_passes_int32_on_its_way(target, source_of, is_dynamic):
    size, stride = 70_000, 139
    n = T.dynamic("n") if is_dynamic else size

    @T.prim_func
    def resample(X: T.Tensor((n,), T.int32), Y: T.Tensor((n // stride,), T.int32)):
        with T.Kernel(T.ceildiv(n // stride, 128)) as b:
            for i in T.Parallel(128):
                place = (b * 128 + i) * stride
                source = source_of(place, n)
                Y[b * 128 + i] = X[source]

    x, y = RANDOM.integers(0, 2**30, size, "int32"), poisoned((size // stride,), "int32")
    tw.compile(resample, target=target)(x, y)
    places = [T.int64(place * stride) for place in range(len(y))]
    np.testing.assert_array_equal(y, x[[int(source_of(place, size)) for place in places]])


def test_an_index_past_int32_does_not_wrap_into_its_tensor(target):
    @T.prim_func
    def program(X: T.Tensor((4,), T.int32), Y: T.Tensor((9,), T.int32)):
        with T.Kernel(1):
            for i in T.Parallel(9):
                Y[i] = X[i * 2**30 + 1]

    x = RANDOM.integers(1, 1000, 4, "int32")
    assert tw.compile(program, target=target, out_idx=-1)(x).tolist() == [x[1]] + [0] * 8


def test_a_product_of_a_dynamic_size_does_not_wrap_into_its_tensor(target):
    n = T.dynamic("n")

    @T.prim_func
    def program(X: T.Tensor((n,), T.int32), step: T.int32, Y: T.Tensor((2, 9), T.int32)):
        with T.Kernel(1):
            tile = T.alloc_shared(1, T.int32)
            for i in T.Parallel(9):
                Y[0, i] = X[i * step + 1]
            for i in range(9):
                T.copy(X[i * step + 1 : i * step + 2], tile)
                T.copy(tile, Y[1, i : i + 1])

    x = RANDOM.integers(1, 1000, 4, "int32")
    y = tw.compile(program, target=target, out_idx=-1)(x, 2**30)
    assert y.tolist() == [[x[1]] + [0] * 8] * 2


def test_a_count_of_elements_is_exact_as_a_float(target):
    @T.prim_func
    def program(rows: T.int32, Y: T.Tensor((1,), T.float32)):
        with T.Kernel(1):
            Y[0] = rows * 1024

    assert tw.compile(program, target=target, out_idx=-1)(3 << 20) == 3 << 30


def test_a_quotient_of_data_is_exact_in_a_subscript(target):
    @T.prim_func
    def program(
        X: T.Tensor((100,), T.int32), at: T.Tensor((2, 64), T.int32), Y: T.Tensor(64, "int32")
    ):
        with T.Kernel(1):
            for i in T.Parallel(64):
                Y[i] = X[at[0, i] * 99_999 // at[1, i]]

    x, y = RANDOM.integers(1, 1000, 100, "int32"), poisoned((64,), "int32")
    at = RANDOM.integers([[10**5], [10**9]], [[10**6], [2 * 10**9]], (2, 64), "int32")
    tw.compile(program, target=target)(x, at, y)
    np.testing.assert_array_equal(y, x[at[0].astype("int64") * 99_999 // at[1]])


def test_a_place_in_a_long_tensor_is_computed_in_int64():
    n = T.dynamic("n", "int64")

    @T.prim_func
    def program(X: T.Tensor((n,), T.int8), page: T.Tensor((1,), T.int32), Y: T.Tensor(8, "int8")):
        with T.Kernel(1):
            for i in T.Parallel(8):
                Y[i] = X[page[0] * 4096 + i]

    x = np.zeros(2**31 + 8192, "int8")  # The system gives it no memory until it is touched.
    x[-4096:][:8] = expected = RANDOM.integers(1, 100, 8)
    y = tw.compile(program, target="cpu", out_idx=-1)(x, np.array([2**19 + 1], "int32"))
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a + 1 > a,
        lambda a, b: a * 2 // 2,
        lambda a, b: (a * 1_103_515_245 + 12_345 >> 16) % 1000,
        lambda a, b: (a + b) // 2,
        lambda a, b: abs(-a) < 0,
    ],
)
def test_data_wraps_as_in_numpy(target, function, dtype):
    a, b = any_integers(dtype), any_integers(dtype)[::-1].copy()
    np.testing.assert_array_equal(mapped(function, target, dtype, a, b), function(a, b))


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64"])
@pytest.mark.parametrize(
    "function", [lambda a, b: a << b, lambda a, b: a >> b, lambda a, b: a // b, lambda a, b: a % b]
)
def test_wide_shifts_and_division_by_zero_are_numpys(target, function, dtype):
    a, b = (
        any_integers(dtype),
        RANDOM.choice([-1, 0, 0, 1, 7, 8, 31, 32, 63, 64], 200).astype(dtype),
    )
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(mapped(function, target, dtype, a, b), function(a, b))


@pytest.mark.parametrize("dtype", ["uint8", "uint32", "uint64"])
def test_unsigned_and_negative_numbers_compare_by_their_values(target, dtype):
    a, b = any_integers(dtype), any_integers(dtype[1:])[::-1].copy()
    assert mapped(lambda a: (a > -1) & (a != -1), target, "bool", a).all()
    np.testing.assert_array_equal(mapped(lambda a: T.max(a, -5), target, dtype, a), a)
    less = mapped(lambda a, b: a < b, target, "bool", a, b)
    np.testing.assert_array_equal(less, a.astype(object) < b.astype(object))


@pytest.mark.parametrize("bits", [8, 32])
@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (lambda s, u: s % u, np.mod),
        (lambda s, u: s // u, np.floor_divide),
        (lambda s, u: T.max(T.min(s, u), -7), lambda s, u: np.clip(s, -7, u)),
        (lambda s, u: s >> (u & 7), lambda s, u: s >> (u & 7)),
        (lambda s, u: T.ceildiv(u, 100), lambda s, u: -(-u // 100)),
        (lambda s, u: T.ceildiv(u, -3), lambda s, u: -(u // 3)),
    ],
)
def test_a_signed_value_keeps_its_sign_beside_an_unsigned_one(target, function, reference, bits):
    s, u = any_integers(f"int{bits}"), any_integers(f"uint{bits}")[::-1] | 1
    expected = reference(s.astype("int64"), u.astype("int64"))
    np.testing.assert_array_equal(mapped(function, target, "int64", s, u), expected)


def test_a_uint64_has_no_negative_divisor():
    with pytest.raises(tw.CompileError, match="a uint64 and the negative number -3"):
        mapped(lambda a: a // -3, "sim", "int64", any_integers("uint64"))


def test_an_integer_beside_a_float16_is_not_rounded_first(target):
    x = RANDOM.uniform(1000, 60_000, 200).astype("float16")
    counts = RANDOM.integers(70_000, 200_000, 200, "int32")
    wide = x.astype("float32")
    np.testing.assert_array_equal(
        mapped(lambda v: v * 100_000, target, "float32", x), wide * 100_000
    )
    chosen = mapped(lambda v: T.if_then_else(v < 0, v, 100_000), target, "float32", x)
    assert (chosen == 100_000).all()
    means = mapped(lambda v, n: v / n, target, "float16", x, counts)
    np.testing.assert_array_equal(means, (wide / counts.astype("float32")).astype("float16"))


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (lambda n: T.if_then_else(n > 5, 0.1, -0.7), lambda n: np.where(n > 5, 0.1, -0.7)),
        (lambda n: n * 0.1, lambda n: n * 0.1),
        (lambda n: T.float64(n) * T.sqrt(2.0), lambda n: n * math.sqrt(2)),
        (lambda n: T.float64(n) * T.sqrt(3), lambda n: n * math.sqrt(3)),
        (lambda n: T.float64(n) * T.float32(0.1), lambda n: n * float(np.float32(0.1))),
    ],
)
def test_literals_keep_their_digits_for_a_float64(target, function, reference):
    n = RANDOM.integers(0, 11, 50, "int32")
    np.testing.assert_array_equal(mapped(function, target, "float64", n), reference(n))


def test_a_float64_is_rounded_once(target):
    halves = np.arange(0x7BFF, dtype="uint16")[::61].view("float16")
    middles = (halves.astype("float64") + np.nextafter(halves, np.float16(np.inf))) / 2
    x = np.concatenate([middles * (1 + 2**-40), -middles * (1 - 2**-40), middles, [1e300, np.nan]])
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(
            mapped(lambda v: v, target, "float16", x), x.astype("float16")
        )
    assert float(T.float16(x[5])) == np.float16(x[5])


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
def test_a_float_stops_at_the_limits_of_an_integer(target, source, dtype):
    x, limits = np.array([np.nan, np.inf, 1e30, -np.inf, -1e30, 2.9], source), np.iinfo(dtype)
    expected = [0, limits.max, limits.max, limits.min, limits.min, 2]
    assert mapped(lambda v: v, target, dtype, x).tolist() == expected


@pytest.mark.parametrize("through_tile", [False, True])
def test_any_byte_but_zero_is_true(target, through_tile):
    @T.prim_func
    def program(X: T.Tensor((256,), T.bool), Y: T.Tensor((256,), T.int32)):
        with T.Kernel(1, threads=32):
            tile = T.alloc_shared((256,), T.bool)
            T.copy(X, tile)
            for i in T.Parallel(256):
                flag = (tile if through_tile else X)[i]
                Y[i] = flag + 2 * ~flag

    x = RANDOM.choice(np.array([0, 1, 2, 128, 255], "uint8"), 256)
    y = tw.compile(program, target=target, out_idx=-1)(x.view("bool"))
    np.testing.assert_array_equal(y, np.where(x, 1, 2))


@pytest.mark.parametrize("by_selects", [False, True])
def test_a_clamp_is_compared_with_its_bound(target, by_selects):
    """ptxas fuses the two into an instruction that tests something else."""

    def marked(x, bound):
        within = T.if_then_else(x < 0, 0, T.if_then_else(x > bound, bound, x))
        clamped = within if by_selects else T.max(0, T.min(bound, x))
        return T.if_then_else(clamped == bound, -1, clamped)

    x, bounds = np.arange(-50, 150, dtype="int32"), np.full(200, 64, "int32")
    expected = np.where(x >= 64, -1, np.maximum(x, 0))
    np.testing.assert_array_equal(mapped(marked, target, "int32", x, bounds), expected)
    np.testing.assert_array_equal(mapped(lambda x: marked(x, 64), target, "int32", x), expected)


@pytest.mark.parametrize("negated", [lambda x: -x, abs, lambda x: x * 65535])
def test_the_least_int16_stays_negative(target, negated):
    """ptxas forgets to wrap its negation."""

    def is_positive(x):
        y = T.int16(negated(x))
        return T.int64(T.max(T.int32(y), 1)) == T.int64(y)

    x = any_integers("int16")
    expected = negated(x.astype("int64")).astype("int16") > 0
    np.testing.assert_array_equal(mapped(is_positive, target, "bool", x), expected)


@pytest.mark.parametrize("negated", [lambda x: -x, lambda x: x - (x + x), lambda x: ~x + 1])
@pytest.mark.parametrize(
    ("choose", "reference"),
    [
        (T.max, np.maximum),
        (T.min, np.minimum),
        (lambda a, b: T.if_then_else(a > b, a, b), np.maximum),
    ],
)
def test_a_negation_keeps_its_sign_among_three(target, negated, choose, reference):
    """ptxas fuses two maxima into an instruction that cannot negate."""
    x, y = RANDOM.integers(-99, 99, (2, 256), "int32")
    chosen = mapped(lambda x, y: choose(choose(negated(x), y), y ^ 21), target, "int32", x, y)
    np.testing.assert_array_equal(chosen, reference(reference(-x, y), y ^ 21))


def test_the_compiler_cannot_undo_what_hides_a_negation(target):
    """By cancelling two hidden zeros, or by learning one's value from a test."""

    @T.prim_func
    def program(X: T.Tensor((2, 64), T.int32), Y: T.Tensor((3, 64), T.int32)):
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            x, y = X[0, t], X[1, t]
            a, b = T.alloc_var(T.int32, T.truncmod(x, 4)), T.alloc_var(T.int32, x - y)
            c = T.alloc_var(T.int32, T.if_then_else(y > 0, x, 0))
            if a != 4:
                a = T.max(0, T.abs(a))
            if T.reinterpret(T.uint32(c), T.int32) == c:
                c = T.max(T.if_then_else(c > -31, c, 1), T.abs(c))
            Y[0, t], Y[1, t], Y[2, t] = a, T.max(T.max(-b, y), y ^ 21), c

    x, y = data = RANDOM.integers(-99, 99, (2, 64), "int32")
    expected = abs(x) % 4, np.maximum.reduce([y - x, y, y ^ 21]), abs(x) * (y > 0)
    np.testing.assert_array_equal(tw.compile(program, target=target, out_idx=1)(data), expected)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_an_unsigned_negation_wraps(target, dtype):
    x = any_integers(dtype)
    y = np.where(x % 2, -x, x)
    np.testing.assert_array_equal(mapped(lambda x, y: -x == y, target, "bool", x, y), -x == y)


def test_a_negation_wraps_to_int8(target):
    x = any_integers("int64")
    positive = mapped(lambda x: T.max(T.int8(x * 255), 0), target, "int32", x)
    np.testing.assert_array_equal(positive, np.maximum((-x).astype("int8"), 0))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_clamp_to_the_unit_interval_ignores_nan(target, dtype):
    x = np.array([np.nan, -1, 0.5, 2] * 8, dtype)
    clamped = mapped(lambda x: T.max(0.0, T.min(1.0, x)), target, dtype, x)
    np.testing.assert_array_equal(clamped, [1, 0, 0.5, 1] * 8)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
def test_the_least_integer_is_its_own_absolute_value(target, dtype):
    x = any_integers(dtype)
    np.testing.assert_array_equal(mapped(lambda x: T.abs(x) < 0, target, "bool", x), abs(x) < 0)


def test_data_that_wrapped_once_may_wrap_again(target):
    def grows(x):
        y = T.max(x - 4, 8)
        return T.min(y, y + 4) == y

    x = np.arange(-(2**31), 64 - 2**31).astype("int32")
    y = np.maximum(x - 4, 8)
    np.testing.assert_array_equal(mapped(grows, target, "bool", x), y + 4 > y)


def test_a_truth_value_picks_an_element(target):
    """GCC 12 takes such an index from a mask, in which true is -1."""

    @T.prim_func
    def program(X: T.Tensor((64,), T.int8), Y: T.Tensor((64,), T.int32)):
        with T.Kernel(1, threads=32):
            tile = T.alloc_shared((64,), T.int8)
            T.copy(X, tile)
            for i in T.Parallel(64):
                Y[i] = tile[T.int32(tile[i] > 20)]

    x = RANDOM.permutation(64).astype("int8") + 1
    y = tw.compile(program, target=target, out_idx=-1)(x)
    np.testing.assert_array_equal(y, x[(x > 20).astype(int)])


FUNCTIONS = {
    name: getattr(np, name)
    for name in "abs floor ceil trunc sqrt exp exp2 log log2 log1p sin cos tanh".split()  # noqa: SIM905
} | {
    "isnan": np.isnan,
    "isinf": np.isinf,
    "isfinite": np.isfinite,
    "round": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


def degenerate(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.smallest_normal / 2, limits.smallest_normal]
    sizes += [limits.eps, 0.5, 1, 2.5, 11, 88, 89, 100, 104, 709, 740, limits.max, np.inf]
    return np.array([np.nan, *sizes, *(-size for size in sizes)], dtype)


def assert_as_near_as_can_be(result, expected):
    limits = np.finfo(result.dtype)
    expected = expected.astype(result.dtype)
    np.testing.assert_allclose(result, expected, 4 * limits.eps, 2 * limits.smallest_subnormal)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_functions_of_degenerate_floats(target, dtype):
    x = degenerate(dtype)

    def store_all(X, Y, i):
        for row, name in enumerate(FUNCTIONS):
            Y[row, i] = getattr(T, name)(X[i])

    @T.prim_func
    def program(X: T.Tensor(x.shape, dtype), Y: T.Tensor((len(FUNCTIONS), len(x)), dtype)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(len(x)):
                store_all(X, Y, i)

    y = tw.compile(program, target=target, out_idx=-1)(x)
    with np.errstate(all="ignore"):
        for result, (name, reference) in zip(y, FUNCTIONS.items(), strict=True):
            # As in torch, a sigmoid is zero once its exponential has overflowed.
            wide = np.promote_types(dtype, "float32") if name == "sigmoid" else "float64"
            assert_as_near_as_can_be(result, reference(x.astype(wide)))


@pytest.mark.parametrize(
    ("function", "reference"),
    [(T.pow, np.power), (T.copysign, np.copysign), (T.min, np.fmin), (T.max, np.fmax)],
)
def test_functions_of_two_degenerate_floats(target, function, reference):
    a, b = (part.ravel() for part in np.meshgrid(*[degenerate("float32")] * 2))
    with np.errstate(all="ignore"):
        expected = reference(a.astype("float64"), b)
        assert_as_near_as_can_be(mapped(function, target, "float32", a, b), expected)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it sets the bits of MXCSR")
@pytest.mark.parametrize("bits", [0x8040, 0x6000], ids=["flushing", "toward zero"])
def test_the_hosts_floating_point_mode_changes_nothing(target, bits):
    libm, usual = ctypes.CDLL(ctypes.util.find_library("m")), (ctypes.c_uint32 * 8)()
    x = np.concatenate([RANDOM.random(100) * 1e-39, RANDOM.random(100)]).astype("float32")
    expected = (x + np.float32(1e-40)) / np.float32(3)
    libm.fegetenv(usual)
    odd = (ctypes.c_uint32 * 8)(*usual[:7], usual[7] | bits)
    libm.fesetenv(odd)
    try:
        y = mapped(lambda v: (v + 1e-40) / 3, target, "float32", x)
        libm.fegetenv(odd)
    finally:
        libm.fesetenv(usual)
    assert odd[7] & bits == bits
    np.testing.assert_array_equal(y, expected)
