"""The inputs that a program offers for tuning."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

offered: contextvars.ContextVar[list[Any] | None] = contextvars.ContextVar("inputs", default=None)


@contextlib.contextmanager
def set_autotune_inputs(*tensors: Any) -> Iterator[None]:
    """Within this block, candidates run on copies of these arguments, or of the one list."""
    listed = len(tensors) == 1 and isinstance(tensors[0], list | tuple)
    token = offered.set(list(tensors[0] if listed else tensors))
    try:
        yield
    finally:
        offered.reset(token)


def get_autotune_inputs() -> list[Any] | None:
    return offered.get()
