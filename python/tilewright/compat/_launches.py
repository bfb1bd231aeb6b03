"""Questions about the kernel that is being traced."""

import math
from typing import Any

from tilewright import language as T
from tilewright._errors import CompileError
from tilewright.language import _trace
from tilewright.language._values import Expr, plain

__all__ = [
    "KernelLaunchFrame",
    "get_block_bindings",
    "get_block_extent",
    "get_block_extents",
    "get_cluster_dims",
    "get_cluster_extent",
    "get_cluster_extents",
    "get_cluster_id",
    "get_cluster_ids",
    "get_cluster_size",
    "get_thread_bindings",
    "get_thread_extent",
    "get_thread_extents",
]


def _launching() -> _trace.Trace:
    if _trace.now() is None:
        raise CompileError("blocks and threads exist only within a T.Kernel")
    return _trace.current()


def _along(sizes: list[Any], dim: int) -> Any:
    if dim not in range(3):
        raise CompileError(f"a launch has the axes 0, 1 and 2, not {dim}")
    return sizes[dim]


def get_thread_extents() -> list[int]:
    return [*_launching().thread_counts, 1, 1][:3]


def get_block_extents() -> list[Any]:
    return [*map(plain, _launching().block_counts), 1, 1][:3]


def get_thread_extent(dim: int = 0) -> Any:
    return _along(get_thread_extents(), dim)


def get_block_extent(dim: int = 0) -> Any:
    return _along(get_block_extents(), dim)


def get_thread_bindings() -> list[Expr]:
    return list(map(T.get_thread_binding, range(3)))


def get_block_bindings() -> list[Expr]:
    """An index for each axis that the grid has."""
    return list(map(Expr, _launching().block_indices))


def get_cluster_dims() -> list[int]:
    return [*_launching().cluster_dims, 1, 1, 1][:3]


def get_cluster_size() -> int:
    return math.prod(get_cluster_dims())


def get_cluster_ids() -> list[Expr]:
    """The cluster's place among the clusters, on each axis that the grid has."""
    return [i // size for i, size in zip(get_block_bindings(), get_cluster_dims(), strict=False)]


def get_cluster_extents() -> list[Any]:
    """How many clusters there are along each axis."""
    return [n // size for n, size in zip(get_block_extents(), get_cluster_dims(), strict=True)]


def get_cluster_id(dim: int = 0) -> Any:
    return _along([*get_cluster_ids(), 0, 0], dim)


def get_cluster_extent(dim: int = 0) -> Any:
    return _along(get_cluster_extents(), dim)


class KernelLaunchFrame:
    """The same questions, as methods of `KernelLaunchFrame.Current()`."""

    @classmethod
    def Current(cls) -> "KernelLaunchFrame | None":
        return None if _trace.now() is None else cls()

    get_block_binding = staticmethod(T.get_block_binding)
    get_block_bindings = staticmethod(get_block_bindings)
    get_block_extent = staticmethod(get_block_extent)
    get_block_extents = staticmethod(get_block_extents)
    get_cluster_dims = staticmethod(get_cluster_dims)
    get_cluster_extent = staticmethod(get_cluster_extent)
    get_cluster_extents = staticmethod(get_cluster_extents)
    get_cluster_id = staticmethod(get_cluster_id)
    get_cluster_ids = staticmethod(get_cluster_ids)
    get_cluster_size = staticmethod(get_cluster_size)
    get_thread_binding = staticmethod(T.get_thread_binding)
    get_thread_bindings = staticmethod(get_thread_bindings)
    get_thread_extent = staticmethod(get_thread_extent)
    get_thread_extents = staticmethod(get_thread_extents)

    def get_num_threads(self) -> int:
        return math.prod(get_thread_extents())

    blocks = property(lambda _: get_block_bindings())
    threads = property(lambda _: get_thread_bindings())
    num_threads = property(get_num_threads)
