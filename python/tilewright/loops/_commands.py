"""The scheduling commands."""

import operator
from collections.abc import Mapping
from typing import Any, TypeVar

from tilewright import _native
from tilewright._tracebacks import entry_point

Self = TypeVar("Self", bound="Commands")


def _names(*names: Any) -> list[str]:
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"loops, statements and buffers are named by strings, not by {name!r}")
    return list(names)


def _number(value: Any) -> int:
    number = operator.index(value)
    if abs(number) >= 2**31:
        raise ValueError(f"{number} does not fit an int32")
    return number


def _size(value: Any) -> int:
    """0 stands for None."""
    if value is not None and _number(value) < 1:
        raise ValueError(f"a size must be positive, but is {value}")
    return 0 if value is None else _number(value)


class Commands:
    """Each returns the schedule. One that raises leaves it as it was.

    "i" names every loop of that name, and "S1.i" the one around the statement S1.
    """

    _schedule: _native.loops.Schedule

    def _give(self: Self, command: str, *arguments: Any) -> Self:
        getattr(self._schedule, command)(*arguments)
        return self

    @entry_point
    def split(self: Self, loop: str, size: int, outer: str = "", inner: str = "") -> Self:
        """Cuts "i" into tiles: "i_outer" counts them, and "i_inner" goes through one."""
        return self._give("split", *_names(loop), _number(size), *_names(outer, inner))

    @entry_point
    def tile(self: Self, *loops_and_sizes: str | int) -> Self:
        """Splits some nested loops, and puts all their "_outer" parts outside."""
        loops = [given for given in loops_and_sizes if isinstance(given, str)]
        return self._give("tile", loops, list(map(_number, loops_and_sizes[len(loops) :])))

    @entry_point
    def interchange(self: Self, a: str, b: str) -> Self:
        """Swaps two nested loops. What is in only the outer one gets a copy of that."""
        return self._give("interchange", *_names(a, b))

    @entry_point
    def reorder(self: Self, *loops: str) -> Self:
        """Nests loops in this order, in the places that they have."""
        return self._give("reorder", _names(*loops))

    @entry_point
    def shift(self: Self, loop: str, by: int) -> Self:
        """Runs iteration i at i + `by`, which matters once the loop is fused or split."""
        return self._give("shift", *_names(loop), _number(by))

    @entry_point
    def reverse(self: Self, loop: str) -> Self:
        """Runs iteration i at -i."""
        return self._give("reverse", *_names(loop))

    @entry_point
    def skew(self: Self, by: str, loop: str, factor: int = 1) -> Self:
        """Adds `factor` times the index of `by` to that of `loop`."""
        return self._give("skew", *_names(by, loop), _number(factor))

    @entry_point
    def order(self: Self, *statements: str) -> Self:
        """Puts statements in this order, each with the loops that it does not share."""
        return self._give("order", _names(*statements))

    @entry_point
    def fuse(self: Self, first: str, second: str) -> Self:
        """Makes one loop of two that follow each other, and likewise of those around them."""
        return self._give("fuse", *_names(first, second))

    @entry_point
    def distribute(self: Self, loop: str, *more: str, over: str | None = None) -> Self:
        """Gives each thing that stands directly in a loop a copy of it.

        With `over="ranks"`, it gives each rank a run of these loops' iterations instead.
        """
        if over == "ranks":
            return self._give("distribute_over_ranks", _names(loop, *more))
        if over is not None or more:
            raise ValueError("distribute takes one loop, or any number with over='ranks'")
        return self._give("distribute", *_names(loop))

    @entry_point
    def arrange(self: Self, times: Mapping[str, str]) -> Self:
        """Gives every statement new loops and places, such as "t, 1, w = i + j, j"."""
        return self._give("arrange", [tuple(_names(*entry)) for entry in dict(times).items()])

    @entry_point
    def reduction(self: Self, *statements: str) -> Self:
        """Lets the terms of these sums, minima or maxima go in any order; or else those of all."""
        return self._give("reduction", _names(*statements))

    @entry_point
    def parallelize(self: Self, *loops: str) -> Self:
        """Shares iterations among a CPU's threads, or a whole GPU."""
        return self._give("parallelize", _names(*loops))

    @entry_point
    def vectorize(self: Self, loop: str, size: int | None = None) -> Self:
        """Runs a loop in vectors; or, after splitting it by `size`, its "_inner" part."""
        return self._give("vectorize", *_names(loop), _size(size))

    @entry_point
    def unroll(self: Self, loop: str, size: int | None = None) -> Self:
        """Unrolls a loop; or, after splitting it by `size`, its "_inner" part."""
        return self._give("unroll", *_names(loop), _size(size))

    @entry_point
    def gpu_blocks(self: Self, *loops: str) -> Self:
        """Gives each iteration to a block of a GPU, or to a task of a CPU."""
        return self._give("gpu_blocks", _names(*loops))

    @entry_point
    def gpu_threads(self: Self, *loops: str) -> Self:
        """Shares iterations among the threads of a block, or the lanes of a CPU's vectors."""
        return self._give("gpu_threads", _names(*loops))

    @entry_point
    def tensorize(self: Self, *loops: str) -> Self:
        """Turns the three innermost loops of a matrix product into copies and GEMMs of tiles."""
        return self._give("tensorize", _names(*loops))

    @entry_point
    def compute_at(self: Self, buffer: str, loop: str) -> Self:
        """Computes, in each iteration of a loop, the cells of a temporary that it reads."""
        return self._give("compute_at", *_names(buffer, loop))

    @entry_point
    def inline(self: Self, buffer: str) -> Self:
        """Computes a temporary's value wherever it is read."""
        return self._give("inline", *_names(buffer))

    @entry_point
    def store(self: Self, buffer: str, mapping: str) -> Self:
        """Moves a temporary's cells, by a mapping such as "i, j -> j, i % 4"."""
        return self._give("store", *_names(buffer, mapping))

    @entry_point
    def fold(self: Self, buffer: str, axis: int, size: int) -> Self:
        """Takes an index of a temporary modulo `size`."""
        return self._give("fold", *_names(buffer), _number(axis), _number(size))

    @entry_point
    def cache(self: Self, buffer: str, loop: str, memory: str = "shared") -> Self:
        """Keeps the cells that an iteration of a loop touches in "shared" memory or "registers"."""
        return self._give("cache", *_names(buffer, loop, memory))

    @entry_point
    def skew_to_tile(self: Self, *loops: str) -> Self:
        """Finds and makes the least skew after which these loops can be tiled."""
        return self._give("skew_to_tile", _names(*loops))

    @entry_point
    def skew_to_parallelize(self: Self, *loops: str) -> Self:
        """Makes the outermost of these loops a wavefront, in which the others can be parallel."""
        return self._give("skew_to_parallelize", _names(*loops))

    @entry_point
    def shift_to_fuse(self: Self, first: str, second: str) -> Self:
        """Finds and makes the least shift of the later loop after which the two can be fused."""
        return self._give("shift_to_fuse", *_names(first, second))
