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
    "float4_e2m1fn": 4,
    "float4_e2m1fn_x2": 8,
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


def _name_of(kind: Any) -> str:
    name = kind.__name__ if isinstance(kind, type) else str(kind).removeprefix("torch.")
    return _ALIASES.get(name, name)


def is_known(kind: Any) -> builtins.bool:
    return _name_of(kind) in _BITS


class dtype(str):
    """An element type, made from its name or from a Python, NumPy or torch type.

    It equals its name. Calling it makes a constant, or casts.
    """

    __slots__ = ()

    def __new__(cls, kind: Any) -> dtype:
        if not is_known(kind):
            raise CompileError(f"unknown dtype {kind!r}; the known ones are {', '.join(_BITS)}")
        return super().__new__(cls, _name_of(kind))

    @property
    def bits(self) -> builtins.int:
        return _BITS[self]

    @property
    def bytes(self) -> builtins.int:
        return max(_BITS[self] // 8, 1)

    def as_torch(self) -> Any:
        import torch

        return getattr(torch, "float4_e2m1fn_x2" if self == "float4_e2m1fn" else self)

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
float4_e2m1fn = dtype("float4_e2m1fn")
float16 = dtype("float16")
bfloat16 = dtype("bfloat16")
float32 = dtype("float32")
float64 = dtype("float64")
float = tfloat32 = float32
int = int32
uint = uint32
ptr = dtype("int64")  # Told from `int64` by its identity.
