"""From the function that writes a collective's program to its kernels."""

import functools
from collections.abc import Callable
from typing import Any

from tilewright._kernel import JITKernel
from tilewright.comm._machines import Machine
from tilewright.language._programs import PrimFunc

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
