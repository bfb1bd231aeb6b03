"""TVM's expressions, where their names differ from the language's."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from tilewright import _native
from tilewright import language as T
from tilewright.compat._modules import Unsupported
from tilewright.language._buffers import Element
from tilewright.language._dtype_names import is_float
from tilewright.language._identities import is_run_time
from tilewright.language._values import Expr, Scalar, node

PrimExpr = Expr


class Visited:
    """What `ir_transform` shows. Whoever looks there for other nodes would never find them."""


class _Node(type):
    make: Callable[..., Any]
    is_one: Callable[[Any], bool]

    def __call__(cls, *args: Any, span: object = None, **kwargs: Any) -> Any:
        return cls.make(*args, **kwargs)

    def __instancecheck__(cls, value: object) -> bool:
        if isinstance(value, Visited):
            raise Unsupported(f"ir_transform of {cls.__name__}")
        return cls.is_one(value)


def node_class(is_one: Callable[[Any], bool]) -> Callable[[Callable[..., Any]], Any]:
    """Makes a function stand for a class of TVM's nodes, in `isinstance` too."""
    return lambda make: _Node(make.__name__, (), {"make": make, "is_one": is_one})


def const(value: Any, dtype: Any = None, span: object = None) -> Expr:
    return Expr(node(value)) if dtype is None else T.dtype(dtype)(value)


def _is_constant(value: object) -> bool:
    return isinstance(value, Expr) and not is_run_time(value)


@node_class(lambda value: _is_constant(value) and not is_float(value.dtype))
def IntImm(dtype: Any, value: int) -> Expr:
    return const(value, dtype)


@node_class(lambda value: _is_constant(value) and is_float(value.dtype))
def FloatImm(dtype: Any, value: float) -> Expr:
    return const(value, dtype)


@node_class(lambda value: is_run_time(value) and str(value).isidentifier())
def Var(name: str, dtype: Any) -> Expr:
    return Expr(_native.variable(name, T.dtype(dtype)))


@node_class(lambda value: isinstance(value, Element))
def BufferLoad(buffer: Any, indices: Any) -> Any:
    return buffer[tuple(indices)]


def _divide(a: Expr, b: Expr) -> Any:
    return a / b if is_float(a.dtype) or is_float(b.dtype) else T.truncdiv(a, b)


def _of_two(combine: Callable[[Expr, Expr], Any]) -> Callable[..., Expr]:
    def make(a: Scalar, b: Scalar, span: object = None) -> Expr:
        return const(combine(const(a), const(b)))

    return make


def _not(a: Scalar, span: object = None) -> Expr:
    return ~Expr(_native.truth(node(a)))


_OF_TWO: dict[str, Callable[[Expr, Expr], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _divide,
    "Mod": T.truncmod,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Min": T.min,
    "Max": T.max,
    "EQ": operator.eq,
    "NE": operator.ne,
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
}
_SPELLINGS: dict[str, Any] = {
    **{name: _of_two(combine) for name, combine in _OF_TWO.items()},
    "Not": _not,
    "SizeVar": Var,
}
globals().update(_SPELLINGS)

__all__ = ["BufferLoad", "FloatImm", "IntImm", "PrimExpr", "Var", *_SPELLINGS]


def all_of(*conditions: Scalar, span: object = None) -> Any:
    return functools.reduce(T.And, conditions)


def any_of(*conditions: Scalar, span: object = None) -> Any:
    return functools.reduce(T.Or, conditions)
