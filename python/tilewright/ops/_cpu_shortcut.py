"""Spares GEMMs of NumPy's matrices the checks and choices that an earlier call has made.

With cold caches those take as long as multiplying matrices of 128 rows.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from tilewright import _native
from tilewright.ops import _cpu_matmul
from tilewright.ops._machines import machine_for
from tilewright.ops._matmul_program import Form
from tilewright.ops._operands import FLOATS, Tensor, dtype_of

F = TypeVar("F", bound=Callable[..., Any])
_MOST_REMEMBERED = 4096


def _direct_call(a: Tensor, b: Tensor) -> Callable[[Tensor, Tensor, Tensor], None] | None:
    """The kernel for operands like these, if it takes them as they are."""
    machine, transposed = machine_for(a), not b.flags.c_contiguous
    dense = a.flags.c_contiguous and (b.flags.f_contiguous or not transposed)
    if machine.is_gpu or not dense or (a.ndim, b.ndim) != (2, 2) or dtype_of(a) not in FLOATS:
        return None
    form = Form(dtype_of(a), b_transposed=transposed)
    kernel, more = _cpu_matmul.choose(machine, form, (1, len(a), b.shape[1], len(b)))
    return lambda a, b, c: kernel(a, b.T if transposed else b, None, None, c, *more)


def remembering(matmul: F) -> F:
    known: dict[tuple[Any, ...], Callable[[Tensor, Tensor, Tensor], None] | None] = {}

    @functools.wraps(matmul)
    def call(a: Tensor, b: Tensor, *, out: Tensor | None = None, **more: Any) -> Tensor:
        numpy: Any = sys.modules.get("numpy")
        plain = numpy and type(a) is type(b) is type(a if out is None else out) is numpy.ndarray
        if more or not plain:
            return matmul(a, b, out=out, **more)
        like = None if out is None else (out.shape, out.strides, out.dtype)
        key = (
            a.shape,
            a.strides,
            a.dtype,
            b.shape,
            b.strides,
            b.dtype,
            like,
            _native.target_variables(),
        )
        run, overlaps = known.get(key), numpy.may_share_memory
        if run and (out is None or not (overlaps(out, a) or overlaps(out, b))):
            c = numpy.empty((len(a), b.shape[1]), a.dtype) if out is None else out
            run(a, b, c)
            return c
        c = matmul(a, b, out=out)
        if key not in known:
            if len(known) >= _MOST_REMEMBERED:
                known.clear()
            known[key] = _direct_call(a, b)
        return c

    return cast(F, call)
