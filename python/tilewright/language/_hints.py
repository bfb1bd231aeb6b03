"""What cannot change a program's result, and is left to the compiler."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright._errors import CompileError
from tilewright.language._buffers import Buffer
from tilewright.language._values import Scalar

Mapper = Callable[..., Any]


@dataclass(frozen=True)
class Layout:
    """A wish for how a tile lies in memory."""

    shape: Sequence[int]
    forward_fn: Mapper


@dataclass(frozen=True)
class Fragment:
    """A wish for which threads hold a fragment's elements."""

    shape: Sequence[int]
    forward_fn: Mapper | None = None
    forward_thread_fn: Mapper | None = None
    replicate: int = 1
    forward_index_fn: Mapper | None = None


def annotate_layout(layout_map: Mapping[Buffer, Layout | Fragment | Mapper]) -> None:
    """Asks for layouts. No program can tell where an element is, so the compiler picks its own."""
    for buffer, layout in layout_map.items():
        if not isinstance(buffer, Buffer) or not (
            isinstance(layout, Layout | Fragment) or callable(layout)
        ):
            raise CompileError(
                f"T.annotate_layout takes buffers and layouts, not {buffer}: {layout!r}"
            )


def use_swizzle(panel_size: int, order: str = "row", enable: bool = True) -> None:
    """Asks for an order of blocks. The compiler derives one from the kernel's copies."""


def assume(cond: Scalar) -> None:
    """A promise that the compiler does not rely on."""


def disable_warp_group_reg_alloc() -> None:
    """A wish about registers. The compiler shares them out only where it adds a producer."""


def set_max_nreg(reg_count: int, is_inc: int) -> None:
    """A wish about registers, as are the five below."""


def inc_max_nreg(reg_count: int) -> None: ...


def dec_max_nreg(reg_count: int) -> None: ...


def no_set_max_nreg() -> None: ...


def annotate_producer_reg_dealloc(reg_count: int = 24) -> None: ...


def annotate_consumer_reg_alloc(reg_count: int = 240) -> None: ...
