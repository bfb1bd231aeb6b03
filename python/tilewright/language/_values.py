"""Run-time scalars, and the way to them from Python's numbers."""

from __future__ import annotations

import contextvars
import numbers
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from tilewright import _native
from tilewright._errors import CompileError
from tilewright.language import _dtypes, _trace

Combine: TypeAlias = Callable[[_native.Expr, _native.Expr], _native.Expr]

decide: contextvars.ContextVar[Callable[[Expr], bool]] = contextvars.ContextVar("decide")
"""While a function of scalars is traced: says which way Python goes at a run-time condition."""


class Addressable:
    """What stands for its address, where a number is needed."""

    def _address(self) -> _native.Expr:
        raise NotImplementedError


class Several:
    """What has several scalars in it, and so decides what an operator on it means."""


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
        NotImplemented if isinstance(other, Several) else binary(op, self, other)
    )


def _reflected(op: str | Combine) -> Callable[[Expr, Scalar], Expr]:
    return lambda self, other: (
        NotImplemented if isinstance(other, Several) else binary(op, other, self)
    )


class Expr:
    """A scalar that is computed when the kernel runs."""

    __array_ufunc__ = None  # NumPy's scalars then leave mixed arithmetic to us.

    def __init__(self, expression: _native.Expr) -> None:
        self._node = expression
        self._made = _trace.now()  # Memory is read then, however much later the value is used.

    @property
    def dtype(self) -> _dtypes.dtype:
        return _dtypes.dtype(self._node.dtype)

    @property
    def value(self) -> Any:
        """That of a constant."""
        if self._node.constant is None:
            raise AttributeError(f"{self} is known only at run time, so it has no value yet")
        return self._node.constant

    def astype(self, dtype: Any) -> Expr:
        return _dtypes.dtype(dtype)(self)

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
        if _dtypes.is_float(self.dtype):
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
            if other is None or isinstance(other, str | Several)
            else binary("==", self, other)
        )

    def __ne__(self, other: object) -> Any:
        return (
            NotImplemented
            if other is None or isinstance(other, str | Several)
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
