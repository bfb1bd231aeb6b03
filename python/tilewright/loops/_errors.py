"""The refusal of a command."""

from typing import NamedTuple

from tilewright._errors import CompileError, _quote

Pairs = list[tuple[str, int]]
Fields = tuple[str, Pairs, bool, str, int]


class Instance(NamedTuple):
    """One run of a statement, by the indices of its loops as they were written."""

    statement: str
    iteration: dict[str, int]
    writes: bool
    filename: str
    lineno: int


class IllegalSchedule(CompileError):
    """A command would change what the nest computes.

    At those dynamic `sizes`, `source` and then `sink` touch that `cell` of `buffer`. An index of
    the cell is None if it is affine in neither of them.
    """

    __module__ = "tilewright.loops"

    source: Instance
    sink: Instance
    buffer: str
    cell: tuple[int | None, ...]
    sizes: dict[str, int]

    def __str__(self) -> str:
        other = self.source.filename, self.source.lineno
        return super().__str__() + ("" if other == (self.filename, self.lineno) else _quote(*other))


def refusal(
    message: str, source: Fields, sink: Fields, buffer: str, cell: list[int | None], sizes: Pairs
) -> IllegalSchedule:
    error = IllegalSchedule(message, *sink[3:])
    error.source, error.sink = (Instance(at[0], dict(at[1]), *at[2:]) for at in (source, sink))
    error.buffer, error.cell, error.sizes = buffer, tuple(cell), dict(sizes)
    return error
