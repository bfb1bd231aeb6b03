"""Run-time values: scalars, short vectors, and their types, which make values when called.

Vectors exist only while tracing: the compiler sees a scalar for each lane.
"""

from __future__ import annotations

import contextvars
import functools
import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar, cast, overload

from tilewright import _native
from tilewright._errors import CompileError
from tilewright.language import _trace
from tilewright.language._dtype_names import BITS, CODES, is_float, parts

Function = TypeVar("Function", bound=Callable[..., Any])
Combine: TypeAlias = Callable[[_native.Expr, _native.Expr], _native.Expr]

decide: contextvars.ContextVar[Callable[[Expr], bool]] = contextvars.ContextVar("decide")
"""While a function of scalars is traced: says which way Python goes at a run-time condition."""


class dtype(str):
    """An element type, made from its name or from a Python, NumPy or torch type.

    It equals its name. Calling it makes a constant, or casts. A name such as "bfloat16x2" is that
    of a vector, which a call also makes from a value for each lane. Without arguments, a call makes
    a dynamic size.
    """

    __slots__ = ()

    def __new__(cls, kind: Any) -> dtype:
        element, lanes = parts(kind)
        if element not in BITS:
            raise CompileError(f"unknown dtype {kind!r}; the known ones are {', '.join(BITS)}")
        return super().__new__(cls, element if lanes == 1 else f"{element}x{lanes}")

    @property
    def lanes(self) -> int:
        return 1 if self in BITS else parts(self)[1]

    def with_lanes(self, lanes: int) -> dtype:
        element = parts(self)[0]
        return dtype(element if lanes == 1 else f"{element}x{lanes}")

    @property
    def bits(self) -> int:
        """Those of one lane."""
        return BITS[parts(self)[0]]

    @property
    def bytes(self) -> int:
        """Those of all lanes."""
        return max(self.bits * self.lanes // 8, 1)

    itemsize = bytes

    @property
    def type_code(self) -> int:
        """DLPack's number for its kind."""
        return next(code for start, code in CODES.items() if self.startswith(start))

    def is_float4(self) -> bool:
        return self.startswith("float4")

    is_float4_e2m1fn = is_float4

    def as_torch(self) -> Any:
        """That of the tensors which hold it."""
        import torch

        element = self.with_lanes(1)
        return getattr(
            torch, {"float4_e2m1fn": "float4_e2m1fn_x2", "int4": "int8"}.get(element, element)
        )

    @overload
    def __call__(self, value: Scalar, /) -> Expr: ...
    @overload
    def __call__(self, *values: Scalar | Lanewise) -> Any: ...
    def __call__(self, *values: Any) -> Any:

        if len(values) == 1 and self in BITS and not isinstance(values[0], Lanewise):
            return Expr(converted(values[0], self))
        if not values:
            return Expr(_native.variable("size", self))
        return vector_of(self, values)


_dtype: TypeAlias = dtype  # Where a parameter or a property hides the name.


class Addressable:
    """What stands for its address, where a number is needed."""

    def _address(self) -> _native.Expr:
        raise NotImplementedError


def node(value: Any) -> _native.Expr:
    """A value as an expression. A Python number is an int32 if it can be, or a float32."""
    if isinstance(value, Expr):
        if value._made is not None:
            value._node = _trace.as_it_was(value._made, value._node)
        return value._node
    if isinstance(value, bool):
        return _native.integer("bool", int(value))
    if isinstance(value, numbers.Integral):
        n = int(value)
        if not -(2**63) <= n < 2**64:
            raise CompileError(f"the integer {n} does not fit 64 bits")
        if n >= 2**63:
            return _native.integer("uint64", n - 2**64)
        return _native.integer("int32" if -(2**31) <= n < 2**31 else "int64", n)
    if isinstance(value, numbers.Real):
        return _native.literal(float(value))
    if isinstance(value, Addressable):
        return value._address()
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        return node(value.item())
    raise CompileError(f"expected a number or a scalar expression, but got {value!r}")


def nodes(values: Any) -> list[_native.Expr]:
    """The expressions of a shape, or of a lone size."""
    return [node(value) for value in (values if isinstance(values, Iterable) else [values])]


def converted(value: Any, kind: str) -> _native.Expr:
    """A value cast to a type. A Python float is then no longer a literal."""
    exact = _native.real("float64", value) if isinstance(value, float) else node(value)
    return _native.cast(kind, exact)


def plain(e: _native.Expr) -> Any:
    """A Python int for an int32 constant, and otherwise the expression."""
    return e.constant if e.dtype == "int32" and e.constant is not None else Expr(e)


def binary(op: str | Combine, a: Any, b: Any) -> Expr:
    x, y = node(a), node(b)
    return Expr(_native.binary(op, x, y) if isinstance(op, str) else op(x, y))


def _operator(op: str | Combine) -> Callable[[Expr, Scalar], Expr]:
    return lambda self, other: (
        NotImplemented if isinstance(other, Lanewise) else binary(op, self, other)
    )


def _reflected(op: str | Combine) -> Callable[[Expr, Scalar], Expr]:
    return lambda self, other: (
        NotImplemented if isinstance(other, Lanewise) else binary(op, other, self)
    )


class Expr:
    """A scalar that is computed when the kernel runs."""

    __array_ufunc__ = None  # NumPy's scalars then leave mixed arithmetic to us.

    def __init__(self, expression: _native.Expr) -> None:
        self._node = expression
        self._made = _trace.now()  # Memory is read then, however much later the value is used.

    @property
    def dtype(self) -> dtype:
        return dtype(self._node.dtype)

    @property
    def value(self) -> Any:
        """That of a constant."""
        if self._node.constant is None:
            raise AttributeError(f"{self} is known only at run time, so it has no value yet")
        return self._node.constant

    def astype(self, dtype: Any) -> Expr:
        return _dtype(dtype)(self)

    def __repr__(self) -> str:
        return str(self._node)

    def _constant(self, advice: str) -> Any:
        if self._node.constant is None:
            raise CompileError(f"{self} is known only at run time, {advice}")
        return self._node.constant

    def __bool__(self) -> bool:
        if self._node.constant is None and (choose := decide.get(None)) is not None:
            return choose(self)
        return bool(
            self._constant(
                "so Python cannot branch on it here; use T.if_then_else, T.min or T.max, "
                "or make this function a T.macro"
            )
        )

    def __index__(self) -> int:
        if is_float(self.dtype):
            raise TypeError(f"{self} is a {self.dtype}, not an integer")
        return int(self)

    def __int__(self) -> int:
        return int(self._constant("but a compile-time integer is needed here"))

    def __float__(self) -> float:
        return float(self._constant("so Python's maths cannot take it; use the functions of T"))

    def __neg__(self) -> Expr:
        return Expr(_native.unary("neg", node(self)))

    def __pos__(self) -> Expr:
        return Expr(node(self))

    def __abs__(self) -> Expr:
        return Expr(_native.unary("abs", node(self)))

    def __invert__(self) -> Expr:
        return Expr(_native.unary("not", node(self)))

    def __eq__(self, other: object) -> Any:
        return (
            NotImplemented
            if other is None or isinstance(other, str | Lanewise)
            else binary("==", self, other)
        )

    def __ne__(self, other: object) -> Any:
        return (
            NotImplemented
            if other is None or isinstance(other, str | Lanewise)
            else binary("!=", self, other)
        )

    def __hash__(self) -> int:
        if self._node.constant is not None:
            return hash(self._node.constant)
        if _trace.now() or decide.get(None):
            self._constant("so it cannot be looked up in a set or a dict; compare it with '=='")
        return object.__hash__(self)

    __pow__, __rpow__ = _operator(_native.power), _reflected(_native.power)
    __lt__, __gt__ = _operator("<"), _reflected("<")
    __le__, __ge__ = _operator("<="), _reflected("<=")
    __add__, __radd__ = _operator("+"), _reflected("+")
    __sub__, __rsub__ = _operator("-"), _reflected("-")
    __mul__, __rmul__ = _operator("*"), _reflected("*")
    __truediv__, __rtruediv__ = _operator(_native.divide), _reflected(_native.divide)
    __floordiv__, __rfloordiv__ = _operator("/"), _reflected("/")
    __mod__, __rmod__ = _operator("%"), _reflected("%")
    __and__, __rand__ = _operator("&"), _reflected("&")
    __or__, __ror__ = _operator("|"), _reflected("|")
    __xor__, __rxor__ = _operator("^"), _reflected("^")
    __lshift__, __rlshift__ = _operator("<<"), _reflected("<<")
    __rshift__, __rrshift__ = _operator(">>"), _reflected(">>")


Scalar: TypeAlias = Expr | int | float


def lanes_of(value: Any, count: int) -> Sequence[Any]:
    """A scalar is the same in every lane."""
    if not isinstance(value, Lanewise):
        return [value] * count
    lanes = value._lanes()
    if len(lanes) != count:
        raise CompileError(f"{value} has {len(lanes)} lanes, but {count} are needed here")
    return lanes


def lanewise(function: Function) -> Function:
    """Lets a function of scalars take vectors too."""

    @functools.wraps(function)
    def apply(*values: Any, **named: Any) -> Any:
        vector = next((value for value in values if isinstance(value, Lanewise)), None)
        if vector is None:
            return function(*values, **named)
        count = len(vector._lanes())
        columns = zip(*(lanes_of(value, count) for value in values), strict=True)
        return Vector(function(*column, **named) for column in columns)

    return cast(Function, apply)


def _both_ways(combine: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return lanewise(lambda a, b: combine(a, b)), lanewise(lambda a, b: combine(b, a))


class Lanewise:
    """What arithmetic takes lane by lane."""

    __array_ufunc__ = None

    def _lanes(self) -> Sequence[Expr]:
        raise NotImplementedError

    def astype(self, dtype: Any) -> Vector:
        return vector_of(_dtype(dtype), [self])

    __neg__ = lanewise(lambda x: -x)
    __abs__ = lanewise(lambda x: abs(x))
    __invert__ = lanewise(lambda x: ~x)
    __lt__, __gt__ = _both_ways(operator.lt)
    __le__, __ge__ = _both_ways(operator.le)
    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)


class Vector(Lanewise):
    """A value with a scalar in each of a few lanes."""

    def __init__(self, lanes: Iterable[Any]) -> None:
        self._values = [Expr(node(lane)) for lane in lanes]

    def _lanes(self) -> Sequence[Expr]:
        return self._values

    @property
    def dtype(self) -> dtype:
        return self._values[0].dtype.with_lanes(len(self._values))

    def __repr__(self) -> str:
        return f"a {self.dtype}"

    def __getitem__(self, lane: Any) -> Expr:
        lanes = self._lanes()
        if not -len(lanes) <= int(lane) < len(lanes):
            raise CompileError(f"{self} has no lane {lane}")
        return lanes[int(lane)]

    def __bool__(self) -> bool:
        raise CompileError(f"{self} is neither true nor false; test its lanes")

    __eq__ = _both_ways(operator.eq)[0]
    __ne__ = _both_ways(operator.ne)[0]
    __hash__ = object.__hash__
    __iter__ = None


def vector_of(kind: dtype, values: Sequence[Any]) -> Vector:
    """One value for all lanes, or values that make up the lanes, cast to a type's elements."""
    lanes = [
        lane
        for value in values
        for lane in (value._lanes() if isinstance(value, Lanewise) else [value])
    ]
    if len(lanes) == 1:
        lanes *= kind.lanes
    is_cast = len(values) == 1 and kind.lanes == 1
    if len(lanes) != kind.lanes and not is_cast:
        raise CompileError(f"a {kind} is made of {kind.lanes} values, not {len(lanes)}")
    return Vector(map(kind.with_lanes(1), lanes))
