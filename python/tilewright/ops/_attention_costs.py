"""The cost models that pick the tiles of attention."""

import functools

from tilewright.math import cdiv
from tilewright.ops._machines import Machine
from tilewright.ops._tiles import AttentionTiles

# For head sizes up to each key: tiles, and how fast their main loops run on an H100, among them.
_HOPPER = {
    64: {
        AttentionTiles(192, 128, 2, 384): 1.0,
        AttentionTiles(256, 64, 3, 512): 0.91,
        AttentionTiles(128, 128, 3, 256): 0.8,
        AttentionTiles(64, 128, 2, 128): 0.6,
    },
    128: {AttentionTiles(128, 128, 2, 256): 1.0, AttentionTiles(64, 128, 2, 128): 0.7},
    256: {AttentionTiles(128, 64, 2, 256): 1.0, AttentionTiles(64, 64, 2, 128): 0.7},
}
_STEPS_TO_START = 0.7


@functools.lru_cache(maxsize=4096)
def forward_tiles(
    machine: Machine, heads: int, queries: int, keys: int, size: int, element: int, masked: bool
) -> AttentionTiles:
    """For `heads` in all batches; `masked` says that rows differ in the keys that they see."""
    if element == 4:
        return AttentionTiles(32, 32)
    if not machine.has_wgmma:
        rows = 128 if queries > 64 and size <= 64 else 64
        return AttentionTiles(rows, 64 if size <= 128 else 32, 2)
    speeds = next(speeds for most, speeds in _HOPPER.items() if size <= most)
    if machine.is_batch_invariant:  # The order of a row's sums follows from the tile of keys.
        speeds = {tiles: x for tiles, x in speeds.items() if tiles.keys == next(iter(speeds)).keys}

    def cost(tiles: AttentionTiles) -> float:
        count, longest = heads * cdiv(queries, tiles.queries), cdiv(keys, tiles.keys)
        if masked:  # The tile scheduler is dynamic, and the longest tile may be all that counts.
            mean = max(keys - (queries - tiles.queries) / 2, 0) / tiles.keys + _STEPS_TO_START
            steps = max(count * mean / machine.units, longest)
        else:
            steps = cdiv(count, machine.units) * (longest + _STEPS_TO_START)
        return steps * tiles.queries * tiles.keys / speeds[tiles]

    return min(speeds, key=cost)


def backward_tiles(machine: Machine, size: int, element: int) -> AttentionTiles:
    if element == 4:
        return AttentionTiles(16, 16)
    if machine.has_wgmma and size <= 128:
        return AttentionTiles(128 if size <= 64 else 64, 128, 2, 256)
    if size <= 64 or (size <= 128 and machine.shared_bytes > 128 << 10):
        return AttentionTiles(32, 64, 2) if size <= 64 else AttentionTiles(32, 128, 2, 256)
    return AttentionTiles(16, 64, 2 if size <= 128 else 1)


@functools.lru_cache(4096)
def cpu_tiles(
    machine: Machine, heads: int, queries: int, keys: int, size: int, masked: bool
) -> AttentionTiles:
    """Tall blocks pack the keys and values less often, but waste more at the edge of a mask."""
    lanes = 16 if machine.arch.startswith("avx512") else 8 if machine.arch == "avx2" else 4

    def cycles(m: int) -> float:
        seen = max(keys - queries / 2, keys / 2) + m / 2 if masked else keys
        block = seen * size * (m / lanes + (1 if m <= 8 else 4))  # A few rows read in place.
        straggling = max(min(block / 2, 300_000), block / 20) if machine.units > 1 else 0
        return cdiv(heads * cdiv(queries, m), machine.units) * (block + 3000) + straggling

    return AttentionTiles(min((1, 4, 16, 48, 128, 256), key=cycles), 128)
