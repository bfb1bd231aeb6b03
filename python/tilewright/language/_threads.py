"""Code for single threads: their numbers, and how they exchange values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from tilewright import _native
from tilewright._errors import CompileError
from tilewright.language import _dtypes, _math, _trace
from tilewright.language._bits import reinterpreted
from tilewright.language._values import Expr, Scalar, Vector, lanewise, node

_LANES = 32
_ALL = 0xFFFFFFFF


def _thread() -> Expr:
    return Expr(_trace.builder().thread())


def get_thread_binding(dim: int = 0) -> Expr:
    """The thread's index along an axis of its block."""
    number, counts = _thread(), _trace.current().thread_counts
    if dim not in range(3):
        raise CompileError(f"a block has the axes 0, 1 and 2, not {dim}")
    if len(counts) == 1 and dim == 0:
        return number
    return number // math.prod(counts[:dim]) % (*counts, 1, 1)[dim]


class _Binding(Expr):
    """A thread's index, which a `for` takes as a loop of one iteration."""

    def __iter__(self) -> Iterator[Expr]:
        yield +self


def thread_binding(
    start: int, stop: int | None = None, thread: str | None = None, annotations: object = None
) -> Expr:
    """The same, by CUDA's name for it."""
    start, stop = (0, start) if stop is None else (start, stop)
    names = ["threadIdx.x", "threadIdx.y", "threadIdx.z"]
    if thread not in names:
        raise CompileError(f"thread must be one of {', '.join(names)}, not {thread!r}")
    index, counts = get_thread_binding(names.index(thread)), _trace.current().thread_counts
    count = (*counts, 1, 1)[names.index(thread)]
    if (start, stop) != (0, count):
        raise CompileError(f"{thread} goes from 0 to {count}, not from {start} to {stop}")
    return _Binding(node(index))


def get_block_binding(dim: int = 0) -> Expr:
    """The block's index along an axis of the grid."""
    _thread()
    blocks = _trace.current().block_indices
    return Expr(blocks[dim] if dim < len(blocks) else _native.integer("int32", 0))


def get_lane_idx(warp_size: Scalar | None = None) -> Expr:
    """The thread's place in its warp, of 32 by default."""
    return _thread() % (_LANES if warp_size is None else warp_size)


def get_warp_idx(warp_size: Scalar | None = None) -> Expr:
    """The warp's place in its block."""
    return _thread() // (_LANES if warp_size is None else warp_size)


def thread_return() -> None:
    """Ends the thread."""
    _trace.builder().end_thread()


def sync_threads(barrier_id: Scalar | None = None, arrive_count: Scalar | None = None) -> None:
    """Waits for all threads of the block, or until so many have come to a numbered barrier."""
    if arrive_count is None:
        return _trace.builder().barrier()
    return _trace.builder().numbered_barrier(
        node(0 if barrier_id is None else barrier_id), node(arrive_count), True
    )


def named_barrier_arrive(barrier_id: Scalar, thread_count: Scalar) -> None:
    """Comes to a numbered barrier, and goes on without waiting."""
    _trace.builder().numbered_barrier(node(barrier_id), node(thread_count), False)


def sync_warp(mask: Scalar | None = None) -> None:
    """Waits for the lanes of the warp, or those of `mask`."""
    _trace.builder().warp_barrier(node(_ALL if mask is None else mask))


def sync_grid() -> None:
    """Waits for all threads of all blocks. On a GPU, the blocks must all fit at once."""
    _trace.builder().grid_barrier()


def _shuffle(value: Any, width: int, mask: Scalar, pick: Callable[[Expr], Expr]) -> Any:
    """`pick` goes from a lane's place in its group of `width` to that of its source."""
    if isinstance(value, Vector):
        kind = value.dtype
        words = _dtypes.uint32.with_lanes(kind.bytes // 4) if kind.bytes >= 4 else kind
        return reinterpreted(
            lanewise(_shuffle)(reinterpreted(value, words), width, mask, pick), kind
        )
    if width not in (1, 2, 4, 8, 16, 32):
        raise CompileError(f"the width of a shuffle is a power of two up to 32, not {width}")
    lane = get_lane_idx()
    place = lane % width
    wanted = pick(place)
    source = _math.if_then_else(_math.And(wanted >= 0, wanted < width), lane - place + wanted, lane)
    return Expr(_trace.builder().shuffle(node(value), node(source), node(mask)))


def shfl_sync(value: Any, srcLane: Scalar, width: int = _LANES, mask: Scalar = _ALL) -> Any:
    """`value` as it is in one lane of the group."""
    return _shuffle(value, width, mask, lambda _: Expr(node(srcLane)) % width)


def shfl_xor(value: Any, delta: Scalar, width: int = _LANES, mask: Scalar = _ALL) -> Any:
    """`value` in the lane that differs in the bits of `delta`, unless that is in a later group."""
    lane = get_lane_idx()
    source = _math.if_then_else((lane ^ delta) < lane - lane % width + width, lane ^ delta, lane)
    return _shuffle(value, _LANES, mask, lambda _: Expr(node(source)))


def shfl_down(value: Any, delta: Scalar, width: int = _LANES, mask: Scalar = _ALL) -> Any:
    """`value` in the lane `delta` further on, or the lane's own if the group has none."""
    return _shuffle(value, width, mask, lambda place: place + delta)


def shfl_up(value: Any, delta: Scalar, width: int = _LANES, mask: Scalar = _ALL) -> Any:
    """`value` in the lane `delta` further back, or the lane's own if the group has none."""
    return _shuffle(value, width, mask, lambda place: place - delta)


def tvm_warp_shuffle_up(
    mask: Scalar, value: Scalar, delta: Scalar, width: int, warp_size: int
) -> Any:
    """An older form of `shfl_up`."""
    return shfl_up(value, delta, width, mask)


def ballot(predicate: Scalar, mask: Scalar = _ALL) -> Expr:
    """A uint32 with a bit for each lane of `mask` in which the predicate holds."""
    return Expr(_trace.builder().ballot(node(predicate), node(mask)))


def match_any_sync(value: Scalar, mask: Scalar = _ALL) -> Expr:
    """A uint32 with a bit for each lane of `mask` whose value has the same bits."""
    return Expr(_trace.builder().match(node(value), node(mask)))


def activemask() -> Expr:
    """A uint32 with a bit for each lane that happens to run this together with the thread."""
    return Expr(_trace.builder().active_lanes())


@lanewise
def over_warp(value: Scalar, combine: Callable[[Expr, Expr], Expr]) -> Expr:
    builder, result = _trace.builder(), node(value)
    for bit in (16, 8, 4, 2, 1):
        mine = Expr(builder.snapshot("partial", result))
        result = node(combine(mine, shfl_xor(mine, bit)))
    return Expr(result)


def warp_reduce_sum(value: Scalar) -> Expr:
    """The sum over the warp, in every lane."""
    return over_warp(value, lambda a, b: a + b)


def warp_reduce_max(value: Scalar) -> Expr:
    """The greatest in the warp, in every lane."""
    return over_warp(value, _math.max)


def warp_reduce_min(value: Scalar) -> Expr:
    """The least in the warp, in every lane."""
    return over_warp(value, _math.min)
