"""The tiles of attention on a GPU."""

from tilewright.ops._machines import Machine
from tilewright.ops._tiles import AttentionTiles


def forward_tiles(
    machine: Machine, heads: int, queries: int, keys: int, size: int, element: int, masked: bool
) -> AttentionTiles:
    """For `heads` in all batches; `masked` says that rows differ in the keys that they see."""
    if element == 4:
        return AttentionTiles(32, 32)
    if machine.has_wgmma and queries > 64:
        return AttentionTiles(128, 128 if size <= 128 else 64, 2, 256)
    return AttentionTiles(64, 64 if size <= 128 else 32, 2)
