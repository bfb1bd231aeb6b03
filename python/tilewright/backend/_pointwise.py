"""Operators that make each element from those at the same place."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch

from tilewright._native import graph as native
from tilewright.backend._arrays import Array, F, Indices, Result, translates
from tilewright.backend._scalars import Operand, Scalar, computed, where
from tilewright.backend._sizes import hint

aten, prims = torch.ops.aten, torch.ops.prims


def _overloads(*names: str) -> list[Any]:
    kinds = "default", "Tensor", "Scalar", "Tensor_mode", "Scalar_mode", "Tensor_Scalar"
    packets = [getattr(aten, name) for name in names]
    return [
        getattr(packet, kind) for packet in packets for kind in kinds if kind in packet.overloads()
    ]


def _pointwise(*operators: Any, when: Callable[..., Any] | None = None) -> Callable[[F], F]:
    """The function gets its positional arguments in the type of the result; bools as int32."""

    def register(function: F) -> F:
        @translates(*operators, when=when, takes_floats=when is None)
        def translate(out: Result, *args: Any, **named: Any) -> Array:
            dtype = "int32" if out.dtype == torch.bool else computed(out.dtype)

            def element(at: Indices) -> Any:
                def read(x: Any) -> Any:
                    return x if isinstance(x, str | None) else out.element(x, at).to(dtype)

                return function(*map(read, args), **{key: read(x) for key, x in named.items()})

            return out.define(element)

        return function

    return register


def _compare(test: Callable[..., Scalar], out: Result, *operands: Any) -> Array:
    """Its operands are rounded, so that a value equals a stored copy of itself."""
    examples = [
        x.fake if isinstance(x, Array) else 1.0 if isinstance(x, float) else 1 for x in operands
    ]
    common = torch.result_type(examples[0], examples[-1])
    return out.define(
        lambda at: test(*(out.element(x, at, computed(common)).rounded(common) for x in operands))
    )


def _logical(test: Callable[..., Scalar], out: Result, *operands: Array) -> Array:
    return out.define(lambda at: test(*(x[at].to("bool") for x in operands)))


def _stepwise(name: str, out: Result, x: Array) -> Array:
    return out.define(lambda at: x[at].rounded(x.dtype).apply(name))


def sigmoid(x: Scalar) -> Scalar:
    return Scalar(native.ratio(x.like(1).term, (1 + (-x).exp()).term))


def _expm1(x: Scalar) -> Scalar:
    """Near 0, the errors of the power and of its logarithm cancel."""
    power = x.exp()
    near = where(power.eq(1), x, (power - 1) * x / power.apply("log"))
    return where(abs(x) < 1, near, power - 1)


def _integer_division(name: str, a: Scalar, b: Scalar) -> Scalar:
    """A processor traps on a divisor of 0, and may on one of -1."""
    if a.dtype == "uint8":
        return a.apply(name, where(b.eq(0), 1, b))
    usual = a.apply(name, where(b.eq(0) | b.eq(-1), 1, b))
    return where(b.eq(-1), -a, usual) if name in ("/", "truncdiv") else usual


def _fmod(a: Scalar, b: Scalar) -> Scalar:
    return a.apply("fmod", b) if a.is_float else _integer_division("truncmod", a, b)


def _needs_borrow(rest: Scalar, b: Scalar) -> Scalar:
    return rest.ne(0) & (rest < 0).ne(b < 0)


def _remainder(a: Scalar, b: Scalar) -> Scalar:
    if not a.is_float:
        return _integer_division("%", a, b)
    rest = _fmod(a, b)
    return where(_needs_borrow(rest, b), rest + b, rest)


def _divide(a: Scalar, b: Scalar, rounding_mode: str | None = None) -> Scalar:
    if rounding_mode is None:
        return a / b
    if not a.is_float:
        return _integer_division("/" if rounding_mode == "floor" else "truncdiv", a, b)
    if rounding_mode == "trunc":
        return (a / b).apply("trunc")
    rest = _fmod(a, b)
    whole = ((a - rest) / b - _needs_borrow(rest, b)).apply("round")
    return where(b.eq(0), a / b, whole.apply("copysign", a / b))


def _clamp(x: Scalar, min: Scalar | None = None, max: Scalar | None = None) -> Scalar:
    x = x if min is None else x.apply("max", min)
    return x if max is None else x.apply("min", max)


def _gelu(x: Scalar, approximate: str = "none") -> Scalar:
    if approximate == "tanh":
        return x * sigmoid(
            x * (math.sqrt(8 / math.pi) + x * x * (0.044715 * math.sqrt(8 / math.pi)))
        )
    return 0.5 * x * (1 + (x * math.sqrt(0.5)).apply("erf"))


def _elu(x: Scalar, alpha: Operand = 1, scale: Operand = 1, input_scale: Operand = 1) -> Scalar:
    return where(x > 0, x, _expm1(x * input_scale) * alpha) * scale


def _scaled(x: Scalar, alpha: Scalar | None) -> Scalar:
    return x if alpha is None else x * alpha


def _by_name(name: str) -> Callable[..., Scalar]:
    return lambda x, *other: x.apply(name, *other)


_FUNCTIONS: dict[str, Callable[..., Scalar]] = {
    **{name: _by_name(name) for name in ("abs", "neg", "sqrt", "rsqrt", "exp", "exp2", "erf")},
    **{name: _by_name(name) for name in ("log", "log2", "log10", "log1p", "atan2", "hypot")},
    **{
        a + name + h: _by_name(a + name + h)
        for name in ("sin", "cos", "tan")
        for a in ("", "a")
        for h in ("", "h")
    },
    "copysign": _by_name("copysign"),
    "minimum": _by_name("min"),
    "maximum": _by_name("max"),
    "fmin": lambda a, b: where(b.isnan() | (a < b), a, b),
    "fmax": lambda a, b: where(b.isnan() | (a > b), a, b),
    "add": lambda a, b, alpha=None: a + _scaled(b, alpha),
    "sub": lambda a, b, alpha=None: a - _scaled(b, alpha),
    "mul": operator.mul,
    "div": _divide,
    "fmod": _fmod,
    "remainder": _remainder,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "__lshift__": operator.lshift,
    "__rshift__": operator.rshift,
    "bitwise_left_shift": operator.lshift,
    "bitwise_right_shift": operator.rshift,
    "reciprocal": lambda x: 1 / x,
    "expm1": _expm1,
    "sign": lambda x: x.like(x > 0) - (x < 0),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "hardtanh": lambda x, min_val=-1, max_val=1: _clamp(x, min_val, max_val),
    "relu": lambda x: x.apply("max", 0),
    "leaky_relu": lambda x, negative_slope=0.01: where(x > 0, x, x * negative_slope),
    "elu": _elu,
    "sigmoid": sigmoid,
    "silu": lambda x: x * sigmoid(x),
    "silu_backward": lambda grad, x: grad * sigmoid(x) * (1 + x * (1 - sigmoid(x))),
    "gelu": _gelu,
}
for _name, _function in _FUNCTIONS.items():
    _pointwise(*_overloads(_name))(_function)
_pointwise(
    aten.pow.Tensor_Tensor,
    aten.pow.Scalar,
    when=lambda a, b: torch.result_type(a, b).is_floating_point,
)(_by_name("pow"))

_TESTS: dict[str, Callable[..., Scalar]] = {
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
    **{name: getattr(Scalar, name) for name in ("eq", "ne", "isnan", "isinf")},
}
for _name, _function in _TESTS.items():
    translates(*_overloads(_name))(partial(_compare, _function))
for _name, _operator in {"and": "&", "or": "|", "xor": "^", "not": "not"}.items():
    translates(*_overloads(f"logical_{_name}"))(partial(_logical, _by_name(_operator)))
for _name in ("floor", "ceil", "trunc", "round"):
    translates(getattr(aten, _name).default)(partial(_stepwise, _name))


@translates(aten.div.Tensor, aten.div.Scalar, takes_floats=True)
def _true_divide(out: Result, a: Any, b: Any) -> Array:
    """On a GPU torch multiplies by a number's reciprocal."""
    if out.fake.is_cuda and isinstance(b, int | float) and b != 0:
        return out.define(lambda at: out.element(a, at) * (1 / b))
    return out.define(lambda at: out.element(a, at) / out.element(b, at))


@translates(aten.bitwise_not.default)
def _bitwise_not(out: Result, x: Array) -> Array:
    return out.define(lambda at: ~x[at])


def _is_usual_power(x: torch.Tensor, exponent: Any) -> bool:
    return (
        x.is_floating_point()
        or isinstance(exponent, float)
        or (type(exponent) is int and 0 <= exponent <= 64)
    )


@translates(aten.pow.Tensor_Scalar, when=_is_usual_power)
def _power(out: Result, x: Array, exponent: Any) -> Array:
    def element(at: Indices) -> Scalar:
        base = out.element(x, at)
        if not isinstance(exponent, torch.SymInt):
            if abs(exponent) == 0.5:
                return base.apply("sqrt" if exponent > 0 else "rsqrt")
            if not base.is_float or exponent in (-2, -1, 0, 1, 2, 3, 4):
                whole: Scalar = reduce(operator.mul, [base] * abs(int(exponent)) or [base.like(1)])
                return whole if exponent >= 0 else 1 / whole
        return base.apply("pow", out.element(exponent, at))

    return out.define(element)


@translates(aten.where.self)
def _where(out: Result, condition: Array, a: Array, b: Array) -> Array:
    return out.define(lambda at: where(condition[at], out.element(a, at), out.element(b, at)))


@translates(
    aten._to_copy.default,
    aten.clone.default,
    aten.lift_fresh_copy.default,
    prims.convert_element_type.default,
)
def _convert(out: Result, x: Array, *_: Any, **__: Any) -> Array:
    if x.dtype == out.dtype:
        return out.define(x.__getitem__)
    # A narrow float that becomes an integer is first what it would be in memory.
    source = out.dtype if out.dtype.is_floating_point else x.dtype
    return out.define(lambda at: x[at].rounded(source))


@translates(aten.copy.default)
def _copy(out: Result, _: Array, source: Array, non_blocking: bool = False) -> Array:
    return _convert(out, source)


def _filled(out: Result, value: Any) -> Array:
    return out.define(lambda at: out.element(value, at).rounded(out.dtype))


translates(aten.scalar_tensor.default)(lambda out, value, **_: _filled(out, value))
translates(aten.full.default, aten.full_like.default, aten.fill.Scalar)(
    lambda out, _, value, **__: _filled(out, value)
)
translates(aten.new_full.default)(lambda out, _, __, value, **___: _filled(out, value))
translates(
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.empty_permuted.default,
    *_overloads("zeros", "zeros_like", "new_zeros", "empty_like", "new_empty", "new_empty_strided"),
)(lambda out, *_, **__: _filled(out, 0))
translates(*_overloads("ones", "ones_like", "new_ones"))(lambda out, *_, **__: _filled(out, 1))


def _count(out: Result, start: Any, step: Any) -> Array:
    def element(at: Indices) -> Scalar:
        if (
            not any(isinstance(x, float) for x in (start, step))
            and max(abs(hint(start)), abs(hint(step))) < 2**12
        ):
            return Scalar.of(at[0] * out.size(step) + out.size(start), "int64").rounded(out.dtype)
        wide = "float64" if any(isinstance(x, float) for x in (start, step)) else "int64"
        steps = Scalar.of(at[0], wide) * out.element(step, at, wide)
        return (steps + out.element(start, at, wide)).rounded(out.dtype)

    return out.define(element)


translates(aten.arange.default)(lambda out, end, **_: _count(out, 0, 1))
translates(aten.arange.start, aten.arange.start_step)(
    lambda out, start, end, step=1, **_: _count(out, start, step)
)
translates(prims.iota.default)(lambda out, length, *, start, step, **_: _count(out, start, step))
