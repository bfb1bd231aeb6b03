"""CuTe's algebra of layouts, and pictures of any layout. See docs/layouts.md."""

from tilewright.layout._algebra import (
    blocked_product,
    coalesce,
    complement,
    composition,
    filter,
    flat_divide,
    flat_product,
    left_inverse,
    logical_divide,
    logical_product,
    raked_product,
    right_inverse,
    tiled_divide,
    tiled_product,
    zipped_divide,
    zipped_product,
)
from tilewright.layout._grids import Picture
from tilewright.layout._inferred import Tile, inferred
from tilewright.layout._layouts import Layout, Swizzle, SwizzledLayout, parse
from tilewright.layout._pictures import banks, conflicts, offsets, owners

__all__ = [
    "Layout",
    "Picture",
    "Swizzle",
    "SwizzledLayout",
    "Tile",
    "banks",
    "blocked_product",
    "coalesce",
    "complement",
    "composition",
    "conflicts",
    "filter",
    "flat_divide",
    "flat_product",
    "inferred",
    "left_inverse",
    "logical_divide",
    "logical_product",
    "offsets",
    "owners",
    "parse",
    "raked_product",
    "right_inverse",
    "tiled_divide",
    "tiled_product",
    "zipped_divide",
    "zipped_product",
]
