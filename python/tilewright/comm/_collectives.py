"""Collectives over the current team. They take any tensors, and never wait on a GPU's host."""

import math
import operator
import zlib
from collections.abc import Sequence
from typing import Any

from tilewright._tracebacks import entry_point
from tilewright.comm import _teams
from tilewright.comm._collective_programs import (
    OPERATORS,
    Pattern,
    Tiling,
    exchange_kernel,
    ring_kernel,
)
from tilewright.comm._mailboxes import TAGS
from tilewright.comm._overlap import require_apart, require_in_place_or_apart
from tilewright.ops._operands import Tensor, dense, dtype_of, is_dense, require, result

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_NUMBERS = ("float16", "bfloat16", "float32", "float64", *_INTEGERS)
_ANY = (*_NUMBERS, "bool", "float8_e4m3fn", "float8_e5m2")

_RING_FROM = {"cpu": 0, "cuda": 1 << 20, "sim": 4096}
"""Bytes. A ring sends less, and takes more hops."""


def _require_input(x: Tensor, op: str | None = None, *, has_rows: bool = False) -> None:
    require("x", x, None, _ANY if op is None else _NUMBERS)
    team = _teams.team()
    team._place.require("x", x)
    if op is not None and op not in OPERATORS:
        raise ValueError(f"op is one of {', '.join(map(repr, OPERATORS))}, not {op!r}")
    if has_rows and (x.ndim == 0 or x.shape[0] % team.size):
        raise ValueError(
            f"'x' has shape {tuple(x.shape)}, but the {team.size} ranks must divide its first axis"
        )


def _result(x: Tensor, shape: Sequence[int], out: Tensor | None) -> Tensor:
    y = result(x, shape, dtype_of(x), out)
    _teams.team()._place.require("out", y)
    if not is_dense(y):
        raise ValueError("'out' must be dense and row-major")
    (require_in_place_or_apart if tuple(shape) == tuple(x.shape) else require_apart)(out, x=x)
    return y


def _run(pattern: Pattern, x: Tensor, y: Tensor, *, root: int = 0, as_ring: bool = False) -> Any:
    team, dtype = _teams.team(), dtype_of(x)
    boxes = team._mailboxes
    n = math.prod(x.shape) // (team.size if pattern.scatters else 1)
    tag = zlib.crc32(f"{pattern} {as_ring} {dtype} {n} {root}".encode()) % TAGS

    def launch(program: Any, form: Any, tile: int, x: Tensor, y: Tensor) -> None:
        kind = dtype_of(x)
        tiling = Tiling(str(kind), boxes.slot_bytes // kind.bytes, tile, boxes.threads)
        program(team._place.machine, tiling, form)(x, y, *boxes.arguments(kind), tag, root)

    if n == 0:  # The ranks must still meet, or one that disagrees would be a call behind.
        launch(exchange_kernel, Pattern(op="max"), 1, boxes.nothing, boxes.nothing)
        return y
    source, result = dense(x).reshape(-1, n), y.reshape(-1, n)
    slot, tile = boxes.slot_bytes // dtype.bytes, boxes.tile_bytes // dtype.bytes
    # The largest tiles are slow where they overhang, so they take only whole rounds.
    whole = n - n % (slot * team.size) if as_ring and slot > tile else 0
    if whole > 0:
        launch(ring_kernel, pattern.op, slot, source[:, :whole], result[:, :whole])
        source, result = source[:, whole:], result[:, whole:]
    if whole < n:
        is_short = (n - whole) * 8 <= tile * boxes.blocks * (team.size if as_ring else 1)
        program, form = (ring_kernel, pattern.op) if as_ring else (exchange_kernel, pattern)
        launch(program, form, tile // 8 if is_short else tile, source, result)
    return y


@entry_point
def all_reduce(
    x: Tensor, op: str = "sum", *, algorithm: str = "auto", out: Tensor | None = None
) -> Tensor:
    """The "sum", "min" or "max" of all ranks' tensors, with the same bits in each.

    The algorithm is "one_shot", "ring", or "auto" to choose by the size. `out` may be `x`.
    """
    _require_input(x, op or "none")
    if algorithm not in ("auto", "one_shot", "ring"):
        raise ValueError(f"algorithm is 'auto', 'one_shot' or 'ring', not {algorithm!r}")
    team = _teams.team()
    is_large = x.nbytes >= _RING_FROM[team._place.device.partition(":")[0]]
    as_ring = team.size > 1 and (algorithm == "ring" or (algorithm == "auto" and is_large))
    return _run(Pattern(op=op), x, _result(x, x.shape, out), as_ring=as_ring)


@entry_point
def all_gather(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """All ranks' tensors, one after another along the first axis."""
    _require_input(x)
    first, *rest = x.shape or (1,)
    return _run(Pattern(), x, _result(x, (_teams.size() * first, *rest), out))


@entry_point
def reduce_scatter(x: Tensor, op: str = "sum", *, out: Tensor | None = None) -> Tensor:
    """This rank's share of the first axis of what `all_reduce` would give."""
    _require_input(x, op or "none", has_rows=True)
    shape = x.shape[0] // _teams.size(), *x.shape[1:]
    return _run(Pattern(scatters=True, op=op), x, _result(x, shape, out))


@entry_point
def all_to_all(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """This rank's share of the first axis of each rank's tensor, in order. `out` may be `x`."""
    _require_input(x, has_rows=True)
    return _run(Pattern(scatters=True), x, _result(x, x.shape, out))


@entry_point
def broadcast(x: Tensor, root: int = 0, *, out: Tensor | None = None) -> Tensor:
    """The tensor of that rank. The others' gives only its shape and dtype. `out` may be `x`."""
    _require_input(x)
    if not 0 <= operator.index(root) < _teams.size():
        raise ValueError(f"root is {root}, but the team has {_teams.size()} ranks")
    return _run(Pattern(has_root=True), x, _result(x, x.shape, out), root=operator.index(root))
