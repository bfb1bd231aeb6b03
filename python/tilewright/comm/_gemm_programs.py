"""GEMMs that communicate while they multiply, as tile programs.

Their blocks all run at once, with a static tile scheduler. Each block counts the calls for itself,
and flags rise with that count, so nothing is cleared. A rank says in `Ready` that its last call is
over.
"""

from typing import Any

import tilewright.language as T
from tilewright.comm._machines import Machine
from tilewright.comm._programs import EXACT_FLOAT32, kernels
from tilewright.comm._tiles import GemmTiles

_BAND = 16
"""Tiles go down so many rows before they go across, which keeps their operands in the cache."""


def _place(number: Any, down: Any, across: Any) -> tuple[Any, Any]:
    first, within = number // (_BAND * across) * _BAND, number % (_BAND * across)
    height = T.max(T.min(down - first, _BAND), 1)
    return T.max(first + within % height, 0), T.max(within // height, 0)


@T.macro
def _begin(b: Any, Ready: Any, Steps: Any) -> Any:
    step = Steps[b] + 1
    Steps[b] = step
    if b == 0:
        for hop in T.Parallel(T.comm.size() - 1):
            T.comm.signal(Ready[T.comm.rank()], step, (T.comm.rank() + 1 + hop) % T.comm.size())
    return step


def _mark(step: Any, rows: Any, most: Any) -> Any:
    """What a flag is set to. It says how many rows the sender has."""
    return step * (most + 1) + rows


@T.macro
def _await(Flags: Any, place: tuple[Any, ...], step: Any, rows: Any, most: Any) -> None:
    for _ in T.Parallel(1):
        T.comm.wait(Flags[place], _mark(step, 0, most))
        T.device_assert(
            T.atomic_load(Flags[place], "relaxed", scope="system") == _mark(step, rows, most),
            "the ranks disagree on the number of rows",
        )


@T.macro
def _multiply(tiles: GemmTiles, X: Any, row: Any, W: Any, column: Any, storage: Any) -> None:
    a, b, c = storage
    for k in T.Pipelined(T.ceildiv(W.shape[1], tiles.k), num_stages=tiles.stages):
        T.copy(X[(*row, k * tiles.k)], a)
        T.copy(W[column, k * tiles.k], b)
        T.gemm(a, b, c, transpose_B=True)


def _allocate(tiles: GemmTiles, dtype: str) -> tuple[Any, Any, Any]:
    a, b = (T.alloc_shared((rows, tiles.k), dtype) for rows in (tiles.m, tiles.n))
    return a, b, T.alloc_fragment((tiles.m, tiles.n), T.float32)


@kernels(EXACT_FLOAT32)
def gather_kernel(machine: Machine, tiles: GemmTiles, dtype: str, piece: tuple[int, int]) -> Any:
    """A few blocks send this rank's rows. The rest multiply those, then others' as they come."""
    M, N, K, most, strips, blocks, room = T.dynamic("M, N, K, most, strips, blocks, room")
    rank, size = T.comm.rank(), T.comm.size()
    down, across = T.ceildiv(M, tiles.m), T.ceildiv(N, tiles.n)

    @T.prim_func
    def gather_matmul(
        X: T.Tensor((M, K), dtype),
        W: T.Tensor((N, K), dtype),
        Y: T.Tensor((size, M, N), dtype),
        Gathered: T.Tensor((room, most, K), dtype),
        Flags: T.Tensor((room, strips), T.int64),
        Ready: T.Tensor((room,), T.int64),
        Steps: T.Tensor((blocks,), T.int64),
        senders: T.int32,
    ) -> None:
        with T.Kernel(blocks, threads=tiles.threads) as b:
            storage = _allocate(tiles, dtype)
            step = _begin(b, Ready, Steps)
            if b < senders:
                for hop in T.serial(1, size):
                    peer = (rank - hop) % size
                    T.comm.wait(Ready[peer], step)
                    for strip in T.serial(b, down, senders):
                        for i, j in T.grid(tiles.m // piece[0], T.ceildiv(K, piece[1])):
                            m, k = strip * tiles.m + i * piece[0], j * piece[1]
                            part = X[m : m + piece[0], k : k + piece[1]]
                            T.comm.put(part, Gathered[rank, m, k], peer)
                        T.comm.fence()
                        T.comm.signal(Flags[rank, strip], _mark(step, M, most), peer)
            else:
                for tile in T.serial(b - senders, size * down * across, blocks - senders):
                    source = (rank + tile // (down * across)) % size
                    i, j = _place(tile % (down * across), down, across)
                    T.clear(storage[2])
                    if source == rank:
                        _multiply(tiles, X, (i * tiles.m,), W, j * tiles.n, storage)
                    else:
                        _await(Flags, (source, i), step, M, most)
                        _multiply(tiles, Gathered, (source, i * tiles.m), W, j * tiles.n, storage)
                    T.copy(storage[2], Y[source, i * tiles.m, j * tiles.n])

    return gather_matmul


@kernels(EXACT_FLOAT32)
def scatter_kernel(machine: Machine, tiles: GemmTiles, dtype: str) -> Any:
    """Tiles of others' rows go to them from registers. A rank's own come last, and add theirs."""
    M, N, K, most, strips, blocks, room = T.dynamic("M, N, K, most, strips, blocks, room")
    rank, size = T.comm.rank(), T.comm.size()
    down, across = T.ceildiv(M, tiles.m), T.ceildiv(N, tiles.n)

    @T.prim_func
    def matmul_scatter(
        X: T.Tensor((size, M, K), dtype),
        W: T.Tensor((N, K), dtype),
        Y: T.Tensor((M, N), dtype),
        Parts: T.Tensor((room, most, N), dtype),
        Flags: T.Tensor((room, strips, across), T.int64),
        Ready: T.Tensor((room,), T.int64),
        Steps: T.Tensor((blocks,), T.int64),
    ) -> None:
        with T.Kernel(blocks, threads=tiles.threads) as b:
            storage = _allocate(tiles, dtype)
            c, step = storage[2], _begin(b, Ready, Steps)
            for tile in T.serial(b, size * down * across, blocks):
                owner = (rank + 1 + tile // (down * across)) % size
                i, j = _place(tile % (down * across), down, across)
                m, n = i * tiles.m, j * tiles.n
                T.clear(c)
                _multiply(tiles, X, (owner, m), W, n, storage)
                if owner != rank:
                    T.comm.wait(Ready[owner], step)
                    T.comm.put_signal(
                        c, Parts[rank, m, n], Flags[rank, i, j], _mark(step, M, most), owner
                    )
                else:
                    for hop in T.serial(1, size):
                        source = (rank - hop) % size
                        _await(Flags, (source, i, j), step, M, most)
                        for p, q in T.Parallel(tiles.m, tiles.n):
                            c[p, q] += Parts[source, m + p, n + q]
                    T.copy(c, Y[m, n])

    return matmul_scatter
