"""The collectives, as tile programs. Their blocks take the elements a tile at a time, in turns."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import tilewright.language as T
from tilewright.comm._machines import Machine
from tilewright.comm._mailboxes import TAGS
from tilewright.comm._programs import kernels

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {"sum": operator.add, "min": T.min, "max": T.max}


class Tiling(NamedTuple):
    dtype: str
    slot: int
    """The elements that a slot holds."""
    tile: int
    threads: int

    @property
    def total_dtype(self) -> str:
        is_narrow = "float" in self.dtype and T.dtype(self.dtype).bits < 32
        return "float32" if is_narrow else self.dtype


class Pattern(NamedTuple):
    scatters: bool = False
    """Each peer gets its own row of the input, instead of the only one."""
    op: str | None = None
    """What arrives is combined, instead of each being kept in its own row."""
    has_root: bool = False
    """One rank sends, and the others only say that they are there."""


@T.macro
def _await(Flags: Any, place: tuple[Any, ...], step: Any, tag: Any) -> None:
    T.comm.wait(Flags[place], step * TAGS)
    T.device_assert(
        T.atomic_load(Flags[place], "relaxed", scope="system") == step * TAGS + tag,
        "the ranks disagree on a collective, or on its size, dtype, operator or root",
    )


@kernels()
def exchange_kernel(machine: Machine, tiling: Tiling, pattern: Pattern) -> Any:
    """Every rank sends to every other at once."""
    n, (blocks, room) = T.dynamic("n", "int64"), T.dynamic("blocks, room")
    rank, size, (dtype, slot, tile, threads) = T.comm.rank(), T.comm.size(), tiling
    scatters, op, has_root = pattern

    @T.prim_func
    def exchange(
        X: T.Tensor((size if scatters else 1, n), dtype),
        Y: T.Tensor((1 if op or has_root else size, n), dtype),
        Slots: T.Tensor((blocks, 2, room, slot), dtype),
        Flags: T.Tensor((blocks, 2, room), T.int64),
        Steps: T.Tensor((blocks,), T.int64),
        tag: T.int64,
        root: T.int32,
    ) -> None:
        with T.Kernel(T.min(blocks, T.ceildiv(n, tile)), threads=threads) as b:
            for at in T.serial(b * tile, n, blocks * tile):
                step = Steps[b] + 1
                Steps[b] = step
                side = step % 2
                for hop in T.serial(T.if_then_else(rank == root, size, 0) if has_root else size):
                    peer = (rank + 1 + hop) % size
                    piece = X[peer if scatters else 0, at : at + tile]
                    T.comm.put(piece, Slots[b, side, rank, 0:tile], peer)
                T.comm.fence()
                for peer in T.Parallel(size):
                    T.comm.signal(Flags[b, side, rank], step * TAGS + tag, peer)
                for source in T.Parallel(size):
                    _await(Flags, (b, side, source), step, tag)

                if op is not None:
                    total = T.alloc_fragment((tile,), tiling.total_dtype)
                    T.copy(Slots[b, side, 0, 0:tile], total)
                    for source in T.serial(1, size):
                        for i in T.Parallel(tile):
                            total[i] = OPERATORS[op](total[i], Slots[b, side, source, i])
                    T.copy(total, Y[0, at : at + tile])
                else:
                    held = T.alloc_fragment((tile,), dtype)
                    for source in T.serial(1 if has_root else size):
                        T.copy(Slots[b, side, root if has_root else source, 0:tile], held)
                        T.copy(held, Y[source, at : at + tile])

    return exchange


@kernels()
def ring_kernel(machine: Machine, tiling: Tiling, op: str) -> Any:
    """An all-reduce in rounds of a tile for each rank. Each is summed on one lap of the ring, and
    handed out on a second, so a rank sends about twice its data however many others there are."""
    n, (blocks, room) = T.dynamic("n", "int64"), T.dynamic("blocks, room")
    rank, size, (dtype, slot, tile, threads) = T.comm.rank(), T.comm.size(), tiling
    following = (rank + 1) % size

    @T.prim_func
    def ring(
        X: T.Tensor((1, n), dtype),
        Y: T.Tensor((1, n), dtype),
        Slots: T.Tensor((blocks, 2, room, slot), dtype),
        Flags: T.Tensor((blocks, 2, room), T.int64),
        Steps: T.Tensor((blocks,), T.int64),
        tag: T.int64,
        root: T.int32,
    ) -> None:
        with T.Kernel(T.min(blocks, T.ceildiv(n, size * tile)), threads=threads) as b:
            held = T.alloc_fragment((tile,), dtype)
            for start in T.serial(b * size * tile, n, blocks * size * tile):
                first = Steps[b] + 1
                Steps[b] = first + 1
                T.copy(X[0, start + rank * tile], held)
                for turn in T.serial(2 * (size - 1)):
                    step, hop = first + turn // (size - 1), turn % (size - 1)
                    side, at = step % 2, start + (rank - 1 - turn) % size * tile
                    # A slot goes by the rank at which its lap began.
                    into, outof = (rank - hop) % size, (rank - 1 - hop) % size
                    value = step * TAGS + tag
                    T.comm.put_signal(
                        held, Slots[b, side, into, 0:tile], Flags[b, side, into], value, following
                    )
                    for _ in T.Parallel(1):
                        _await(Flags, (b, side, outof), step, tag)
                    if step == first:
                        for i in T.Parallel(tile):
                            held[i] = OPERATORS[op](Slots[b, side, outof, i], X[0, at + i])
                    else:
                        T.copy(Slots[b, side, outof, 0:tile], held)
                    if turn >= size - 2:
                        T.copy(held, Y[0, at])

    return ring
