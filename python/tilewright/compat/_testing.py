"""What `tilelang.testing` has beyond `tilewright.testing`."""

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tilewright import _settings
from tilewright.compat import _env
from tilewright.testing import _skip_unless, requires_cuda

__all__ = [
    "process_func",
    "regression",
    "requires_cdna",
    "requires_cuda_or_cdna",
    "requires_gfx950",
    "requires_llvm",
    "requires_metal",
    "requires_package",
    "requires_rocm",
    "without_kernel_cache",
]


def _requires(what: str, is_there: bool) -> Callable[[Any], Any]:
    return lambda test: _skip_unless(is_there, what)(test)


requires_cdna = requires_gfx950 = requires_rocm = _requires("TileLang's own ROCm target", False)
requires_metal = _requires("Metal", False)
requires_llvm = _requires("a CPU", True)
requires_cuda_or_cdna = requires_cuda


@contextlib.contextmanager
def without_kernel_cache() -> Iterator[None]:
    with contextlib.ExitStack() as afterwards:
        if _env.is_cache_enabled():
            afterwards.callback(_settings.enable_cache)
        _settings.disable_cache()
        yield


def requires_package(*packages: str) -> Callable[..., Any]:
    """A mark that skips a test unless all these packages are installed."""
    missing = [name for name in packages if not importlib.util.find_spec(name.partition(".")[0])]
    return _skip_unless(not missing, ", ".join(missing))


def process_func(func: Callable[..., float], name: str | None = None, /, **kwargs: Any) -> None:
    """Calls a function that measures a time in milliseconds, and prints that."""
    print(f"{name or func.__module__}: {func(**kwargs)} ms")


def regression(prefixes: Sequence[str] = ("regression_",), verbose: bool = True) -> None:
    """Calls each function of the calling file whose name starts so."""
    for name, value in list(sys._getframe(1).f_globals.items()):
        if name.startswith(tuple(prefixes)) and callable(value):
            value()
