"""`tilelang.language.dtypes`: the language's types, with a name for each vector of them."""

from typing import Any

from tilewright import language
from tilewright.language import dtype
from tilewright.language._dtype_names import LANES


class _TorchNames:
    def __getitem__(self, kind: object) -> str:
        return str(dtype(kind))


_SCALARS = {
    name: kind for name in language.__all__ if isinstance(kind := getattr(language, name), dtype)
}
_NAMES: dict[str, Any] = {
    **_SCALARS,
    **{name: dtype(name) for name in ("half", "double", "short", "long")},
    **{
        f"{name}x{lanes}": kind.with_lanes(lanes)
        for name, kind in _SCALARS.items()
        for lanes in LANES
        if name not in ("bool", "float", "int", "uint", "ptr")
    },
    "_TORCH_DTYPE_TO_STR": _TorchNames(),
    "AnyDType": dtype | str | type,
    "dtype": dtype,
    "get_tvm_dtype": dtype,
    "is_float4": lambda value: dtype(value).is_float4(),
    "is_float4_e2m1fn": lambda value: dtype(value).is_float4(),
    "is_float4_e2m1_unpacked": lambda value: False,
    "is_f8f6f4_family": lambda value: dtype(value).startswith(("float8", "float4")),
}
globals().update(_NAMES)

__all__ = list(_NAMES)
