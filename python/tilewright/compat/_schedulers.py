"""Objects whose methods are traced, and the schedulers of tiles that TileLang makes of them."""

import ast
import inspect
from typing import Any, TypeVar

from tilewright import language as T
from tilewright.language._source import Source
from tilewright.language._values import Scalar
from tilewright.utils.device import get_num_sms

__all__ = ["BaseTileScheduler", "PersistentTileScheduler", "inline", "meta_class"]

Class = TypeVar("Class", bound=type)

inline = T.macro


def _stores(method: Any) -> bool:
    tree = Source(method).tree
    subscripts = (each for each in (ast.walk(tree) if tree else ()) if type(each) is ast.Subscript)
    return any(isinstance(each.ctx, ast.Store) for each in subscripts)


def meta_class(cls: Class) -> Class:
    """Makes a macro of each ordinary method that assigns to an element."""
    for name, member in list(vars(cls).items()):
        if inspect.isfunction(member) and not name.startswith("__") and _stores(member):
            setattr(cls, name, inline(member))
    return cls


class BaseTileScheduler:
    """A worker's way through the tiles. A subclass sets `_total_tiles`, and places each."""

    def __init__(self, stateful: bool = True, name: str | None = None) -> None:
        self._total_tiles: Any = 0
        if stateful:
            variables = (T.alloc_var("int32") for _ in range(4))
            self._m_idx, self._n_idx, self._linear_idx, self._current_iter = variables

    m_idx = property(lambda self: self._m_idx[0])
    n_idx = property(lambda self: self._n_idx[0])
    linear_idx = property(lambda self: self._linear_idx[0])
    current_iter = property(lambda self: self._current_iter[0])

    def update_current_idx(self, linear_idx: Scalar) -> None:
        """Is to set `_m_idx[0]` and `_n_idx[0]`."""
        raise NotImplementedError(f"{type(self).__name__} must define update_current_idx")

    def _go_to(self, tile: Scalar, iteration: Scalar) -> None:
        self._linear_idx[0], self._current_iter[0] = tile, iteration
        self.update_current_idx(self.linear_idx)

    def init(self, linear_init: Scalar) -> None:
        self._go_to(linear_init, 0)

    def next_tile(self, step: Scalar) -> None:
        self._go_to(self.linear_idx + step, self.current_iter + 1)

    def valid(self) -> Any:
        return self.linear_idx < self._total_tiles


class PersistentTileScheduler(BaseTileScheduler):
    """Each of `num_workers` takes every so-manyth tile, in panels of `swizzle_size` columns.

    Unless `column_major`, they are panels of rows. `cluster_size` rows count as one.
    """

    def __init__(
        self,
        num_m_tiles: Scalar,
        num_n_tiles: Scalar,
        num_workers: Scalar | None = None,
        swizzle_size: int = 1,
        column_major: bool = True,
        cluster_size: int = 1,
        stateful: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(stateful, name)
        self.num_workers = get_num_sms() // cluster_size if num_workers is None else num_workers
        self.swizzle_size, self.cluster_size = swizzle_size, cluster_size
        self._order = 1 if column_major else -1
        sizes: list[Any] = [T.ceildiv(num_m_tiles, cluster_size), num_n_tiles]
        self._length, self._breadth = sizes[:: self._order]
        self._total_tiles = self._length * self._breadth

    def coord(self, tile_id: Any) -> tuple[Any, ...]:
        """The row and the column of a tile."""
        area = self._length * self.swizzle_size
        edge, within = tile_id // area * self.swizzle_size, tile_id % area
        width = T.clamp(self._breadth - edge, 1, self.swizzle_size)  # The last panel may be narrow.
        return (within // width, edge + within % width)[:: self._order]

    def update_current_idx(self, linear_idx: Scalar) -> None:
        self._m_idx[0], self._n_idx[0] = self.coord(linear_idx)

    def init(self, worker_id: Scalar) -> None:
        super().init(worker_id)

    def next_tile(self, step: Scalar | None = None) -> None:
        super().next_tile(self.num_workers if step is None else step)
