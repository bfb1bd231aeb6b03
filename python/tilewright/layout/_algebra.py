"""CuTe's operations, under their names there. What has no right answer is a ValueError."""

from __future__ import annotations

import dataclasses
from typing import Any, TypeAlias

from tilewright._native import layout as _native
from tilewright.layout._layouts import (
    Layout,
    SwizzledLayout,
    Tree,
    as_any_layout,
    as_layout,
    integer,
    tree,
)

Tiler: TypeAlias = "Layout | str | int | tuple[Tiler, ...] | None"


def _tiler(given: Tiler) -> Any:
    def leaf(part: Any) -> Any:
        if isinstance(part, str):
            return tree(_native.parse_tiler(part), lambda text: text and Layout(text))
        return part if part is None or isinstance(part, Layout) else Layout(part, 1)

    return tree(given, leaf)


def _apply(operation: str, a: Layout | str, *rest: Any) -> Layout:
    return Layout(*getattr(_native, operation)(as_layout(a), *rest))


def _reindexed(operation: str, given: Any, tiler: Tiler) -> Any:
    """What only renames coordinates can be done under a swizzle."""
    if isinstance(a := as_any_layout(given), SwizzledLayout):
        return dataclasses.replace(a, layout=_apply(operation, a.layout, _tiler(tiler)))
    return _apply(operation, a, _tiler(tiler))


def coalesce(a: Layout | str, profile: Tree | None = None) -> Layout:
    """The same function on integers in the fewest modes; with a profile, for each of its leaves."""
    return _apply("coalesce", a) if profile is None else _apply("coalesce_by", a, tree(profile))


def filter(a: Layout | str) -> Layout:
    """Drops the modes of stride 0, and coalesces."""
    return _apply("filter", a)


def composition(a: Any, b: Tiler) -> Any:
    """R(c) = a(b(c)). `a` may be swizzled."""
    return _reindexed("composition", a, b)


def complement(a: Layout | str, extent: int) -> Layout:
    """The rising R such that (a, R) takes each offset below `extent`, rounded up, just once."""
    return _apply("complement", a, integer(extent, "extent"))


def right_inverse(a: Layout | str) -> Layout:
    """a(R(i)) = i, for all i below R's size."""
    return _apply("right_inverse", a)


def left_inverse(a: Layout | str) -> Layout:
    """R(a(i)) = i."""
    return _apply("left_inverse", a)


def logical_divide(a: Any, tile: Tiler) -> Any:
    """`a` cut into tiles, as (within a tile, which tile). The number of tiles is rounded up."""
    return _reindexed("logical_divide", a, tile)


def zipped_divide(a: Any, tile: Tiler) -> Any:
    """The same for a tuple, grouped as ((t0, t1), (r0, r1, ...))."""
    return _reindexed("zipped_divide", a, tile)


def tiled_divide(a: Any, tile: Tiler) -> Any:
    """Grouped as ((t0, t1), r0, r1, ...)."""
    return _reindexed("tiled_divide", a, tile)


def flat_divide(a: Any, tile: Tiler) -> Any:
    """Grouped as (t0, t1, r0, r1, ...)."""
    return _reindexed("flat_divide", a, tile)


def logical_product(a: Layout | str, b: Tiler) -> Layout:
    """Copies of `a`, arranged as `b` says: (within a copy, which copy)."""
    return _apply("logical_product", a, _tiler(b))


def zipped_product(a: Layout | str, b: Tiler) -> Layout:
    """The same for a tuple, grouped as `zipped_divide` does."""
    return _apply("zipped_product", a, _tiler(b))


def tiled_product(a: Layout | str, b: Tiler) -> Layout:
    """Grouped as `tiled_divide` does."""
    return _apply("tiled_product", a, _tiler(b))


def flat_product(a: Layout | str, b: Tiler) -> Layout:
    """Grouped as `flat_divide` does."""
    return _apply("flat_product", a, _tiler(b))


def blocked_product(a: Layout | str, b: Layout | str) -> Layout:
    """The logical product, paired mode by mode so that each copy stays together."""
    return _apply("blocked_product", a, as_layout(b))


def raked_product(a: Layout | str, b: Layout | str) -> Layout:
    """Paired so that the copies interleave."""
    return _apply("raked_product", a, as_layout(b))
