"""TileLang's swizzled layouts. All are the identity: the compiler lays out shared tiles itself."""

from typing import Any

from tilewright import language as T

__all__ = [
    "make_full_bank_swizzled_layout",
    "make_half_bank_swizzled_layout",
    "make_linear_layout",
    "make_mma_swizzle_layout",
    "make_quarter_bank_swizzled_layout",
    "make_swizzled_layout",
    "make_wgmma_swizzled_layout",
]


def make_linear_layout(buffer: Any) -> Any:
    if not hasattr(buffer, "shape"):
        raise TypeError(f"a layout hint is made for a buffer, not for {buffer!r}")
    return T.Layout(buffer.shape, lambda *indices: list(indices))


def make_swizzled_layout(buffer: Any, k_major: bool = True, allow_pad: bool = True) -> Any:
    return make_linear_layout(buffer)


def make_wgmma_swizzled_layout(buffer: Any, continuity: Any = None, k_major: bool = True) -> Any:
    return make_linear_layout(buffer)


def make_mma_swizzle_layout(shared_buf: Any, is_smooth: bool = False) -> Any:
    return make_linear_layout(shared_buf)


make_full_bank_swizzled_layout = make_linear_layout
make_half_bank_swizzled_layout = make_linear_layout
make_quarter_bank_swizzled_layout = make_linear_layout
