"""Thread block clusters: blocks that run at once, and can reach each other's shared memory."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from tilewright._errors import CompileError
from tilewright.language import _trace
from tilewright.language._asynchrony import Barrier, new_barriers
from tilewright.language._buffers import Buffer, Tile, view_of
from tilewright.language._foreign import target_of
from tilewright.language._values import Expr, Scalar, node


def block_rank_in_cluster() -> Expr:
    """The block's number within its cluster, in which the first axis varies fastest."""
    return Expr(_trace.builder().cluster_rank())


def cluster_sync() -> None:
    """A barrier for all threads of the cluster: `cluster_arrive`, and then `cluster_wait`."""
    _trace.builder().cluster_barrier("cluster_sync", False)


def cluster_arrive() -> None:
    """The thread's arrival at the cluster's barrier. It must wait before it arrives again."""
    _trace.builder().cluster_barrier("cluster_arrive", False)


def cluster_arrive_relaxed() -> None:
    """An arrival that tells only that the block has started, and that its mbarriers are ready."""
    _trace.builder().cluster_barrier("cluster_arrive", True)


def cluster_wait() -> None:
    """Waits until every thread of the cluster has arrived or ended."""
    _trace.builder().cluster_barrier("cluster_wait", False)


def alloc_cluster_barrier(arrive_count: int | Sequence[int]) -> Buffer:
    """Like `alloc_barrier`, but ready in every block of the cluster before any block begins."""
    return new_barriers(_trace.builder().allocate_cluster_barriers, arrive_count)


def copy_cluster(
    src: Tile,
    dst: Tile,
    *,
    dst_block: Scalar | None = None,
    cluster_mask: int | None = None,
    remote_barrier: Barrier | None = None,
    eviction_policy: str | None = None,
    coalesced_width: int | None = None,
    annotations: object = None,
    loop_layout: object = None,
) -> None:
    """Copies a shared tile to the block of rank `dst_block`, or multicasts part of a tensor.

    With `remote_barrier`, the copy is only started, and counts as one arrival at that block's
    barrier once it has landed. With `cluster_mask`, a bit for each rank, those blocks all get the
    source that the first of them names, and wait for it; any other block copies its own.
    """
    source, destination = (view_of(tile, "an operand of T.copy_cluster") for tile in (src, dst))
    builder = _trace.builder()
    if dst_block is not None and cluster_mask is not None:
        raise CompileError("T.copy_cluster takes dst_block= or cluster_mask=, not both")
    if dst_block is not None:
        barrier = None if remote_barrier is None else target_of(remote_barrier, "an mbarrier")
        builder.copy_remotely(source, destination, node(dst_block), barrier)
    elif remote_barrier is not None:
        raise CompileError("remote_barrier= needs dst_block=, to say whose barrier it is")
    elif cluster_mask is not None:
        builder.multicast(source, destination, operator.index(cluster_mask), None)
    else:
        builder.copy(source, destination)
