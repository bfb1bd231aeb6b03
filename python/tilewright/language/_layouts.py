"""Wishes for where elements are kept."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright import _native
from tilewright._errors import CompileError
from tilewright.language import _trace
from tilewright.language._buffers import Buffer
from tilewright.language._values import Expr, node

Mapper = Callable[..., Any]


@dataclass(frozen=True)
class Layout:
    """A wish for how a tile lies in memory. The compiler picks its own."""

    shape: Sequence[int]
    forward_fn: Mapper


@dataclass(frozen=True)
class Fragment:
    """Which threads hold a fragment's elements, or run a loop's iterations.

    `forward_fn` gives (thread, slot) for the indices, or `forward_thread_fn` the thread. If there
    are several replicas, their number comes last. The slots are the compiler's to choose.
    """

    shape: Sequence[int]
    forward_fn: Mapper | None = None
    forward_thread_fn: Mapper | None = None
    replicate: int = 1
    forward_index_fn: Mapper | None = None

    def _impose(self, on: _native.Buffer | _native.Expr | None) -> None:
        """On a fragment, on the loop of an index, or on the copy that has just been written."""
        shape = [*self.shape] if isinstance(self.shape, Sequence) else [self.shape]
        indices = [_native.variable(f"i{axis}", "int32") for axis in range(len(shape) + 1)]
        arguments = map(Expr, indices if self.replicate > 1 else indices[:-1])
        try:
            sizes = list(map(operator.index, shape))
            if self.forward_fn is not None:
                thread = node(self.forward_fn(*arguments)[0])
            else:
                thread = node(self.forward_thread_fn(*arguments))  # type: ignore[misc]
        except (CompileError, TypeError):
            # It matters only to a kernel that can tell, and that one is refused for this.
            sizes, thread = [1] * len(shape), node(-1)
        _trace.builder().place(on, sizes, self.replicate, indices, thread)


def annotate_layout(layout_map: Mapping[Buffer, Layout | Fragment | Mapper]) -> None:
    """Asks for layouts. That of a fragment is kept if the kernel could tell."""
    for buffer, layout in layout_map.items():
        if not isinstance(buffer, Buffer) or not (
            isinstance(layout, Layout | Fragment) or callable(layout)
        ):
            raise CompileError(
                f"T.annotate_layout takes buffers and layouts, not {buffer}: {layout!r}"
            )
        if isinstance(layout, Fragment):
            layout._impose(buffer._buffer)
