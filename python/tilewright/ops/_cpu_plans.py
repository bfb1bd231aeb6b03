"""The tiles of products and of attention on a CPU."""

from tilewright.ops._machines import Machine
from tilewright.ops._tiles import AttentionTiles, ProductTiles


def product_tiles(machine: Machine, rows: int, columns: int, depth: int) -> ProductTiles:
    return ProductTiles(8, 64, 256) if rows <= 16 else ProductTiles(128, 256, 256)


def attention_tiles(machine: Machine, queries: int, size: int) -> AttentionTiles:
    return AttentionTiles(8 if queries <= 8 else 64, 128)
