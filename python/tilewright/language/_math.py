"""Functions of scalars."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

from tilewright import _native
from tilewright._errors import CompileError
from tilewright.language import _dtypes
from tilewright.language._dtype_names import is_float
from tilewright.language._values import Combine, Expr, Scalar, binary, lanewise, node

_LARGEST = {
    "float4_e2m1fn": 6.0,
    "float8_e4m3fn": 448.0,
    "float8_e5m2": 57344.0,
    "float8_e8m0fnu": 2.0**127,
    "float16": 65504.0,
    "bfloat16": float.fromhex("0x1.fep127"),
    "float32": float.fromhex("0x1.fffffep127"),
    "float64": sys.float_info.max,
}


def _unary(op: str) -> Callable[..., Expr]:
    def function(x: Scalar, dtype: object = None, span: object = None) -> Expr:
        return Expr(_native.unary(op, node(x)))

    function.__name__ = function.__qualname__ = op
    return lanewise(function)


def _binary(name: str, op: str | Combine) -> Callable[..., Any]:
    def function(a: Scalar, b: Scalar, dtype: object = None, span: object = None) -> Any:
        result = binary(op, a, b)
        # On Python's integers it is as good as Python's own, so that the host can use it too.
        on_host = not isinstance(a, Expr) and not isinstance(b, Expr)
        return result._node.constant if on_host and not is_float(result.dtype) else result

    function.__name__ = function.__qualname__ = name
    return lanewise(function)


abs = _unary("abs")
floor = _unary("floor")
ceil = _unary("ceil")
trunc = _unary("trunc")
nearbyint = _unary("round")
sqrt = _unary("sqrt")
rsqrt = _unary("rsqrt")
exp = _unary("exp")
exp2 = _unary("exp2")
exp10 = _unary("exp10")
log = _unary("log")
log2 = _unary("log2")
log10 = _unary("log10")
log1p = _unary("log1p")
sin = _unary("sin")
cos = _unary("cos")
tan = _unary("tan")
asin = _unary("asin")
acos = _unary("acos")
atan = _unary("atan")
sinh = _unary("sinh")
cosh = _unary("cosh")
tanh = _unary("tanh")
asinh = _unary("asinh")
acosh = _unary("acosh")
atanh = _unary("atanh")
erf = _unary("erf")
popcount = _unary("popcount")

min = _binary("min", "min")
max = _binary("max", "max")
pow = _binary("pow", _native.power)
atan2 = _binary("atan2", "atan2")
hypot = _binary("hypot", "hypot")
fmod = _binary("fmod", "fmod")
copysign = _binary("copysign", "copysign")
ceildiv = _binary("ceildiv", _native.ceiling_divide)
floordiv = _binary("floordiv", "/")
floormod = _binary("floormod", "%")
truncdiv = _binary("truncdiv", "truncdiv")
truncmod = _binary("truncmod", "truncmod")
bitwise_and = _binary("bitwise_and", "&")
bitwise_or = _binary("bitwise_or", "|")
bitwise_xor = _binary("bitwise_xor", "^")
shift_left = _binary("shift_left", "<<")
shift_right = _binary("shift_right", ">>")
And = _binary("And", functools.partial(_native.logical, "&"))
Or = _binary("Or", functools.partial(_native.logical, "|"))


@lanewise
def if_then_else(cond: Scalar, t: Scalar, f: Scalar, dtype: object = None) -> Expr:
    """`t` if `cond` holds, else `f`. Only the chosen one is evaluated."""
    return Expr(_native.choose(node(cond), node(t), node(f)))


def Select(condition: Scalar, true_value: Scalar, false_value: Scalar) -> Expr:
    """The same as `if_then_else`."""
    return if_then_else(condition, true_value, false_value)


def clamp(dst: Scalar, min_val: Scalar, max_val: Scalar) -> Any:
    """`dst`, raised to `min_val` and then lowered to `max_val`."""
    return min(max(dst, min_val), max_val)


@lanewise
def sigmoid(x: Scalar, dtype: object = None) -> Expr:
    """`1 / (1 + exp(-x))`, computed in at least 32 bits."""
    value = Expr(node(x))
    result = 1 / (1 + exp(-(value * 1.0 if value.dtype != "float32" else value)))
    return result.astype(value.dtype) if is_float(value.dtype) else result


@lanewise
def round(x: Scalar, rounding_mode: str = "ties-to-even") -> Expr:
    """The nearest whole number. Ties go "ties-to-even" or "ties-away-from-zero"."""
    if rounding_mode not in ("ties-to-even", "ties-away-from-zero"):
        raise CompileError(f"unknown rounding mode {rounding_mode!r}")
    value = Expr(node(x))
    if rounding_mode == "ties-to-even" or not is_float(value.dtype):
        return nearbyint(value)
    whole = trunc(value)
    return if_then_else(abs(value - whole) >= 0.5, whole + copysign(1, value), whole)


@lanewise
def ldexp(x: Scalar, n: Scalar) -> Expr:
    """`x * 2**n`, rounded once."""
    value = Expr(node(x)) if is_float(Expr(node(x)).dtype) else _dtypes.float32(x)
    wide = value if value.dtype.bits >= 32 else _dtypes.float32(value)
    return binary("ldexp", wide, _dtypes.int32(clamp(n, -4096, 4096))).astype(value.dtype)


@lanewise
def clz(x: Scalar) -> Expr:
    """The number of zeros above an integer's highest set bit."""
    value = Expr(node(x))
    if is_float(value.dtype):
        raise CompileError(f"T.clz takes an integer, but got {value.dtype}")
    width = value.dtype.bits
    ones = value.astype(f"uint{width}")
    for level in range(width.bit_length() - 1):
        ones = ones | ones >> ones.dtype(2**level)
    return width - _dtypes.int32(popcount(ones))


@lanewise
def isnan(x: Scalar) -> Expr:
    return binary("!=", x, x)


@lanewise
def isinf(x: Scalar) -> Expr:
    return binary("==", abs(x), math.inf)


@lanewise
def isfinite(x: Scalar) -> Expr:
    return binary("<", abs(x), math.inf)


def infinity(dtype: Any) -> Expr:
    kind = _dtypes.dtype(dtype)
    if not is_float(kind):
        raise CompileError(f"{kind} has no infinity; use T.max_value")
    return kind(math.inf)


def max_value(dtype: Any) -> Expr:
    """The greatest finite value of a type."""
    kind = _dtypes.dtype(dtype)
    return kind(_LARGEST.get(kind) or 2 ** (kind.bits - kind.startswith("int")) - 1)


def min_value(dtype: Any) -> Expr:
    """The most negative finite value of a type."""
    kind = _dtypes.dtype(dtype)
    if kind == "float8_e8m0fnu":
        return kind(0.0)
    return -max_value(kind) if is_float(kind) else ~max_value(kind)
