"""The layouts that the compiler has chosen for a kernel's tiles."""

import copy
import dataclasses
import math
import warnings
from collections.abc import Sequence
from typing import Any

from tilewright import _native
from tilewright._jit import JITImpl
from tilewright._kernel import JITKernel
from tilewright.language import _dtypes
from tilewright.language._programs import PrimFunc
from tilewright.layout import _pictures
from tilewright.layout._grids import CORNER, Picture
from tilewright.layout._layouts import Layout, SwizzledLayout, swizzled_from


@dataclasses.dataclass(frozen=True)
class Tile:
    """A fragment's layout takes (thread, value) to an index of `padded_shape`, whose first axis is
    the fastest. A shared tile's takes its indices to an offset."""

    __module__ = "tilewright.layout"

    name: str
    scope: str
    """Either "fragment" or "shared"."""
    dtype: str
    shape: tuple[int, ...]
    padded_shape: tuple[int, ...]
    layout: Layout | SwizzledLayout
    filename: str
    line: int

    def picture(self, *, corner: Sequence[int] = CORNER) -> Picture:
        """The owners or the banks of its last two axes, where the others are 0."""
        a, shape, padded = self.layout, (1, 1, *self.shape)[-2:], (1, 1, *self.padded_shape)
        if self.scope == "fragment":
            assert isinstance(a, Layout)
            step = math.prod(padded[:-2])
            return _pictures.owners_within(
                a, shape, corner, lambda i, j: (i + padded[-2] * j) * step
            )

        def offset(i: int, j: int) -> int:
            indices = (*[0] * len(self.shape), i, j)
            return a(indices[len(indices) - len(self.shape) :])

        return _pictures.banks_within(
            str(a), shape, offset, _dtypes.dtype(self.dtype).bytes, corner
        )

    def _repr_svg_(self) -> str:
        return self.picture().svg()


def _tile(
    name: str, dtype: str, is_fragment: bool, shape: Any, padded: Any, parts: Any, *place: Any
) -> Tile:
    if is_fragment:
        return Tile(name, "fragment", dtype, tuple(shape), tuple(padded), Layout(*parts), *place)
    a = swizzled_from(parts)
    return Tile(
        name, "shared", dtype, tuple(shape), tuple(shape), a if a.swizzle.bits else a.layout, *place
    )


def tiles_of(kernel: JITKernel) -> list[Tile]:
    return [_tile(*description) for description in kernel._tiles()]


def inferred(kernel: JITKernel | PrimFunc, arch: str | None = None) -> list[Tile]:
    """The tiles of a kernel's usual variant on a GPU: its own, the one here, or else sm_90a.

    The compiler may have added tiles, dropped some, or split or swapped their axes.
    """
    if isinstance(kernel, JITKernel):
        func, outputs, options = kernel.prim_func, kernel.out_idx, copy.copy(kernel._options)
        if arch is None and (kernel._named_target or "").startswith(("cuda", "hip", "sim")):
            arch = _native.resolve_target(str(kernel._named_target)).partition("=")[2]
    elif isinstance(kernel, PrimFunc):
        func, outputs, options = kernel, [], _native.Options()
    elif isinstance(kernel, JITImpl):
        raise TypeError("a tw.jit function has no tiles yet; give what its compile(...) returns")
    else:
        raise TypeError(f"expected a compiled kernel or a T.prim_func, not {kernel!r}")
    options.explains = True
    target = f"sim -arch={arch or _native.resolve_target('cuda').partition('=')[2]}"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        out_idx = None if func._outputs else outputs
        return tiles_of(JITKernel(func, out_idx, target=target, _options=options))
