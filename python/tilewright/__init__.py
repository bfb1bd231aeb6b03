"""Tilewright compiles tile kernels for GPUs, CPUs and a GPU simulator."""

from tilewright import language
from tilewright._errors import CompileError, KernelFault, PerformanceWarning
from tilewright._integers import cdiv, next_power_of_2
from tilewright._jit import jit
from tilewright._kernel import JITKernel, compile
from tilewright._options import PassConfigKey

__version__ = "0.1.0"

__all__ = [
    "CompileError",
    "JITKernel",
    "KernelFault",
    "PassConfigKey",
    "PerformanceWarning",
    "cdiv",
    "compile",
    "jit",
    "language",
    "next_power_of_2",
]
