"""The types of elements."""

from __future__ import annotations

import builtins
import re
from typing import TYPE_CHECKING, Any, overload

from tilewright import _native
from tilewright._errors import CompileError

if TYPE_CHECKING:
    from tilewright.language._values import Expr, Scalar
    from tilewright.language._vectors import Lanewise

_BITS = {
    "bool": 8,
    "int4": 4,
    **{f"{kind}{bits}": bits for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    "float4_e2m1fn": 4,
    "float4_e2m1fn_x2": 8,
    "float8_e4m3fn": 8,
    "float8_e5m2": 8,
    "float8_e8m0fnu": 8,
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
    "half": "float16",
    "double": "float64",
    "short": "int16",
    "long": "int64",
    "handle": "int64",
}
_CODES = {
    "int": 0,
    "uint": 1,
    "bfloat": 4,
    "bool": 6,
    "float8_e4m3": 10,
    "float8_e5m2": 12,
    "float8_e8m0": 14,
    "float4": 17,
    "float": 2,
}
LANES = (2, 4, 8, 16, 32, 64)
_VECTOR = re.compile(f"(.*[^_])x({'|'.join(map(str, LANES))})")


def _parts(kind: Any) -> tuple[str, builtins.int]:
    """The name of the elements' type, and how many a value has."""
    name = kind.__name__ if isinstance(kind, type) else str(kind).removeprefix("torch.")
    vector = None if name in _BITS else _VECTOR.fullmatch(name)
    element, lanes = vector.groups() if vector else (name, 1)
    return _ALIASES.get(element, element), builtins.int(lanes)


def is_known(kind: Any) -> builtins.bool:
    return _parts(kind)[0] in _BITS


class dtype(str):
    """An element type, made from its name or from a Python, NumPy or torch type.

    It equals its name. Calling it makes a constant, or casts. A name such as "bfloat16x2" is that
    of a vector, which a call also makes from a value for each lane. Without arguments, a call makes
    a dynamic size.
    """

    __slots__ = ()

    def __new__(cls, kind: Any) -> dtype:
        element, lanes = _parts(kind)
        if element not in _BITS:
            raise CompileError(f"unknown dtype {kind!r}; the known ones are {', '.join(_BITS)}")
        return super().__new__(cls, element if lanes == 1 else f"{element}x{lanes}")

    @property
    def lanes(self) -> builtins.int:
        return 1 if self in _BITS else _parts(self)[1]

    def with_lanes(self, lanes: builtins.int) -> dtype:
        element = _parts(self)[0]
        return dtype(element if lanes == 1 else f"{element}x{lanes}")

    @property
    def bits(self) -> builtins.int:
        """Those of one lane."""
        return _BITS[_parts(self)[0]]

    @property
    def bytes(self) -> builtins.int:
        """Those of all lanes."""
        return max(self.bits * self.lanes // 8, 1)

    itemsize = bytes

    @property
    def type_code(self) -> builtins.int:
        """DLPack's number for its kind."""
        return next(code for start, code in _CODES.items() if self.startswith(start))

    def is_float4(self) -> builtins.bool:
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
        from tilewright.language._values import Expr, converted
        from tilewright.language._vectors import Lanewise, vector_of

        if len(values) == 1 and self in _BITS and not isinstance(values[0], Lanewise):
            return Expr(converted(values[0], self))
        if not values:
            return Expr(_native.variable("size", self))
        return vector_of(self, values)


def is_float(kind: str) -> builtins.bool:
    return "float" in kind


bool = dtype("bool")
int4 = dtype("int4")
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
float8_e8m0fnu = dtype("float8_e8m0fnu")
float4_e2m1fn = dtype("float4_e2m1fn")
float16 = dtype("float16")
bfloat16 = dtype("bfloat16")
float32 = dtype("float32")
float64 = dtype("float64")
float = float32
tfloat32 = dtype("float32")  # Told from `float32` by its identity, as `ptr` is from `int64`.
int = int32
uint = uint32
ptr = dtype("int64")
