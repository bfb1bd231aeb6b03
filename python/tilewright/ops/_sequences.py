"""Sequences that lie end to end, and the plan that shares their rows out in tiles."""

from typing import Any, NamedTuple

import tilewright.language as T
from tilewright.language._debugging import report_unless
from tilewright.ops._machines import Machine
from tilewright.ops._operands import Tensor, result
from tilewright.ops._programs import kernels

_THREADS = 128


class Place(NamedTuple):
    """Where a block works. Its tile is of its own rows, which meet all the other rows."""

    first: Any
    """The tile's first row, within its sequence."""
    start: Any
    length: Any
    other_start: Any
    other_length: Any
    """Negative if the starts are wrong, and every result is to be NaN."""

    @classmethod
    def planned(cls, Plan: Any, tile: Any) -> "Place":
        return cls(*(Plan[tile, field] for field in range(len(cls._fields))))


def plan_type() -> Any:
    return T.Tensor((T.dynamic("planned"), len(Place._fields)), T.int32)


@kernels()
def _plan(machine: Machine, names: tuple[str, str]) -> Any:
    """The rows before the first sequence and after the last are two more, which meet nothing.

    Of all these, number s has its tiles from `start // tile + s` on, which leaves it enough.
    """
    count = T.dynamic("count")

    @T.prim_func
    def plan_sequences(
        Starts: T.Tensor((count,), T.int32),
        Others: T.Tensor((count,), T.int32),
        rows: T.int32,
        other_rows: T.int32,
        tile: T.int32,
        descends: T.bool,
        Plan: plan_type(),
    ) -> None:
        def bound(Table: Any, total: Any, s: Any) -> Any:
            return T.if_then_else(s == 0, 0, T.if_then_else(s > count, total, Table[s - 1]))

        with T.Kernel(T.ceildiv(Plan.shape[0], _THREADS), threads=_THREADS) as block:
            falls = T.alloc_reducer((2,), T.int32, "max")
            T.clear(falls)
            for step in T.serial(T.ceildiv(count + 1, _THREADS)):
                for i in T.Parallel(_THREADS):
                    s = step * _THREADS + i
                    if bound(Starts, rows, s) > bound(Starts, rows, s + 1):
                        falls[0] = T.max(falls[0], 1)
                    if bound(Others, other_rows, s) > bound(Others, other_rows, s + 1):
                        falls[1] = T.max(falls[1], 1)
            report_unless(falls[0] == 0, f"'{names[0]}' falls, or leaves the tokens")
            report_unless(falls[1] == 0, f"'{names[1]}' falls, or leaves the tokens")

            for i in T.Parallel(_THREADS):
                number = block * _THREADS + i
                if falls[0] + falls[1] > 0:
                    _enter(Plan, number, Place(number * tile, 0, rows, 0, -1))
                else:
                    low: Any = T.alloc_var(T.int32, 0)
                    high: Any = T.alloc_var(T.int32, count)
                    while low < high:
                        middle = (low + high + 1) // 2
                        if Starts[middle - 1] // tile + middle <= number:
                            low = middle
                        else:
                            high = middle - 1
                    start, other = bound(Starts, rows, low), bound(Others, other_rows, low)
                    length = bound(Starts, rows, low + 1) - start
                    met = T.if_then_else(0 < low < count, Others[low] - other, 0)
                    own, last = number - start // tile - low, T.ceildiv(length, tile) - 1
                    first = T.if_then_else(descends and own <= last, last - own, own) * tile
                    _enter(Plan, number, Place(first, start, length, other, met))

    return plan_sequences


def _enter(Plan: Any, number: Any, place: Place) -> None:
    for field, value in enumerate(place):
        Plan[number, field] = value


class Side(NamedTuple):
    """The queries of all sequences, or their keys."""

    name: str
    starts: Tensor
    rows: int


def plan(machine: Machine, own: Side, other: Side, tile: int, descends: bool) -> Tensor:
    """A `Place` for each tile. If it `descends`, a sequence's last tiles come first."""
    places = result(
        own.starts, (own.rows // tile + len(own.starts) + 1, len(Place._fields)), "int32"
    )
    kernel = _plan(machine, (own.name, other.name))
    kernel(own.starts, other.starts, own.rows, other.rows, tile, descends, places)
    return places
