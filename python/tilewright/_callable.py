"""A kernel as the profiler and the tuner see it."""

import functools

from tilewright import _native
from tilewright.language._params import KernelParam, describe
from tilewright.language._programs import PrimFunc


class CallableKernel(_native.Callable):
    """A program whose outputs and options are settled."""

    prim_func: PrimFunc
    out_idx: list[int]
    _options: _native.Options

    @functools.cached_property
    def params(self) -> list[KernelParam]:
        """All parameters, the outputs among them."""
        return describe(self)

    @property
    def _inputs(self) -> list[KernelParam]:
        return [param for at, param in enumerate(self.params) if at not in self.out_idx]
