"""Which keys a query of attention sees."""

from typing import Any, NamedTuple

import tilewright.language as T


class Band(NamedTuple):
    """Query i sees key j if `-before <= j - i <= after`. None is no limit."""

    before: Any
    after: Any

    @classmethod
    def of(cls, causal: bool, window: Any, queries: Any, keys: Any) -> "Band":
        """The last query stands at the last key. `window` counts from a query's own place."""
        shift = keys - queries
        before = None if window is None else window - 1 - shift
        return cls(before, shift if causal else None if window is None else shift + window - 1)

    def transposed(self) -> "Band":
        """The queries that see a key."""
        return Band(self.after, self.before)

    def tiles(self, first: Any, count: int, length: Any, tile: int) -> tuple[Any, Any]:
        """The range of tiles, of `length` keys in all, that `count` queries from `first` see."""
        begin = 0 if self.before is None else T.max(first - self.before, 0) // tile
        end = length if self.after is None else T.min(length, first + count + self.after)
        return begin, T.ceildiv(end, tile)

    def hides(self, least: Any, most: Any) -> Any:
        """Whether some distance from a query to a key, within these bounds, is out of sight."""
        hidden = False if self.before is None else least < -self.before
        return hidden if self.after is None else T.Or(hidden, most > self.after)
