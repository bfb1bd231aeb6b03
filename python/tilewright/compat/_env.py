"""`tilelang.env`: Tilewright's settings as they are now, by TileLang's names."""

import functools
import os
import shutil
import sys
import tempfile
from collections.abc import Callable

from tilewright import _native
from tilewright._settings import disable_cache, enable_cache


def cuda_home() -> str:
    nvcc = shutil.which("nvcc")
    named = [os.environ.get(name) for name in ("CUDA_TOOLKIT_PATH", "CUDA_HOME", "CUDA_PATH")]
    found = [nvcc and os.path.dirname(os.path.dirname(nvcc)), "/usr/local/cuda"]
    return next((path for path in named + found if path and os.path.isdir(path)), "")


@functools.cache
def _passing_folder() -> "tempfile.TemporaryDirectory[str]":
    """Programs keep files of their own in the cache, so they need one even when it is off."""
    return tempfile.TemporaryDirectory(prefix="tilewright-")


def is_cache_enabled() -> bool:
    return _native.settings().file_caching


def get_default_target() -> str:
    return _native.default_target() or "auto"


class CacheState:
    enable, disable = staticmethod(enable_cache), staticmethod(disable_cache)
    is_enabled = staticmethod(is_cache_enabled)


_READERS: dict[str, Callable[[], object]] = {
    "CUDA_HOME": cuda_home,
    "ROCM_HOME": lambda: next(
        filter(os.path.isdir, [os.environ.get("ROCM_PATH", "/opt/rocm")]), ""
    ),
    "TILELANG_CACHE_DIR": lambda: _native.cache_folder() or _passing_folder().name,
    "TILELANG_DEFAULT_TARGET": get_default_target,
    "TILELANG_DISABLE_CACHE": lambda: "0" if _native.cache_folder() else "1",
    "env": lambda: sys.modules["tilelang.env"],
}

__all__ = [
    "CacheState",
    "disable_cache",
    "enable_cache",
    "get_default_target",
    "is_cache_enabled",
    *_READERS,
]


def __getattr__(name: str) -> object:
    if name not in _READERS:
        raise AttributeError(name)
    return _READERS[name]()
