"""Operations on whole tiles, which the threads of a block share."""

import enum

from tilewright._errors import CompileError
from tilewright.language import _trace
from tilewright.language._buffers import Elements, Tile, scalars_of, view_of
from tilewright.language._layouts import Fragment
from tilewright.language._values import Scalar, converted, node


class GemmWarpPolicy(enum.IntEnum):
    """A hint: how to divide a GEMM among warps."""

    Square = 0
    FullRow = 1
    FullCol = 2


def copy(
    src: Tile,
    dst: Tile,
    *,
    coalesced_width: int | None = None,
    disable_tma: bool = False,
    eviction_policy: str | None = None,
    prefer_instruction: str | None = None,
    annotations: object = None,
    loop_layout: object = None,
) -> None:
    """Copies a tile, casting if need be. An element stands for the tile that starts there.

    Elements outside a tensor read as zero, and are not written. `loop_layout` says which
    thread copies what; the other keywords are hints.
    """
    if isinstance(src, Elements) and isinstance(dst, Elements):
        dst._store(src)
        return
    source = view_of(src, "the source of T.copy")
    _trace.builder().copy(source, view_of(dst, "the destination of T.copy"))
    if isinstance(loop_layout, Fragment):
        loop_layout._impose(None)


def fill(buffer: Tile, value: Scalar, annotations: object = None) -> None:
    """Sets every element of a buffer or slice."""
    destination = view_of(buffer, "what is filled")
    _trace.builder().fill(destination, converted(value, destination.buffer.dtype))


def clear(buffer: Tile, annotations: object = None) -> None:
    """Fills with zero."""
    fill(buffer, 0)


def gemm(
    A: Tile,
    B: Tile,
    C: Tile,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Scalar = False,
    k_pack: int = 1,
    mbar: None = None,
    annotations: object = None,
) -> None:
    """`C += A @ B`, or `C = A @ B` if `clear_accum`, on shared tiles and fragments."""
    if mbar is not None:
        raise CompileError("T.gemm with an mbarrier is not supported")
    multiply(A, B, C, (transpose_A, transpose_B, False), policy, clear_accum, asynchronous=False)


def gemm_sp(
    A_sparse: Tile,
    E: Tile,
    B: Tile,
    C: Tile,
    transpose_A: bool = False,
    transpose_E: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Scalar = False,
    k_pack: int = 1,
    wg_wait: int = 0,
    annotations: object = None,
) -> None:
    """A `T.gemm` whose A holds two of every four terms. The integers of `E` say which."""
    transposed = transpose_A, transpose_B, transpose_E
    multiply(A_sparse, B, C, transposed, policy, clear_accum, wg_wait < 0, E)


def multiply(
    A: Tile,
    B: Tile,
    C: Tile,
    transposed: tuple[bool, bool, bool],
    policy: GemmWarpPolicy,
    clears: Scalar,
    asynchronous: bool,
    *metadata: Tile,
) -> None:
    if policy not in list(GemmWarpPolicy):
        raise CompileError(f"the policy of T.gemm must be a T.GemmWarpPolicy, not {policy!r}")
    a, b, c, *e = (scalars_of(tile, "an operand of T.gemm") for tile in (A, B, C, *metadata))
    a_t, b_t, e_t = map(bool, transposed)
    _trace.builder().gemm(a, b, c, a_t, b_t, int(policy), node(clears), asynchronous, e, e_t)
