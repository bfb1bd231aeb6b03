"""What `tilelang.testing` has beyond `tilewright.testing`."""

import importlib.util
import sys
from collections.abc import Callable
from typing import Any

from tilewright.testing import _skip_unless

__all__ = ["process_func", "regression", "requires_package"]


def requires_package(*packages: str) -> Callable[..., Any]:
    """A mark that skips a test unless all these packages are installed."""
    missing = [name for name in packages if not importlib.util.find_spec(name.partition(".")[0])]
    return _skip_unless(not missing, ", ".join(missing))


def process_func(func: Callable[..., float], name: str | None = None, /, **kwargs: Any) -> None:
    """Calls a function that measures a time in milliseconds, and prints that."""
    print(f"{name or func.__module__}: {func(**kwargs)} ms")


def regression() -> None:
    """Calls each function of the calling file whose name starts with `regression_`."""
    for name, value in list(sys._getframe(1).f_globals.items()):
        if name.startswith("regression_") and callable(value):
            value()
