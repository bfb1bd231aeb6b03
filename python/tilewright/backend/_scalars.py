"""An element of a tensor, as a formula that Python's operators extend."""

import math
from collections.abc import Callable

import torch

from tilewright._native import graph as native

Term = native.Term

_INTEGERS = "bool", "uint8", "int8", "int16", "int32", "int64"
_FLOATS = "float16", "bfloat16", "float32", "float64"
DTYPES = {getattr(torch, name): name for name in _INTEGERS + _FLOATS}


def computed(dtype: torch.dtype) -> str:
    return "float32" if dtype in (torch.float16, torch.bfloat16) else DTYPES[dtype]


def _operator(name: str, swapped: bool = False) -> Callable[["Scalar", "Operand"], "Scalar"]:
    def apply(a: "Scalar", b: "Operand") -> "Scalar":
        return a.like(b).apply(name, a) if swapped else a.apply(name, b)

    return apply


class Scalar:
    """Its operators promote nothing: the second operand takes the type of the first."""

    def __init__(self, term: Term) -> None:
        self.term = term

    @staticmethod
    def of(value: "Operand | Term", dtype: str) -> "Scalar":
        if isinstance(value, Term):
            value = Scalar(native.position(value))
        if isinstance(value, Scalar):
            return value.to(dtype)
        if "float" in dtype:
            return Scalar(native.real(dtype, float(value)))
        if isinstance(value, float) and dtype != "bool":
            return Scalar(native.real("float64", value)).to(dtype)
        whole = bool(value) if dtype == "bool" else (int(value) + 2**63) % 2**64 - 2**63
        return Scalar(native.integer(dtype, int(whole)))

    @property
    def dtype(self) -> str:
        return self.term.dtype

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    def like(self, value: "Operand | Term") -> "Scalar":
        return Scalar.of(value, self.dtype)

    def to(self, dtype: str) -> "Scalar":
        return Scalar(native.cast(dtype, self.term))

    def rounded(self, dtype: torch.dtype) -> "Scalar":
        """To what a tensor of that type would hold."""
        return self.to(computed(dtype)).to(DTYPES[dtype]).to(computed(dtype))

    def apply(self, name: str, other: "Operand | Term | None" = None) -> "Scalar":
        """An operator of the IR."""
        if other is None:
            return Scalar(native.unary(name, self.term))
        return Scalar(native.binary(name, self.term, self.like(other).term))

    __add__ = __radd__ = _operator("+")
    __mul__ = __rmul__ = _operator("*")
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __and__, __or__, __xor__ = _operator("&"), _operator("|"), _operator("^")
    __lshift__, __rshift__ = _operator("<<"), _operator(">>")
    __lt__, __gt__ = _operator("<"), _operator("<", True)
    __le__, __ge__ = _operator("<="), _operator("<=", True)
    eq, ne = _operator("=="), _operator("!=")

    def __neg__(self) -> "Scalar":
        return self.apply("neg")

    def __abs__(self) -> "Scalar":
        return self.apply("abs")

    def __invert__(self) -> "Scalar":
        return self.apply("not")

    def exp(self) -> "Scalar":
        return self.apply("exp")

    def isnan(self) -> "Scalar":
        return self.ne(self) if self.is_float else Scalar.of(False, "bool")

    def isinf(self) -> "Scalar":
        return abs(self).eq(math.inf) if self.is_float else Scalar.of(False, "bool")


Operand = Scalar | float


def where(condition: Scalar | Term, if_true: Operand, if_false: Operand) -> Scalar:
    """At least one of the two is a Scalar."""
    typed = if_true if isinstance(if_true, Scalar) else if_false
    assert isinstance(typed, Scalar)
    test = condition.to("bool").term if isinstance(condition, Scalar) else condition
    return Scalar(native.select(test, typed.like(if_true).term, typed.like(if_false).term))


def within(index: Term, extent: Term | int) -> Scalar:
    return Scalar(Term(-1) < index) & Scalar(index < extent)
