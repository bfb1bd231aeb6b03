"""Casts, and arithmetic that says how it rounds."""

import math
from typing import Any

from tilewright import _native
from tilewright._errors import CompileError
from tilewright.language import _dtypes, _math
from tilewright.language._bits import reinterpreted
from tilewright.language._dtype_names import is_float
from tilewright.language._dtypes import float32, uint32
from tilewright.language._values import Expr, Lanewise, Scalar, Vector, lanewise, node, nodes

_MODES = ("rn", "rz", "ru", "rd")

# The bits of a mantissa, and the least normal number if it is not that of float32.
_FORMATS = {
    "bfloat16": (7, 0.0),
    "float16": (10, 2.0**-14),
    "float8_e4m3fn": (3, 2.0**-6),
    "float8_e5m2": (2, 2.0**-14),
    "float4_e2m1fn": (1, 1.0),
}


def reinterpret(value: Any, dtype: Any, span: object = None) -> Any:
    """The same bits as another type of the same width. The arguments may come in either order."""
    if isinstance(value, str):
        value, dtype = dtype, value
    return reinterpreted(value, _dtypes.dtype(dtype))


def cast(
    value: Any,
    dtype: Any,
    round: str = "",
    sat: bool = True,
    rbits: Scalar | None = None,
    span: object = None,
) -> Any:
    """`value` as another type. Floats narrow to nearest even, and truncate to integers.

    With `round="rs"`, a float narrows up or down at random, by 32 random bits.
    """
    kind = _dtypes.dtype(dtype)
    if round not in ("", "rn", "rs") or (round == "rs") != (rbits is not None):
        raise CompileError("T.cast rounds to nearest even, or with round='rs' and rbits= at random")
    if not sat and is_float(kind) and kind.bits <= 8:
        raise CompileError(f"a cast to {kind} always saturates")
    if rbits is not None:
        return _at_random(value, kind, uint32(rbits), sat)
    is_tf32 = dtype is _dtypes.tfloat32 or str(dtype).startswith("tfloat32")
    return _to_tf32(kind(value)) if is_tf32 else kind(value)


def Cast(dtype: Any, value: Scalar, span: object = None) -> Any:
    """`cast`, with its arguments the other way round."""
    return cast(value, dtype)


@lanewise
def _to_tf32(x: Expr) -> Expr:
    bits = reinterpret(x, uint32)
    nearest = (bits + 0xFFF + (bits >> 13 & 1)) >> 13 << 13
    return _math.if_then_else(_math.isnan(x), x, reinterpret(nearest, float32))


def _at_random(value: Any, kind: _dtypes.dtype, rbits: Expr, saturates: bool) -> Any:
    """Adds random bits to those that are dropped. Each lane starts at its own share of them."""
    element = kind.with_lanes(1)
    if element not in _FORMATS:
        raise CompileError(
            f"only casts to {', '.join(_FORMATS)} can round at random, not to {kind}"
        )
    if isinstance(value, Lanewise):
        lanes = value._lanes()
        shifts = (lane * 32 // len(lanes) for lane in range(len(lanes)))
        turned = (rbits >> shift | rbits << -shift % 32 for shift in shifts)
        pairs = zip(lanes, turned, strict=True)
        return kind(Vector(_at_random(lane, element, bits, saturates) for lane, bits in pairs))
    kept, least = _FORMATS[element]
    x, dropped = float32(value), 23 - kept
    # A subnormal has the spacing of the least normal numbers, so it is moved among those.
    lift = _math.if_then_else(abs(x) < least, least, 0.0)
    bits = reinterpret(abs(x) + lift, uint32) + (rbits & 2**dropped - 1)
    magnitude = reinterpret(bits >> dropped << dropped, float32) - lift
    if saturates:
        magnitude = _math.min(magnitude, float32(_math.max_value(element)))
    return kind(_math.if_then_else(_math.isnan(x), x, _math.copysign(magnitude, x)))


@lanewise
def _rounded(op: str, mode: str, *operands: Scalar) -> Expr:
    return Expr(_native.rounded(op, mode, nodes(operands)))


def _ieee(op: str, mode: str, *operands: Scalar) -> Expr:
    if mode not in _MODES:
        raise CompileError(f"a rounding mode is one of {', '.join(_MODES)}, not {mode!r}")
    return _rounded(op, mode, *operands)


def fma(x: Scalar, y: Scalar, z: Scalar, rounding_mode: str = "rn") -> Expr:
    """`x * y + z`, rounded once: to nearest, or by "rz", "ru" and "rd" toward zero, up and down."""
    return _ieee("fma", rounding_mode, x, y, z)


def ieee_add(x: Scalar, y: Scalar, rounding_mode: str = "rn") -> Expr:
    """Like the next five, rounds as `fma` does, and is never fused or approximated."""
    return _ieee("add", rounding_mode, x, y)


@lanewise
def _negated(y: Any, x: Any) -> Any:
    """An integer is made a float first, since its own negation may wrap."""
    if isinstance(y, Expr) and not is_float(y.dtype):
        y = _rounded("add", "rn", x, y).dtype(y)
    return -y


def ieee_sub(x: Scalar, y: Scalar, rounding_mode: str = "rn") -> Expr:
    return _ieee("add", rounding_mode, x, _negated(y, x))


def ieee_mul(x: Scalar, y: Scalar, rounding_mode: str = "rn") -> Expr:
    return _ieee("mul", rounding_mode, x, y)


def ieee_fdiv(x: Scalar, y: Scalar, rounding_mode: str = "rn") -> Expr:
    return _ieee("div", rounding_mode, x, y)


def ieee_fsqrt(x: Scalar, rounding_mode: str = "rn") -> Expr:
    return _ieee("sqrt", rounding_mode, x)


def ieee_frsqrt(x: Scalar) -> Expr:
    return _ieee("rsqrt", "rn", x)


def fast_rcp(x: Scalar) -> Expr:
    """Like the next five, as exact as the GPU's own instruction, whatever the kernel's options."""
    return _rounded("div", "approx", 1.0, x)


def fast_exp(x: Scalar) -> Expr:
    return _rounded("exp", "approx", x)


def fast_log2(x: Scalar) -> Expr:
    return _rounded("log2", "approx", x)


def fast_sin(x: Scalar) -> Expr:
    return _rounded("sin", "approx", x)


def fast_cos(x: Scalar) -> Expr:
    return _rounded("cos", "approx", x)


def fast_log(x: Scalar) -> Expr:
    return _rounded("log", "approx", x)


@lanewise
def nextafter(x: Scalar, y: Scalar) -> Expr:
    """The float of `x`'s type that follows it on the way to `y`."""
    start = Expr(node(x)) if is_float(Expr(node(x)).dtype) else float32(x)
    kind = start.dtype
    word = _dtypes.dtype(f"uint{8 * kind.bytes}")
    bits = reinterpret(start, word)
    moved = _math.if_then_else((start < y) == (start > 0), bits + word(1), bits - word(1))
    least = _math.if_then_else(Expr(node(y)) < 0, word(2 ** (kind.bits - 1) + 1), word(1))
    step = reinterpret(_math.if_then_else(start == 0, least, moved), kind)
    same = _math.if_then_else(start == y, kind(y), kind(math.nan))
    return _math.if_then_else((start < y) | (start > y), step, same)
