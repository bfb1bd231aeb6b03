"""The names of element types, and what they say."""

import re
from typing import Any

BITS = {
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
CODES = {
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


def parts(kind: Any) -> tuple[str, int]:
    """The name of the elements' type, and how many a value has."""
    name = kind.__name__ if isinstance(kind, type) else str(kind).removeprefix("torch.")
    vector = None if name in BITS else _VECTOR.fullmatch(name)
    element, lanes = vector.groups() if vector else (name, 1)
    return _ALIASES.get(element, element), int(lanes)


def is_known(kind: Any) -> bool:
    return parts(kind)[0] in BITS


def is_float(kind: str) -> bool:
    return "float" in kind
