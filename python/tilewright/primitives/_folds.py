"""Reductions and scans."""

from collections.abc import Callable
from typing import Any

from tilewright._native import primitives as _native
from tilewright._tracebacks import entry_point
from tilewright.primitives._checks import pair
from tilewright.primitives._lengths import settle
from tilewright.primitives._sequences import mapped

Operator = str | Callable[[Any, Any], Any]


@entry_point
def reduce(
    x: Any,
    op: Operator = "sum",
    *,
    init: Any = None,
    dtype: Any = None,
    out: Any = None,
    scratch: Any = None,
    target: str | None = None,
) -> Any:
    """The total of the items, as an array without axes."""
    return _native.reduce((out,), scratch, target, x, op, init, dtype)


@entry_point
def transform_reduce(
    x: Any,
    function: Callable[[Any], Any],
    op: Operator = "sum",
    *,
    init: Any = None,
    dtype: Any = None,
    out: Any = None,
    scratch: Any = None,
    target: str | None = None,
) -> Any:
    """The total of `function` of each item."""
    return _native.reduce((out,), scratch, target, mapped(x, function), op, init, dtype)


@entry_point
def argmin(x: Any, *, out: Any = None, scratch: Any = None, target: str | None = None) -> Any:
    """The index of the first least item, or of the first NaN; -1 if there are no items."""
    return _native.argmin((out,), scratch, target, x)


@entry_point
def argmax(x: Any, *, out: Any = None, scratch: Any = None, target: str | None = None) -> Any:
    """The index of the first greatest item, or of the first NaN; -1 if there are no items."""
    return _native.argmax((out,), scratch, target, x)


@entry_point
def segmented_reduce(
    x: Any,
    offsets: Any,
    op: Operator = "sum",
    *,
    init: Any = None,
    dtype: Any = None,
    out: Any = None,
    scratch: Any = None,
    target: str | None = None,
) -> Any:
    """The total of each `x[offsets[i] : offsets[i + 1]]`."""
    return _native.segmented_reduce((out,), scratch, target, x, offsets, op, init, dtype)


@entry_point
def reduce_by_key(
    keys: Any,
    values: Any,
    op: Operator = "sum",
    *,
    init: Any = None,
    dtype: Any = None,
    out: Any = None,
    count: Any = None,
    scratch: Any = None,
    target: str | None = None,
) -> Any:
    """The key of each run of equal keys, and the total of its values."""
    results = (*pair(out), count)
    return settle(
        _native.reduce_by_key(results, scratch, target, keys, values, op, init, dtype), count
    )


@entry_point
def run_length_encode(
    x: Any, *, out: Any = None, count: Any = None, scratch: Any = None, target: str | None = None
) -> Any:
    """The item of each run of equal items, and its length."""
    return settle(_native.run_length_encode((*pair(out), count), scratch, target, x), count)


@entry_point
def inclusive_scan(
    x: Any,
    op: Operator = "sum",
    *,
    keys: Any = None,
    offsets: Any = None,
    init: Any = None,
    dtype: Any = None,
    out: Any = None,
    scratch: Any = None,
    target: str | None = None,
) -> Any:
    """The total up to and with each item. It starts afresh where `keys` change, or at `offsets`."""
    return _native.inclusive_scan((out,), scratch, target, x, op, init, dtype, keys, offsets)


@entry_point
def exclusive_scan(
    x: Any,
    op: Operator = "sum",
    *,
    keys: Any = None,
    offsets: Any = None,
    init: Any = None,
    dtype: Any = None,
    out: Any = None,
    scratch: Any = None,
    target: str | None = None,
) -> Any:
    """The total before each item. It starts afresh where `keys` change, or at `offsets`."""
    return _native.exclusive_scan((out,), scratch, target, x, op, init, dtype, keys, offsets)
