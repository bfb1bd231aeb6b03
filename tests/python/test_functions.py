"""The rarer functions of scalars, and the ways to round."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from elementwise import T, apply, bits

import tilewright as tw

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

RANDOM = np.random.default_rng(17)
SPECIAL = [0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan, 1e-40, 3e38]


def numbers(dtype, count=300, spread=2.0):
    usual = RANDOM.standard_normal(count) * np.exp(RANDOM.standard_normal(count) * spread)
    return RANDOM.permutation(np.concatenate([usual, SPECIAL * 8])).astype(dtype)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_functions_of_the_c_library(target, dtype):
    names = ["tan", "sinh", "cosh", "log10", "hypot", "fmod"]
    references = {name: getattr(np, name) for name in names}
    inverses = ["sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2"]
    references |= {f"a{name}": getattr(np, f"arc{name}") for name in inverses}
    references["exp10"] = lambda x: 10**x
    x, y = numbers(dtype), numbers(dtype)
    count = len(references)

    def pick(which, a, b):
        result = a
        for number, name in enumerate(references):
            operands = (a, b) if name in ("hypot", "fmod", "atan2") else (a,)
            result = T.if_then_else(which == number, getattr(T, name)(*operands), result)
        return result

    which = np.repeat(np.arange(count, dtype="int32"), len(x))
    results = apply(target, pick, dtype, which, np.tile(x, count), np.tile(y, count))
    for (name, reference), result in zip(
        references.items(), results.reshape(count, -1), strict=True
    ):
        operands = [each.astype("float64") for each in (x, y)][: getattr(reference, "nin", 1)]
        info = np.finfo(dtype)
        expected = reference(*operands).astype(dtype)
        np.testing.assert_allclose(result, expected, 6 * info.eps, info.tiny, err_msg=name)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_ldexp_and_nextafter_are_exact(target, dtype):
    x, y = numbers(dtype), numbers(dtype)
    n = RANDOM.integers(-1.2 * np.finfo(dtype).maxexp, 1.2 * np.finfo(dtype).maxexp, len(x))
    n[:2] = -(2**40), 2**40
    expected = np.ldexp(x, n.clip(-9999, 9999))
    np.testing.assert_array_equal(bits(apply(target, T.ldexp, dtype, x, n)), bits(expected))
    np.testing.assert_array_equal(apply(target, T.nextafter, dtype, x, y), np.nextafter(x, y))


def rounded(exact, dtype, mode):
    """A fraction as a float, from the two that are around it."""
    kind = np.dtype(dtype).type
    near = kind(float(exact))
    around = [np.nextafter(near, kind(-math.inf)), near, np.nextafter(near, kind(math.inf))]
    down = max(each for each in around if Fraction(float(each)) <= exact)
    up = min(each for each in around if Fraction(float(each)) >= exact)
    if mode == "rn":
        error = {each: abs(Fraction(float(each)) - exact) for each in (down, up)}
        return min(error, key=lambda each: (error[each], bits(np.array([each]))[0] % 2))
    return {"ru": up, "rd": down, "rz": down if exact > 0 else up}[mode]


def root(x):
    return Fraction(math.isqrt(int(x * 4**200)), 2**200)


OPERATIONS = {
    "ieee_add": lambda a, b: a + b,
    "ieee_sub": lambda a, b: a - b,
    "ieee_mul": lambda a, b: a * b,
    "ieee_fdiv": lambda a, b: a / b,
    "ieee_fmaf": lambda a, b, c: a * b + c,
    "ieee_frcp": lambda a: 1 / a,
    "ieee_fsqrt": root,
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", OPERATIONS)
def test_directed_rounding(target, name, dtype):
    exact, modes = OPERATIONS[name], ["rn", "rz", "ru", "rd"]
    arity = exact.__code__.co_argcount
    data = RANDOM.standard_normal((arity, 64)).astype(dtype)
    data = np.abs(data) if name == "ieee_fsqrt" else data

    @T.prim_func
    def program(X: T.Tensor((arity, 64), dtype), Y: T.Tensor((4, 64), dtype)):
        with T.Kernel(1):
            for i in T.Parallel(64):
                operands = [X[k, i] for k in range(arity)]
                Y[0, i], Y[1, i], Y[2, i], Y[3, i] = (
                    getattr(T, name)(*operands, mode) for mode in modes
                )

    kernel = tw.compile(program, target=target, out_idx=-1, compile_flags=["--use_fast_math"])
    values = [exact(*(Fraction(float(x)) for x in column)) for column in data.T]
    expected = [[rounded(value, dtype, mode) for value in values] for mode in modes]
    np.testing.assert_array_equal(kernel(data), expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_fma_of_narrow_floats_rounds_once(target, dtype):
    kind = np.float16 if dtype == "float16" else ml_dtypes.bfloat16
    # These products lie halfway between two floats, and the addend is far below float32's last bit.
    a = (
        1 + RANDOM.integers(0, 8, 256) * 2 * ml_dtypes.finfo(kind).eps + ml_dtypes.finfo(kind).eps
    ).astype(kind)
    b = np.full(256, 1.5 * 1024, kind)
    c = (RANDOM.choice([-1, 1], 256) * 2.0**-20).astype(kind)
    a[128:], b[128:], c[128:] = RANDOM.standard_normal((3, 128))
    exact = [
        Fraction(float(x)) * Fraction(float(y)) + Fraction(float(z))
        for x, y, z in zip(a, b, c, strict=True)
    ]
    expected = np.array([rounded(value, kind, "rn") for value in exact], kind)
    twice = (a.astype("float32") * b.astype("float32") + c.astype("float32")).astype(kind)
    assert (twice != expected).any()
    np.testing.assert_array_equal(bits(apply(target, T.fma, dtype, a, b, c)), bits(expected))


def test_an_ieee_product_is_never_fused(target):
    a, b = RANDOM.standard_normal((2, 256), "float32")
    result = apply(target, lambda x, y, z: T.fmul(x, y) + z, "float32", a, b, -(a * b))
    np.testing.assert_array_equal(result, 0)


def test_the_rounded_reciprocal_root(target):
    x = np.abs(RANDOM.standard_normal(256, "float32"))
    expected = [rounded(1 / root(Fraction(float(each))), "float32", "rn") for each in x]
    np.testing.assert_array_equal(apply(target, T.ieee_frsqrt, "float32", x), expected)


@pytest.mark.parametrize(
    "name", ["exp", "exp10", "log", "log2", "log10", "sin", "cos", "tan", "rcp"]
)
def test_fast_functions_are_near(target, name):
    function = T.fast_rcp if name == "rcp" else getattr(T, f"__{name}")
    reference = {"rcp": np.reciprocal, "exp10": lambda x: 10**x}.get(name) or getattr(np, name)
    x = RANDOM.uniform(0.01, 1.3, 256).astype("float32")
    np.testing.assert_allclose(apply(target, function, "float32", x), reference(x), 1e-5, 2e-6)


def test_an_integer_is_subtracted_as_a_float(target):
    @T.prim_func
    def program(X: T.Tensor((2,), T.uint32), Z: T.Tensor((2,), T.int8), Y: T.Tensor((2, 2))):
        with T.Kernel(1):
            for i in T.Parallel(2):
                Y[0, i], Y[1, i] = T.ieee_sub(0.5, X[i]), T.ieee_sub(0.5, Z[i])

    x, z = np.array([0, 3], "uint32"), np.array([-128, 5], "int8")
    y = tw.compile(program, target=target, out_idx=-1)(x, z)
    np.testing.assert_array_equal(y, [[0.5, -2.5], [128.5, -4.5]])


def test_narrow_floats_have_no_directed_rounding():
    with pytest.raises(tw.CompileError, match="only float32 and float64 can be rounded by 'rz'"):
        apply("cpu", lambda x: T.ieee_add(x, x, "rz"), "float16", numbers("float16"))


@pytest.mark.parametrize("dtype", ["uint8", "int32", "uint32", "int64"])
def test_counts_of_bits(target, dtype):
    width = 8 * np.dtype(dtype).itemsize
    shifts = RANDOM.integers(0, width, (2, 256)).astype("uint64")
    raw = (RANDOM.integers(0, 2**width, 256, "uint64") >> shifts[0] << shifts[1]) & np.uint64(
        2**width - 1
    )
    x = raw.astype(dtype)
    assert apply(target, T.clz, "int32", x).tolist() == [width - int(n).bit_length() for n in raw]
    lowest = [(int(n) & -int(n)).bit_length() for n in raw]
    assert apply(target, T.__ffs, "int32", x).tolist() == lowest


def test_the_nth_set_bit(target):
    mask = RANDOM.integers(0, 2**32, 512, "uint32")
    base, offset = RANDOM.integers([[0], [-12]], [[32], [13]], (2, 512), "int32")

    def expected(mask, base, offset):
        places = range(base, 32) if offset > 0 else range(base, -1, -1) if offset else [base]
        found = [place for place in places if mask >> place & 1]
        return (found + [2**32 - 1] * 13)[max(abs(offset) - 1, 0)]

    result = apply(target, T.__fns, "uint32", mask, base, offset)
    assert result.tolist() == list(map(expected, mask.tolist(), base.tolist(), offset.tolist()))


def test_symmetric_clamp(target):
    x = numbers("float32")
    result = apply(target, lambda x: T.clamp_symmetric(x, 1.5), "float32", x)
    np.testing.assert_array_equal(bits(result), bits(x.clip(-1.5, 1.5)))


def test_exponents_widen_exactly(target):
    every = np.arange(256, dtype="uint8").view(ml_dtypes.float8_e8m0fnu)
    result = apply(target, lambda x: x * 1, "float32", every)
    np.testing.assert_array_equal(result, every.astype("float32"))


def test_a_cast_to_an_exponent_rounds_up_and_saturates(target):
    powers = np.float32(2) ** np.arange(-130, 128, dtype="float32")
    x = np.concatenate(
        [numbers("float32", spread=20), powers, np.nextafter(powers, np.float32(math.inf))]
    )
    expected = np.ceil(np.log2(np.abs(x.astype("float64")))).clip(-127, 127) + 127
    result = apply(target, T.float8_e8m0fnu, "float8_e8m0fnu", x).view("uint8")
    np.testing.assert_array_equal(result, np.where(np.isnan(x), 255, expected))


@pytest.mark.parametrize(
    "dtype", ["bfloat16", "float16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"]
)
def test_stochastic_rounding_picks_a_neighbour_without_bias(target, dtype):
    kind = getattr(ml_dtypes, dtype, np.float16)
    info, draws = ml_dtypes.finfo(kind), 2048
    values = np.array(
        [1.3, -2.7, 0.6 * float(info.smallest_normal), 2, 3.39e38, math.nan], "float32"
    )
    noise = RANDOM.integers(0, 2**32, draws * len(values), "uint32")
    narrow = lambda x, r: T.cast(x, dtype, round="rs", rbits=r)  # noqa: E731
    results = apply(target, narrow, "float32", values.repeat(draws), noise).reshape(-1, draws)
    for value, row in zip(values[:3], results.astype("float64"), strict=False):
        low, high = np.unique(row)
        assert np.nextafter(kind(low), kind(high)) == kind(high) and low < value < high
        assert abs(row.mean() - value) < 2 * (high - low) / math.sqrt(draws)
    np.testing.assert_array_equal(results[3], 2)
    np.testing.assert_array_equal(results[4], float(info.max))
    assert dtype == "float4_e2m1fn" or np.isnan(results[5]).all()


def test_a_cast_to_tf32_rounds_to_nearest(target):
    x = RANDOM.uniform(0.1, 100, 256).astype("float32")
    result = apply(target, lambda x: T.cast(x, T.tfloat32, round="rn", sat=False), "float32", x)
    np.testing.assert_array_equal(result, x.astype("float16"))
