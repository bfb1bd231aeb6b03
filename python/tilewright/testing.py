"""Helpers for tests of kernels. All but `set_random_seed` need pytest."""

import functools
import importlib.util
import operator
import random
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from tilewright import _devices, _native

__all__ = [
    "main",
    "requires_cuda",
    "requires_cuda_compute_version",
    "requires_cuda_compute_version_eq",
    "requires_cuda_compute_version_ge",
    "requires_cuda_compute_version_gt",
    "requires_cuda_compute_version_le",
    "requires_cuda_compute_version_lt",
    "set_random_seed",
]

_MODES = ("ge", "gt", "eq", "le", "lt")


def main() -> NoReturn:
    """Runs pytest on the calling file, with the command line's arguments, and exits."""
    import pytest

    sys.exit(pytest.main([sys._getframe(1).f_code.co_filename, *sys.argv[1:]]))


def set_random_seed(seed: int = 42) -> None:
    """Seeds Python, NumPy and, if it is installed, torch."""
    import numpy

    random.seed(seed)
    numpy.random.seed(seed)
    if importlib.util.find_spec("torch"):
        importlib.import_module("torch").manual_seed(seed)


def _skip_unless(condition: bool, needs: str) -> Callable[..., Any]:
    import pytest

    return pytest.mark.skipif(not condition, reason=f"needs {needs}")


def requires_cuda(test: Any) -> Any:
    """Skips a test where there is no CUDA GPU."""
    return _skip_unless(_native.has_gpu(), "a CUDA GPU")(test)


def requires_cuda_compute_version(
    major_version: int, minor_version: int = 0, mode: str = "ge"
) -> Callable[..., Any]:
    """A mark that skips a test unless the GPU's compute capability compares so to the given one."""
    if mode not in _MODES:
        raise ValueError(f"mode must be one of {', '.join(_MODES)}, not {mode!r}")
    gpu = _devices.gpu() if _native.has_gpu() else None
    compare = getattr(operator, mode)
    suits = gpu is not None and compare((gpu.major, gpu.minor), (major_version, minor_version))
    return _skip_unless(suits, f"a CUDA GPU of capability {mode} {major_version}.{minor_version}")


requires_cuda_compute_version_ge = functools.partial(requires_cuda_compute_version, mode="ge")
requires_cuda_compute_version_gt = functools.partial(requires_cuda_compute_version, mode="gt")
requires_cuda_compute_version_eq = functools.partial(requires_cuda_compute_version, mode="eq")
requires_cuda_compute_version_le = functools.partial(requires_cuda_compute_version, mode="le")
requires_cuda_compute_version_lt = functools.partial(requires_cuda_compute_version, mode="lt")
