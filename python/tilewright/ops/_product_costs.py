"""The cost model that picks the tiles of a product on a GPU."""

import functools

from tilewright.ops._machines import Machine
from tilewright.ops._tiles import ProductTiles


@functools.lru_cache(maxsize=4096)
def product_tiles(
    machine: Machine, count: int, rows: int, columns: int, depth: int, element: int
) -> ProductTiles:
    """For `count` products whose operands have `element` bytes each."""
    if element == 4:
        return ProductTiles(16 if rows <= 16 else 64, 64, 16, 2, 256)
    if rows <= 16:
        return ProductTiles(16, 32, 256 // element, 6)
    if machine.has_wgmma and rows > 64:
        return ProductTiles(128, 256, 128 // element, 4, 256)
    return ProductTiles(64, 128, 128 // element, 3)
