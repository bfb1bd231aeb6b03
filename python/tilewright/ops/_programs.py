"""From the function that writes an operation's program to its kernels."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tilewright.language as T
from tilewright._kernel import JITKernel
from tilewright.language._programs import PrimFunc
from tilewright.ops._machines import Machine

LOG2_E = 1.4426950408889634
FAST_MATH = "tl.enable_fast_math"
EXACT_FLOAT32 = "tw.exact_float32"


def kernels(*switches: str) -> Callable[[Callable[..., PrimFunc]], Callable[..., JITKernel]]:
    """Makes `write(machine, *constants)` give a kernel, with these keys of `pass_configs` set.

    A kernel keeps the target that it was made for, so each machine has kernels of its own.
    """

    def decorate(write: Callable[..., PrimFunc]) -> Callable[..., JITKernel]:
        @functools.cache
        def kernel(machine: Machine, *constants: Any) -> JITKernel:
            program, configs = write(machine, *constants), dict.fromkeys(switches, True)
            return JITKernel(program, target=machine.target, pass_configs=configs)

        return functools.update_wrapper(kernel, write)

    return decorate


def strided(shape: Sequence[Any], dtype: str) -> Any:
    """Annotates a tensor whose last axis is dense, and whose other strides each call gives."""
    return T.StridedTensor(shape, [*(T.dynamic("stride") for _ in shape[1:]), 1], dtype)
