"""`tilelang.utils.language`: what a macro may ask of the buffers that it is given."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from tilewright.language._buffers import Tile, view_of

__all__ = [
    "array_reduce",
    "get_buffer_elems",
    "get_prim_func_name",
    "is_fragment",
    "is_global",
    "is_local",
    "is_shared",
    "is_shared_dynamic",
    "retrieve_dtype",
]


def _is_in(scope: str) -> Callable[[Tile], bool]:
    return lambda buffer: view_of(buffer, "what is asked about").scope == scope


is_global, is_local, is_fragment = map(_is_in, ("global", "local", "fragment"))
is_shared_dynamic = _is_in("shared")


def is_shared(buffer: Tile, allow_dynamic: bool = True) -> bool:
    """All shared tiles are dynamic ones."""
    return allow_dynamic and is_shared_dynamic(buffer)


def array_reduce(array: Iterable[Any]) -> Any:
    return math.prod(array)


def get_buffer_elems(buffer: Any) -> Any:
    return math.prod(buffer.shape)


def retrieve_dtype(obj: Tile) -> str:
    return obj.dtype


def get_prim_func_name(func: Any, default: str | None = None) -> Any:
    return default if func is None else func.attrs.get("global_symbol", default)
