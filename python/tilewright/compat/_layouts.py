"""TileLang's own layouts."""

import functools
import math
from typing import Any, TypeVar

from tilewright import language as T
from tilewright.language._layouts import Swizzled

__all__ = [
    "PartialFragment",
    "get_swizzle_layout",
    "make_full_bank_swizzled_layout",
    "make_fully_replicated_layout_fragment",
    "make_fully_replicated_partial_fragment",
    "make_gemm_fragment_8x8",
    "make_gemm_fragment_8x8_transposed",
    "make_half_bank_swizzled_layout",
    "make_linear_layout",
    "make_mma_swizzle_layout",
    "make_quarter_bank_swizzled_layout",
    "make_swizzled_layout",
    "make_volta_swizzled_layout",
    "make_wgmma_swizzled_layout",
]

Kind = TypeVar("Kind", bound=T.Fragment)


def _identity(buffer: Any) -> Any:
    if not hasattr(buffer, "shape"):
        raise TypeError(f"a layout hint is made for a buffer, not for {buffer!r}")
    return T.Layout(buffer.shape, lambda *indices: list(indices))


def make_linear_layout(buffer_or_load_or_region: Any) -> Any:
    return _identity(buffer_or_load_or_region)


def make_volta_swizzled_layout(buffer: Any, is_a: bool = True, k_inner: bool = True) -> Any:
    return _identity(buffer)


def _swizzled(buffer: Any, line_bytes: int) -> Any:
    return Swizzled(_identity(buffer).shape, line_bytes, buffer.dtype.bytes)


def make_wgmma_swizzled_layout(buffer: Any, continuity: Any = None, k_major: bool = True) -> Any:
    """The widest swizzle that the rows, and runs of `continuity` elements, are made of."""
    shape = _identity(buffer).shape
    if len(shape) < 2 or not all(isinstance(n, int) for n in shape) or shape[-2] % 8 != 0:
        return _identity(buffer)
    line_bytes = math.gcd(math.gcd(shape[-1], int(continuity or 0)) * buffer.dtype.bytes, 128)
    return _swizzled(buffer, line_bytes) if line_bytes >= 32 else _identity(buffer)


def make_swizzled_layout(buffer: Any, k_major: bool = True, allow_pad: bool = True) -> Any:
    return make_wgmma_swizzled_layout(buffer)


def get_swizzle_layout(
    row_idx: Any, col_idx: Any, row_size: int, dtype: Any, swizzle_bytes: int | None = None
) -> tuple[Any, Any]:
    """Where an element goes if the pieces of its row are swizzled in place."""
    size = T.dtype(dtype).bytes
    line_bytes, piece = swizzle_bytes or min(128, row_size * size), 16 // size
    return row_idx, (
        (col_idx // piece) ^ (row_idx % 8 * line_bytes // 128)
    ) * piece + col_idx % piece


def make_mma_swizzle_layout(shared_buf: Any, is_smooth: bool = False) -> Any:
    shape, kind = _identity(shared_buf).shape, shared_buf.dtype
    if is_smooth or len(shape) < 2 or shape[-1] * kind.bytes % 64 != 0:
        return _identity(shared_buf)
    line_bytes = math.gcd(shape[-1] * kind.bytes, 128)
    return T.Layout(
        shape,
        lambda *at: [*at[:-2], *get_swizzle_layout(at[-2], at[-1], shape[-1], kind, line_bytes)],
    )


make_full_bank_swizzled_layout = functools.partial(_swizzled, line_bytes=128)
make_half_bank_swizzled_layout = functools.partial(_swizzled, line_bytes=64)
make_quarter_bank_swizzled_layout = functools.partial(_swizzled, line_bytes=32)


def make_gemm_fragment_8x8() -> T.Fragment:
    return T.Fragment((8, 8), lambda i, j: (i * 4 + j // 2, j % 2))


def make_gemm_fragment_8x8_transposed() -> T.Fragment:
    return T.Fragment((8, 8), lambda i, j: (j * 4 + i // 2, i % 2))


def _in_one_thread(shape: Any) -> T.Fragment:
    slot = T.Layout(shape, lambda *indices: indices).map_linearized_forward_index
    return T.Fragment(shape, None, lambda *_: 0, forward_index_fn=lambda *indices: slot(indices))


def make_fully_replicated_layout_fragment(buffer: Any, threads: int) -> T.Fragment:
    return _in_one_thread(_identity(buffer).shape).replicate(threads)


class PartialFragment(T.Fragment):
    """Which threads hold a reducer's partial results. No kernel can tell, so it is only a hint."""

    def __init__(
        self,
        shape: Any,
        forward_fn: Any = None,
        forward_thread_fn: Any = None,
        replicate: int = 1,
        forward_index_fn: Any = None,
        combine: int | None = None,
    ) -> None:
        super().__init__(shape, forward_fn, forward_thread_fn, replicate, forward_index_fn)

    @staticmethod
    def from_fragment(fragment: T.Fragment) -> "PartialFragment":
        return _as_a(PartialFragment, fragment)

    def as_post_collective(self) -> T.Fragment:
        return _as_a(T.Fragment, self)

    def _impose(self, on: object) -> None:
        pass


def _as_a(kind: type[Kind], fragment: T.Fragment) -> Kind:
    other = kind.__new__(kind)
    vars(other).update(vars(fragment))
    return other


def make_fully_replicated_partial_fragment(shape: Any, thread_extent: int) -> PartialFragment:
    return PartialFragment.from_fragment(_in_one_thread(shape).replicate(thread_extent))
