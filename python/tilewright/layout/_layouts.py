"""Layouts and swizzles, as values."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tilewright._native import layout as _native
from tilewright.layout._grids import CORNER, Cell, Picture, draw

Tree: TypeAlias = "int | tuple[Tree, ...]"

_DEEPEST = 64


def integer(given: Any, name: str = "each number of a layout or a coordinate") -> int:
    try:
        value = operator.index(given)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {given!r}") from None
    if not -(2**63) <= value < 2**63:
        raise ValueError(f"{value} does not fit int64")
    return value


def tree(given: Any, leaf: Any = integer, depth: int = 0) -> Any:
    """Nested tuples or lists, as tuples."""
    if not isinstance(given, tuple | list):
        return leaf(given)
    if depth == _DEEPEST:
        raise ValueError(f"there may be at most {_DEEPEST} levels of nesting")
    return tuple(tree(member, leaf, depth + 1) for member in given)


def _coordinate(parts: tuple[Any, ...]) -> Any:
    return parts[0] if len(parts) == 1 else parts


def _is_swizzled(text: str) -> bool:
    return text.lstrip().startswith("Sw")


class _Drawn:
    def _repr_svg_(self) -> str | None:
        try:
            return draw_offsets(self, CORNER).svg()  # type: ignore[arg-type]
        except ValueError:
            return None


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Layout(_Drawn):
    """A function from coordinates to offsets: `Layout((2, 3), (3, 1))` or `Layout("(2,3):(3,1)")`.

    Without a stride, the leftmost mode is the fastest.
    """

    __module__ = "tilewright.layout"

    shape: Tree
    stride: Tree

    def __init__(self, shape: Tree | str, stride: Tree | None = None) -> None:
        if isinstance(shape, str) and stride is None:
            if _is_swizzled(shape):
                raise ValueError(f"{shape!r} has a swizzle, which a Layout has not; use parse()")
            parts = _native.parse(shape)
        else:
            parts = _native.make(tree(shape), None if stride is None else tree(stride))
        self.__dict__.update(shape=parts[0], stride=parts[1])

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return _native.size(self)

    @property
    def cosize(self) -> int:
        """The distance from the least offset to just past the greatest."""
        return _native.cosize(self)

    @property
    def rank(self) -> int:
        return len(self._modes())

    def __getitem__(self, number: int) -> Layout:
        modes = self._modes()
        if not -len(modes) <= integer(number, "a mode's number") < len(modes):
            raise IndexError(f"{self} has no mode {number}")
        return Layout(*modes[number])

    def __call__(self, *coordinate: Tree) -> int:
        """The offset. One number may stand for any part of a coordinate."""
        return _native.evaluate(self, tree(_coordinate(coordinate)))

    def slice(self, *coordinate: Any) -> tuple[Layout, int]:
        """The modes at which the coordinate has None, and what the others add to the offset."""
        at = tree(_coordinate(coordinate), lambda i: None if i is None else integer(i))
        parts, offset = _native.slice(self, at)
        return Layout(*parts), offset

    def __str__(self) -> str:
        return _native.show(self)

    def __repr__(self) -> str:
        return f'Layout("{self}")'

    def _modes(self) -> list[tuple[Tree, Tree]]:
        if isinstance(self.shape, int) or isinstance(self.stride, int):
            return [(self.shape, self.stride)]
        return list(zip(self.shape, self.stride, strict=True))


@dataclasses.dataclass(frozen=True)
class Swizzle:
    """XORs the `bits` bits at `base + shift` into those at `base`, or back if `shift` < 0."""

    __module__ = "tilewright.layout"

    bits: int
    base: int
    shift: int

    def __post_init__(self) -> None:
        self(0)

    def __call__(self, offset: int) -> int:
        return _native.swizzle(*map(integer, (self.bits, self.base, self.shift, offset)))

    def __str__(self) -> str:
        return f"Sw<{self.bits},{self.base},{self.shift}>"


@dataclasses.dataclass(frozen=True, repr=False)
class SwizzledLayout(_Drawn):
    """The function `swizzle(offset + layout(coordinate))`."""

    __module__ = "tilewright.layout"

    swizzle: Swizzle
    offset: int
    layout: Layout

    def __post_init__(self) -> None:
        if not isinstance(self.swizzle, Swizzle) or not isinstance(self.layout, Layout):
            raise TypeError("a SwizzledLayout is made of a Swizzle, an offset and a Layout")
        integer(self.offset)

    def __call__(self, *coordinate: Tree) -> int:
        return self.swizzle(self.offset + self.layout(*coordinate))

    def __str__(self) -> str:
        return f"{self.swizzle} o {self.offset} o {self.layout}"

    def __repr__(self) -> str:
        return f'parse("{self}")'


def swizzled_from(parts: Any) -> SwizzledLayout:
    swizzle, offset, layout = parts
    return SwizzledLayout(Swizzle(*swizzle), offset, Layout(*layout))


def parse(text: str) -> Layout | SwizzledLayout:
    """Reads CuTe's notation, with a swizzle or without."""
    if not isinstance(text, str):
        raise TypeError(f"expected notation such as '(4,6):(6,1)', not {text!r}")
    if not _is_swizzled(text):
        return Layout(text)
    try:
        return swizzled_from(_native.parse_swizzled(text))
    except ValueError as error:
        raise ValueError(f"{error}; the form is 'Sw<3,3,3> o 0 o (8,64):(64,1)'") from None


def as_any_layout(given: Any) -> Layout | SwizzledLayout:
    if not isinstance(given, Layout | SwizzledLayout | str):
        raise TypeError(f"expected a layout or its notation, not {given!r}")
    return parse(given) if isinstance(given, str) else given


def as_layout(given: Any) -> Layout:
    if isinstance(a := as_any_layout(given), SwizzledLayout):
        raise TypeError(f"this is not defined for a swizzled layout, such as {a}")
    return a


def without_swizzle(a: Layout | SwizzledLayout) -> Layout:
    return a.layout if isinstance(a, SwizzledLayout) else a


def as_matrix(a: Layout | SwizzledLayout) -> tuple[tuple[int, int], Callable[[int, int], int]]:
    """The first of several modes goes down, and all the others across."""
    plain = without_swizzle(a)
    rows = plain[0].size if plain.rank > 1 else 1
    return (rows, plain.size // rows), lambda i, j: a(i + rows * j)


def draw_offsets(a: Layout | SwizzledLayout, corner: Sequence[int]) -> Picture:
    shape, offset = as_matrix(a)
    return draw(str(a), shape, corner, lambda i, j: Cell(str(offset(i, j)), offset(i, j) // 8))
