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
    block on a GPU, and `prelude` is as for `T.import_source`. `cluster_dims` groups the blocks into
    clusters of that shape, which must divide the grid. `name` has no effect.
    """

    def __init__(
        self,
        *blocks: Scalar,
        threads: int | Sequence[int] | None = None,
        prelude: str | None = None,
        cluster_dims: int | Sequence[int] | None = None,
        name: str | None = None,
    ) -> None:
        sizes = [size.constant for size in nodes(1 if cluster_dims is None else cluster_dims)]
        self._cluster = [size for size in sizes if isinstance(size, int)]
        if self._cluster != sizes:
            raise CompileError(f"cluster_dims must be constant integers, not {cluster_dims}")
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
        threads = math.prod(self._threads)
        indices = trace.builder.begin_kernel(self._names, self._grid, threads, self._cluster)
        trace.cluster_dims = self._cluster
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


class ClusterKernel(Kernel):
    """A `T.Kernel` for which `cluster_dims` must be given."""

    def __init__(self, *blocks: Scalar, cluster_dims: int | Sequence[int], **options: Any) -> None:
        super().__init__(*blocks, cluster_dims=cluster_dims, **options)
