"""Spares plain products of torch's matrices the checks and choices that an earlier call has made.

Those take the host longer than a small product takes a GPU.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

from tilewright import _native
from tilewright._kernel import JITKernel
from tilewright.ops import _gemm_costs
from tilewright.ops._machines import machine_for
from tilewright.ops._matmul_program import Form, gemm_kernel
from tilewright.ops._operands import Tensor, dtype_of
from tilewright.ops._padding import LINE_BYTES, alignment_of, is_aligned

F = TypeVar("F", bound=Callable[..., Any])
_MOST_REMEMBERED = 4096


class _Route(NamedTuple):
    kernel: JITKernel
    flips: bool
    """The kernel takes the transpose of the second argument."""
    shape: tuple[int, int]


def _route(a: Tensor, b: Tensor, is_weight: bool) -> _Route | None:
    """The kernel for dense matrices like these, if it takes them as they are."""
    machine = machine_for(a)
    if not machine.is_gpu or (a.ndim, b.ndim) != (2, 2) or not a.is_contiguous():
        return None
    flips = not b.is_contiguous()
    stored = b.t() if flips else b
    if not stored.is_contiguous() or not is_aligned(a) or not is_aligned(stored):
        return None
    form = Form(dtype_of(a), b_transposed=flips != is_weight)
    shape = len(a), b.shape[0 if is_weight else 1]
    problem = _gemm_costs.Problem(1, *shape, a.shape[1], a.itemsize, alignment_of(a, stored))
    tiles = _gemm_costs.gemm_tiles(machine, problem, form.b_transposed)
    return _Route(gemm_kernel(machine, form, tiles), flips, shape)


def _outline(x: Tensor) -> tuple[Any, ...]:
    return x.shape, x.stride(), x.dtype, x.get_device(), x.data_ptr() % LINE_BYTES


def _is_apart(out: Tensor, x: Tensor) -> bool:
    return not -out.nbytes < out.data_ptr() - x.data_ptr() < x.nbytes


def remembering(product: F, is_weight: bool) -> F:
    """`product(a, b, out=)` multiplies by `b`, or by its transpose if that `is_weight`."""
    known: dict[tuple[Any, ...], _Route | None] = {}

    @functools.wraps(product)
    def call(*args: Any, **kwargs: Any) -> Tensor:
        torch, out = sys.modules.get("torch"), kwargs.get("out")
        if torch is None or len(args) != 2 or len(kwargs) != ("out" in kwargs):
            return product(*args, **kwargs)
        a, b = args
        if not (isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor)) or not (
            out is None or (isinstance(out, torch.Tensor) and out.is_contiguous())
        ):
            return product(a, b, out=out)
        like = None if out is None else _outline(out)
        key = _outline(a), _outline(b), like, _native.target_variables()
        route = known.get(key)
        if route and (out is None or (_is_apart(out, a) and _is_apart(out, b))):
            c = a.new_empty(route.shape) if out is None else out
            route.kernel(a, b.t() if route.flips else b, None, None, c)
            return c
        c = product(a, b, out=out)
        if key not in known:
            if len(known) >= _MOST_REMEMBERED:
                known.clear()
            known[key] = _route(a, b, is_weight)
        return c

    return cast(F, call)
