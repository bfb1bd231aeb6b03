"""TileLang's own layouts. Swizzled ones are the identity: the compiler lays out tiles itself."""

from typing import Any, TypeVar

from tilewright import language as T

__all__ = [
    "PartialFragment",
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


def make_swizzled_layout(buffer: Any, k_major: bool = True, allow_pad: bool = True) -> Any:
    return _identity(buffer)


def make_wgmma_swizzled_layout(buffer: Any, continuity: Any = None, k_major: bool = True) -> Any:
    return _identity(buffer)


def make_mma_swizzle_layout(shared_buf: Any, is_smooth: bool = False) -> Any:
    return _identity(shared_buf)


make_full_bank_swizzled_layout = _identity
make_half_bank_swizzled_layout = _identity
make_quarter_bank_swizzled_layout = _identity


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
