"""Programs and kernels in pickles. As with plain functions, these name code and hold none."""

import hashlib
import pickle
from typing import Any

from tilewright import _native
from tilewright._kernel import JITKernel
from tilewright.language._programs import PrimFunc

_FINDINGS = "config", "latency", "ref_latency"


def _digest(program: PrimFunc) -> str:
    return hashlib.sha256(str(program).encode()).hexdigest()


def _program(make: Any, digest: str) -> PrimFunc:
    program: PrimFunc = make()
    if _digest(program) != digest:
        raise pickle.UnpicklingError(
            f"'{program._function.name}' is no longer the program that was pickled"
        )
    return program


def reduce_program(program: PrimFunc) -> tuple[Any, ...]:
    if program._remake is None:
        raise pickle.PicklingError(
            f"'{program._function.name}' cannot be pickled, since it is neither a global of its "
            "module nor made by a tw.jit function"
        )
    return _program, (program._remake, _digest(program))


def _kernel(program: PrimFunc, outputs: list[int], target: str | None, chosen: Any) -> JITKernel:
    options = _native.Options()
    for name, value in chosen.items():
        setattr(options, name, value)
    return JITKernel(
        program, None if program._outputs else outputs, target=target, _options=options
    )


def reduce_kernel(kernel: JITKernel) -> tuple[Any, ...]:
    options = {
        name: getattr(kernel._options, name) for name in dir(kernel._options) if name[0] != "_"
    }
    made_of = kernel.prim_func, kernel.out_idx, kernel._named_target, options
    return _kernel, made_of, {name: getattr(kernel, name) for name in _FINDINGS}
