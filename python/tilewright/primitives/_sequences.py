"""Inputs that are computed where they are used, and take no memory."""

import dataclasses
import enum
import numbers
from collections.abc import Callable
from typing import Any

from tilewright.language import _dtypes
from tilewright.primitives._checks import dtype_name, integer


class _Kind(enum.IntEnum):
    """As the compiler numbers them."""

    COUNTING = 1
    CONSTANT = 2
    MAPPED = 4
    PERMUTED = 5


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Sequence:
    """What `counting`, `constant`, `mapped` and `permuted` return."""

    __module__ = "tilewright.primitives"

    _kind: _Kind
    _parts: tuple[Any, ...] = ()
    _function: Callable[[Any], Any] | None = None
    _numbers: tuple[Any, ...] = ()
    _dtype: str = "int64"
    _length: int | None = None

    def __repr__(self) -> str:
        return f"<a {self._kind.name.lower()} sequence>"


def _natural_dtype(value: Any) -> str:
    if _dtypes.is_known(getattr(value, "dtype", None)):
        return dtype_name(value.dtype)
    if isinstance(value, bool):
        return "bool"
    return "int64" if isinstance(value, numbers.Integral) else "float32"


def _generated(kind: _Kind, values: tuple[Any, ...], length: int | None, dtype: Any) -> Sequence:
    count = None if length is None else integer(length, "length")
    return Sequence(kind, _numbers=values, _dtype=dtype_name(dtype), _length=count)


def counting(
    start: float = 0, step: float = 1, *, length: int | None = None, dtype: Any = None
) -> Sequence:
    """`start`, `start + step`, and so on: in int64, or in float32 if either is a float."""
    return _generated(
        _Kind.COUNTING,
        (start, step),
        length,
        _natural_dtype(start + step) if dtype is None else dtype,
    )


def constant(value: float, *, length: int | None = None, dtype: Any = None) -> Sequence:
    """One value, repeated. Another value compiles nothing."""
    return _generated(
        _Kind.CONSTANT, (value,), length, _natural_dtype(value) if dtype is None else dtype
    )


def mapped(x: Any, function: Callable[[Any], Any]) -> Sequence:
    """`function` of each item."""
    if not callable(function):
        raise TypeError(f"'function' must be a function, not {type(function).__name__}")
    return Sequence(_Kind.MAPPED, (x,), function)


def permuted(values: Any, indices: Any) -> Sequence:
    """`values[indices[i]]`. An index outside an array reads zero."""
    return Sequence(_Kind.PERMUTED, (values, indices))
