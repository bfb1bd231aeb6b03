"""Tilewright compiles tile kernels for GPUs, CPUs and a GPU simulator."""

import importlib
from typing import TYPE_CHECKING

from tilewright import language, math
from tilewright._custom_ops import custom_op
from tilewright._errors import CompileError, KernelFault, PerformanceWarning
from tilewright._export import build_library
from tilewright._jit import jit
from tilewright._kernel import JITKernel, compile, par_compile
from tilewright._log import set_log_level
from tilewright._options import PassConfigKey
from tilewright._settings import disable_cache
from tilewright._supply import TensorSupplyType
from tilewright._version import __version__ as __version__
from tilewright.math import cdiv, next_power_of_2

__all__ = [
    "CompileError",
    "JITKernel",
    "KernelFault",
    "PassConfigKey",
    "PerformanceWarning",
    "TensorSupplyType",
    "autotune",
    "autotuner",
    "build_library",
    "cdiv",
    "comm",
    "compile",
    "custom_op",
    "disable_cache",
    "jit",
    "language",
    "layout",
    "loops",
    "math",
    "next_power_of_2",
    "ops",
    "par_compile",
    "primitives",
    "profiler",
    "set_log_level",
    "testing",
    "utils",
]

if TYPE_CHECKING:
    from tilewright import autotuner, comm, layout, loops, ops, primitives, profiler, testing, utils
    from tilewright.autotuner import autotune
else:

    def __getattr__(name: str) -> object:
        """Imports the host's tools when they are first used, which keeps this import quick."""
        if name == "autotune":
            return importlib.import_module("tilewright.autotuner").autotune
        if name in __all__:
            return importlib.import_module(f"tilewright.{name}")
        raise AttributeError(f"module 'tilewright' has no attribute '{name}'")
