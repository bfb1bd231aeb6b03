"""The types of elements."""

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING, Any

from tilewright._errors import CompileError

if TYPE_CHECKING:
    from tilewright.language._values import Expr, Scalar

_BITS = {
    "bool": 8,
    **{f"{kind}{bits}": bits for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    "float8_e4m3fn": 8,
    "float8_e5m2": 8,
    "float16": 16,
    "bfloat16": 16,
    "float32": 32,
    "float64": 64,
}
_ALIASES = {
    "float": "float32",
    "int": "int32",
    "uint": "uint32",
    "bool_": "bool",
    "float8_e4m3": "float8_e4m3fn",
    "tfloat32": "float32",
}


class dtype(str):
    """An element type, made from its name or from a Python, NumPy or torch type.

    It equals its name. Calling it makes a constant, or casts.
    """

    __slots__ = ()

    def __new__(cls, kind: Any) -> dtype:
        name = kind.__name__ if isinstance(kind, type) else str(kind).removeprefix("torch.")
        name = _ALIASES.get(name, name)
        if name not in _BITS:
            raise CompileError(f"unknown dtype {kind!r}; the known ones are {', '.join(_BITS)}")
        return super().__new__(cls, name)

    @property
    def bits(self) -> builtins.int:
        return _BITS[self]

    @property
    def bytes(self) -> builtins.int:
        return _BITS[self] // 8

    def as_torch(self) -> Any:
        import torch

        return getattr(torch, self)

    def __call__(self, value: Scalar) -> Expr:
        from tilewright.language._values import Expr, converted

        return Expr(converted(value, self))


def is_float(kind: str) -> builtins.bool:
    return "float" in kind


bool = dtype("bool")
int8 = dtype("int8")
int16 = dtype("int16")
int32 = dtype("int32")
int64 = dtype("int64")
uint8 = dtype("uint8")
uint16 = dtype("uint16")
uint32 = dtype("uint32")
uint64 = dtype("uint64")
float8_e4m3fn = float8_e4m3 = dtype("float8_e4m3fn")
float8_e5m2 = dtype("float8_e5m2")
float16 = dtype("float16")
bfloat16 = dtype("bfloat16")
float32 = dtype("float32")
float64 = dtype("float64")
float = tfloat32 = float32
int = int32
uint = uint32
