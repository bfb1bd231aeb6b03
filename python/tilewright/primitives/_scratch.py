"""Scratch memory that the user provides."""

from collections.abc import Callable
from typing import Any


class _Measured(Exception):
    """Ends a call that was made only to learn its needs."""


def take_scratch(scratch: Any, size: int) -> Any:
    """The array to use, or None if the call needs none."""
    if scratch is _Measured:
        raise _Measured(size)
    if size == 0:
        return None
    memory = scratch(size) if callable(scratch) else scratch
    if memory is None:
        raise TypeError("'scratch' must return an array, not None")
    return memory


def scratch_bytes(primitive: Callable[..., Any], /, *args: Any, **kwargs: Any) -> int:
    """How much scratch memory `primitive(*args, **kwargs)` needs. It compiles, and runs nothing."""
    try:
        primitive(*args, **{**kwargs, "scratch": _Measured})
    except _Measured as measured:
        return int(measured.args[0])
    return 0
