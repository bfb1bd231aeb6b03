"""Sorting, and top-k."""

from collections.abc import Callable
from typing import Any

from tilewright._native import primitives as _native
from tilewright._tracebacks import entry_point
from tilewright.primitives._checks import integer, pair

Less = Callable[[Any, Any], Any]


def _bits(bits: int | None) -> int | None:
    return None if bits is None else integer(bits, "bits")


@entry_point
def sort(
    x: Any,
    *,
    descending: bool = False,
    less: Less | None = None,
    offsets: Any = None,
    bits: int | None = None,
    out: Any = None,
    scratch: Any = None,
    target: str | None = None,
) -> Any:
    """The items in order, stably: along the last axis, or within the segments of `offsets`."""
    return _native.sort((out,), scratch, target, x, None, offsets, less, descending, _bits(bits))


@entry_point
def sort_pairs(
    keys: Any,
    values: Any,
    *,
    descending: bool = False,
    less: Less | None = None,
    offsets: Any = None,
    bits: int | None = None,
    out: Any = None,
    scratch: Any = None,
    target: str | None = None,
) -> Any:
    """The keys as `sort` gives them, and the values that go with them."""
    if values is None:
        raise TypeError("'values' must be an array, not None")
    return _native.sort_pairs(
        pair(out), scratch, target, keys, values, offsets, less, descending, _bits(bits)
    )


@entry_point
def argsort(
    x: Any,
    *,
    descending: bool = False,
    less: Less | None = None,
    offsets: Any = None,
    bits: int | None = None,
    out: Any = None,
    scratch: Any = None,
    target: str | None = None,
) -> Any:
    """The int64 indices that would sort the items."""
    return _native.argsort((out,), scratch, target, x, None, offsets, less, descending, _bits(bits))


@entry_point
def top_k(
    x: Any,
    k: int,
    *,
    largest: bool = True,
    out: Any = None,
    scratch: Any = None,
    target: str | None = None,
) -> Any:
    """The `k` greatest along the last axis, in order, and their indices. Of equals, the first."""
    return _native.top_k(pair(out), scratch, target, x, integer(k, "k"), largest)
