"""What the cost models choose for products."""

from typing import Any, NamedTuple

import tilewright.language as T


class GemmTiles(NamedTuple):
    m: int
    n: int
    k: int
    stages: int = 1
    threads: int = 128
    splits: int = 1
    """How many blocks share a tile's sum."""
    paired: str = ""
    """ "m" or "n": the grid is made even along that axis, so that pairs can share their loads."""

    def grid(self, rows: Any, columns: Any) -> tuple[Any, Any]:
        def count(size: Any, tile: int, paired: bool) -> Any:
            return T.ceildiv(size, 2 * tile) * 2 if paired else T.ceildiv(size, tile)

        return count(columns, self.n, self.paired == "n"), count(rows, self.m, self.paired == "m")
