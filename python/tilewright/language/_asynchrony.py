"""Work that a program starts and awaits itself, and the barriers that it does so by."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from tilewright import _native
from tilewright._errors import CompileError
from tilewright.language import _tiles, _trace
from tilewright.language._buffers import Buffer, Element, Pointer, Tile, view_of
from tilewright.language._foreign import target_of
from tilewright.language._layouts import Fragment
from tilewright.language._tiles import GemmWarpPolicy
from tilewright.language._values import Scalar, node

Barrier = Buffer | Element | Pointer


def new_barriers(
    allocate: Callable[[str, list[int]], _native.Buffer], arrive_count: int | Sequence[int]
) -> Buffer:
    counts = arrive_count if isinstance(arrive_count, Sequence) else [arrive_count]
    name = _trace.current().target_name or "barrier"
    return Buffer(allocate(name, list(map(operator.index, counts))))


def alloc_barrier(arrive_count: int | Sequence[int]) -> Buffer:
    """An array of mbarriers, one for each count of arrivals. Unindexed, it means its first."""
    return new_barriers(_trace.builder().allocate_barriers, arrive_count)


def _signal(opcode: str, mbarrier: Barrier, operand: Scalar | None = None) -> None:
    number = None if operand is None else node(operand)
    _trace.builder().signal(opcode, target_of(mbarrier, "an mbarrier"), number)


def barrier_arrive(mbarrier: Barrier, cta_id: Scalar | None = None) -> None:
    """One arrival for each thread that runs this; in the cluster's block of rank `cta_id`."""
    if cta_id is None:
        _signal("mbarrier_arrive", mbarrier)
    else:
        _trace.builder().arrive_remotely(target_of(mbarrier, "an mbarrier"), node(cta_id))


def barrier_wait(mbarrier: Barrier, parity: Scalar) -> None:
    """Waits for the end of the phase with that parity. On a new barrier, 1 passes at once."""
    _signal("mbarrier_wait", mbarrier, parity)


def mbarrier_expect_tx(mbarrier: Barrier, tx: Scalar) -> None:
    """Has the current phase wait for so many more bytes of `T.tma_load`."""
    _signal("mbarrier_expect", mbarrier, tx)


def mbarrier_arrive_expect_tx(mbarrier: Barrier, tx: Scalar) -> None:
    """`mbarrier_expect_tx`, and then an arrival."""
    _signal("mbarrier_arrive_expect", mbarrier, tx)


mbarrier_arrive = barrier_arrive
mbarrier_wait_parity = barrier_wait


def tma_copy(
    src: Tile,
    dst: Tile,
    *,
    barrier: Barrier | None = None,
    cluster_mask: int | None = None,
    leader_scope_threads: int | None = None,
    eviction_policy: str | None = None,
    annotations: object = None,
) -> None:
    """Starts a copy into a shared tile, which the barrier's current phase then waits for.

    It neither arrives nor waits. A copy to a tensor needs no barrier, and is done at once.
    `cluster_mask` multicasts, as for `T.copy_cluster`.
    """
    source, destination = (view_of(tile, "an operand of T.tma_copy") for tile in (src, dst))
    if destination.scope == "global" and cluster_mask is None:
        return _trace.builder().copy(source, destination)
    if barrier is None:
        raise CompileError("T.tma_copy into a tile needs barrier=, to say when it is done")
    signalled = target_of(barrier, "an mbarrier")
    if cluster_mask is None:
        return _trace.builder().start_copy(source, destination, signalled)
    return _trace.builder().multicast(source, destination, operator.index(cluster_mask), signalled)


def tma_store_wait(count: int = 0, read: bool = True) -> None:
    """Has nothing to wait for, since a `T.tma_copy` to a tensor is done at once."""


def async_copy(
    src: Tile,
    dst: Tile,
    *,
    coalesced_width: int | None = None,
    loop_layout: object = None,
    annotations: object = None,
) -> None:
    """Starts a copy from a tensor to a shared tile, as a group of its own."""
    source, destination = (view_of(tile, "an operand of T.async_copy") for tile in (src, dst))
    _trace.builder().start_copy(source, destination, None)
    if isinstance(loop_layout, Fragment):
        loop_layout._impose(None)
    ptx_commit_group()


def _target(pointer: Any) -> _native.View:
    if not isinstance(pointer, Pointer):
        raise CompileError(f"T.ptx_cp_async takes what T.access_ptr gives, not {pointer!r}")
    return pointer._view


def ptx_cp_async(
    dst_access_ptr: Pointer,
    src_access_ptr: Pointer,
    num_elems: int,
    predicate: Scalar | None = None,
) -> None:
    """Starts one thread's copy of up to 16 aligned bytes; of zeros if the predicate is false."""
    wanted = node(True if predicate is None else predicate)
    source, destination = _target(src_access_ptr), _target(dst_access_ptr)
    _trace.builder().start_thread_copy(source, destination, operator.index(num_elems), wanted)


def ptx_commit_group() -> None:
    """Makes a group of the copies that the thread has started since its last."""
    _trace.builder().order("copy_async_commit", 0)


def ptx_wait_group(num: int) -> None:
    """Waits until at most `num` of the thread's groups are pending."""
    _trace.builder().order("copy_async_wait", operator.index(num))


def cp_async_barrier_noinc(barrier: Barrier) -> None:
    """An arrival by each thread, which counts once the copies that it has started have landed."""
    _signal("copy_async_arrive", barrier)


def wgmma_gemm(
    A: Tile,
    B: Tile,
    C: Tile,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Scalar = False,
    annotations: object = None,
) -> None:
    """Starts a `T.gemm`. Until `T.wait_wgmma`, `C` is unusable and the operands must not change."""
    _tiles.multiply(A, B, C, (transpose_A, transpose_B, False), policy, clear_accum, True)


def wgmma_gemm_sp(
    A_sparse: Tile,
    E: Tile,
    B: Tile,
    C: Tile,
    transpose_A: bool = False,
    transpose_E: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Scalar = False,
    annotations: object = None,
) -> None:
    """A `T.gemm_sp` that counts among those for which `T.wait_wgmma` waits."""
    transposed = transpose_A, transpose_B, transpose_E
    _tiles.multiply(A_sparse, B, C, transposed, policy, clear_accum, True, E)


def wait_wgmma(id: int) -> None:
    """Waits until at most this many wgmmas are pending."""
    _trace.builder().order("wgmma_wait", operator.index(id))


def fence_proxy_async() -> None:
    """Orders the thread's uses of shared tiles before those by wgmma and `T.tma_copy`."""
    _trace.builder().order("fence_proxy_async", 0)


def set_max_nreg(reg_count: int, is_inc: int) -> None:
    """A wish for so many registers in each thread of the warpgroups that run this."""
    _trace.builder().order("acquire_registers", operator.index(reg_count))


def inc_max_nreg(reg_count: int) -> None:
    """The same as `T.set_max_nreg`."""
    set_max_nreg(reg_count, 1)


def dec_max_nreg(reg_count: int) -> None:
    """The same as `T.set_max_nreg`."""
    set_max_nreg(reg_count, 0)
