"""Kernel launches."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from tilewright._errors import CompileError
from tilewright.language import _trace
from tilewright.language._parameters import EagerPass
from tilewright.language._values import Expr, Scalar, nodes


class Kernel:
    """`with T.Kernel(*blocks) as indices` runs its body once for each block of a grid.

    The grid has one to three axes, of which the first varies fastest. `threads` is the size of a
    block on a GPU, and `prelude` is as for `T.import_source`. `name` has no effect.
    """

    def __init__(
        self,
        *blocks: Scalar,
        threads: int | Sequence[int] | None = None,
        prelude: str | None = None,
        cluster_dims: int | Sequence[int] | None = None,
        name: str | None = None,
    ) -> None:
        if any(size.constant != 1 for size in nodes(cluster_dims or 1)):
            raise CompileError("Tilewright does not support clusters; see docs/compatibility.md")
        self._prelude = prelude
        counts = threads if isinstance(threads, Sequence) else [128 if threads is None else threads]
        if not 1 <= len(counts) <= 3 or min(map(operator.index, counts)) < 1:
            raise CompileError(f"threads must be one to three positive integers, not {threads}")
        self._threads = tuple(map(operator.index, counts))
        blocks = blocks or (1,)
        self._grid = nodes(blocks)
        self._names = ["bx", "by", "bz", *["b"] * len(blocks)][: len(blocks)]
        self._unpacked = False

    def _expect(self, names: tuple[str, ...], unpacked: bool) -> None:
        if len(names) == len(self._grid):
            self._names = list(names)
        elif unpacked:
            raise CompileError(f"the grid has {len(self._grid)} axes, but {len(names)} are named")
        self._unpacked = unpacked

    def __enter__(self) -> Any:
        trace = _trace.current()
        trace.part(EagerPass).require_declared()
        indices = trace.builder.begin_kernel(self._names, self._grid, math.prod(self._threads))
        trace.block_indices, trace.thread_counts = indices, self._threads
        trace.block_counts, trace.random = self._grid, None
        trace.open("kernel")
        if self._prelude:
            trace.builder.include(self._prelude)
        lone = len(indices) == 1 and not self._unpacked
        return Expr(indices[0]) if lone else tuple(map(Expr, indices))

    def __exit__(self, failure: type | None, *_: object) -> None:
        if failure is None:
            _trace.current().end()
