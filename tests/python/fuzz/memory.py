"""Buffers of exact integers, which notice when a program has no single meaning."""

import math

import numpy as np

# The greatest integer up to which a dtype holds them all, in the order of promotion.
LIMITS = {
    "bool": 1,
    "int8": 127,
    "int16": 2**15 - 1,
    "int32": 2**31 - 1,
    "int64": 2**53,
    "float8_e5m2": 8,
    "float8_e4m3fn": 16,
    "bfloat16": 256,
    "float16": 2048,
    "float32": 2**24,
    "float64": 2**53,
}
_UNSET = -(2**62)
_NOBODY, _SEVERAL = -1, -2


class Invalid(Exception):
    """The program races, reads what was never written, overruns a tile, or might round."""


def require(condition, otherwise):
    if not (condition.all() if isinstance(condition, np.ndarray) else condition):
        raise Invalid(otherwise)


def require_exact(values, dtype):
    greatest = abs(values).max(initial=0) if isinstance(values, np.ndarray) else abs(values)
    if greatest > LIMITS[dtype]:
        raise Invalid(f"a value is unset, or too large for {dtype}")


class Users:
    """Who has read and written each element, among agents that nothing orders."""

    def __init__(self, size):
        self.readers, self.writers = np.full((2, size), _NOBODY, np.int32)

    @staticmethod
    def _alone(record, places, agents):
        others = record[places]
        return (others == _NOBODY) | (others == agents)

    def read(self, places, agents):
        require(self._alone(self.writers, places, agents), "a read races")
        alone = self._alone(self.readers, places, agents)
        self.readers[places] = agents
        self.readers[places[~alone | (self.readers[places] != agents)]] = _SEVERAL

    def write(self, places, agents):
        for record in (self.readers, self.writers):
            require(self._alone(record, places, agents), "a write races")
        self.writers[places] = agents
        require(self.writers[places] == agents, "writes race")


class Buffer:
    """A shape over flat cells, which views share. Each lane has a copy of a local one.

    Its scope is "input", "global", "tile" or "local", or else a reducer's operation.
    """

    def __init__(self, shape, dtype, scope, cells=None, copies=1):
        self.shape, self.dtype, self.scope = tuple(shape), dtype, scope
        self.size, self.copies = math.prod(shape), copies
        require(self.size > 0, "a buffer is empty")
        self.cells = np.full(self.size * copies, _UNSET) if cells is None else cells

    def locate(self, indices):
        """The places of the elements that exist, and which those are."""
        require(len(indices) == len(self.shape), "the rank is wrong")
        places, inside = 0, True
        for index, extent in zip(indices, self.shape, strict=True):
            places = places * extent + index
            inside = inside & (index >= 0) & (index < extent)
        require(self.scope in ("input", "global") or inside, "a tile is overrun")
        return places[inside], inside

    def forget(self, places):
        self.cells[places] = _UNSET


class Region:
    """A box in a buffer. An axis that is indexed rather than sliced has the extent None."""

    def __init__(self, buffer, origin, extents):
        self.buffer, self.origin, self.extents = buffer, origin, extents
        self.is_corner = all(n is None for n in extents)
        self.shape = tuple(n for n in extents if n is not None)
        require(all(n > 0 for n in self.shape), "a slice is empty")

    def spanning(self, other):
        """What this stands for in a copy to or from `other`."""
        if not self.is_corner:
            return self
        extents = [n or 1 for n in other.extents]
        require(len(extents) <= len(self.origin), "a corner has too few axes")
        return Region(
            self.buffer, self.origin, [None] * (len(self.origin) - len(extents)) + extents
        )

    def locate(self):
        spans = zip(self.origin, self.extents, strict=True)
        grid = np.ix_(*(np.arange(start, start + (n or 1)) for start, n in spans))
        places, inside = self.buffer.locate(grid)
        return places, inside.reshape(-1)
