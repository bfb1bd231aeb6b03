"""What treats each item by itself: transforms, searches and histograms."""

import numbers
from collections.abc import Callable
from typing import Any

from tilewright._native import primitives as _native
from tilewright._tracebacks import entry_point
from tilewright.primitives._checks import integer, number
from tilewright.primitives._sequences import mapped


@entry_point
def transform(
    x: Any,
    function: Callable[[Any], Any] | None = None,
    *,
    dtype: Any = None,
    out: Any = None,
    scratch: Any = None,
    target: str | None = None,
) -> Any:
    """`function` of each item; without one, the items themselves."""
    items = x if function is None else mapped(x, function)
    return _native.transform((out,), scratch, target, items, dtype)


@entry_point
def lower_bound(
    sorted: Any,
    x: Any,
    *,
    less: Callable[[Any, Any], Any] | None = None,
    out: Any = None,
    scratch: Any = None,
    target: str | None = None,
) -> Any:
    """For each item of `x`, how many of `sorted` precede it."""
    return _native.lower_bound((out,), scratch, target, sorted, x, less)


@entry_point
def upper_bound(
    sorted: Any,
    x: Any,
    *,
    less: Callable[[Any, Any], Any] | None = None,
    out: Any = None,
    scratch: Any = None,
    target: str | None = None,
) -> Any:
    """For each item of `x`, how many of `sorted` do not follow it."""
    return _native.upper_bound((out,), scratch, target, sorted, x, less)


@entry_point
def bincount(
    x: Any, bins: int, *, out: Any = None, scratch: Any = None, target: str | None = None
) -> Any:
    """How often each integer from 0 to `bins - 1` occurs."""
    return _native.bincount((out,), scratch, target, x, integer(bins, "bins"))


@entry_point
def histogram(
    x: Any,
    bins: Any,
    range: tuple[float, float] | None = None,
    *,
    out: Any = None,
    scratch: Any = None,
    target: str | None = None,
) -> Any:
    """The counts in so many equal bins over `range`, or between the edges that `bins` holds."""
    if isinstance(bins, numbers.Integral) != (range is not None):
        raise TypeError("give a number of 'bins' and a 'range', or only their edges")
    if range is not None:
        if not isinstance(range, tuple | list) or len(range) != 2:
            raise TypeError(f"'range' must be a pair of numbers, not {range!r}")
        bins = integer(bins, "bins")
        range = (number(range[0], "'range'"), number(range[1], "'range'"))
    return _native.histogram((out,), scratch, target, x, bins, range)
