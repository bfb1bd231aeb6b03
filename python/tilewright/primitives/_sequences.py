"""Inputs that are computed where they are used, and take no memory."""

import dataclasses
import enum
import numbers
from collections.abc import Callable
from typing import Any

from tilewright.language._dtype_names import is_float, is_known
from tilewright.primitives._checks import dtype_name, integer, number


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
    _is_weak: bool = False  # It is of Python floats, and so a float64 beside float64 items.

    def __repr__(self) -> str:
        return f"<a {self._kind.name.lower()} sequence>"


def _natural_dtype(value: Any) -> str:
    if is_known(getattr(value, "dtype", None)):
        return dtype_name(value.dtype)
    if isinstance(value, bool):
        return "bool"
    return "int64" if isinstance(value, numbers.Integral) else "float32"


def _say(value: Any) -> tuple[bool, bool]:
    """Of several numbers a float decides the dtype, and else one that has a dtype of its own."""
    kind = _natural_dtype(value)
    return is_float(kind), hasattr(value, "dtype")


def _generated(kind: _Kind, length: int | None, dtype: Any, **values: Any) -> Sequence:
    plain = tuple(number(value, f"'{name}'") for name, value in values.items())
    leader = max(values.values(), key=_say)
    is_weak = dtype is None and _say(leader) == (True, False)
    dtype = _natural_dtype(leader) if dtype is None else dtype
    count = None if length is None else integer(length, "length")
    return Sequence(kind, _numbers=plain, _dtype=dtype_name(dtype), _length=count, _is_weak=is_weak)


def counting(
    start: float = 0, step: float = 1, *, length: int | None = None, dtype: Any = None
) -> Sequence:
    """`start`, `start + step`, and so on: in int64, or in a float if either is one."""
    return _generated(_Kind.COUNTING, length, dtype, start=start, step=step)


def constant(value: float, *, length: int | None = None, dtype: Any = None) -> Sequence:
    """One value, repeated. Another value compiles nothing."""
    return _generated(_Kind.CONSTANT, length, dtype, value=value)


def mapped(x: Any, function: Callable[[Any], Any]) -> Sequence:
    """`function` of each item."""
    if not callable(function):
        raise TypeError(f"'function' must be a function, not {type(function).__name__}")
    return Sequence(_Kind.MAPPED, (x,), function)


def permuted(values: Any, indices: Any) -> Sequence:
    """`values[indices[i]]`. An index that is negative or too large is an error."""
    return Sequence(_Kind.PERMUTED, (values, indices))
