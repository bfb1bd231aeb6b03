"""Keeping some items, or putting them first."""

from typing import Any

from tilewright._native import primitives as _native
from tilewright._tracebacks import entry_point
from tilewright.primitives._checks import pair
from tilewright.primitives._lengths import settle


@entry_point
def select(
    x: Any,
    predicate: Any,
    *,
    out: Any = None,
    count: Any = None,
    scratch: Any = None,
    target: str | None = None,
) -> Any:
    """The items that pass, in order. `predicate` is a function, or has a flag for each item."""
    return settle(_native.select((out, count), scratch, target, x, predicate), count)


@entry_point
def partition(
    x: Any,
    predicate: Any,
    *,
    out: Any = None,
    count: Any = None,
    scratch: Any = None,
    target: str | None = None,
) -> Any:
    """The items that pass and then the others, both in order; and how many pass."""
    return _native.partition((out, count), scratch, target, x, predicate)


@entry_point
def unique(
    x: Any, *, out: Any = None, count: Any = None, scratch: Any = None, target: str | None = None
) -> Any:
    """The first item of each run of equal items."""
    return settle(_native.unique((out, count), scratch, target, x, None), count)


@entry_point
def unique_by_key(
    keys: Any,
    values: Any,
    *,
    out: Any = None,
    count: Any = None,
    scratch: Any = None,
    target: str | None = None,
) -> Any:
    """The first key of each run of equal keys, and its value."""
    if values is None:
        raise TypeError("'values' must be an array, not None")
    return settle(_native.unique_by_key((*pair(out), count), scratch, target, keys, values), count)
