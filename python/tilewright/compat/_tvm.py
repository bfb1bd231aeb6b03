"""The names of TVM's expressions that differ from the language's."""

from typing import Any

from tilewright import language as T
from tilewright.language._values import Expr, node

__all__ = ["FloatImm", "IntImm", "Max", "Min", "PrimExpr", "const"]

PrimExpr = Expr
Min = T.min
Max = T.max


def const(value: Any, dtype: Any = None) -> Expr:
    return Expr(node(value)) if dtype is None else T.dtype(dtype)(value)


def IntImm(dtype: Any, value: int) -> Expr:
    return const(value, dtype)


def FloatImm(dtype: Any, value: float) -> Expr:
    return const(value, dtype)
