"""A grid of labelled cells, as text and as SVG."""

import html
from collections.abc import Callable, Sequence
from typing import NamedTuple

CORNER = 32, 32

_CHARACTER, _LINE = 7.3, 20
_GOLDEN_ANGLE = 137.5


class Cell(NamedTuple):
    label: str
    group: int | None
    """Cells of one group have one colour."""


class Picture:
    """`str` gives its text, and a notebook draws it."""

    __module__ = "tilewright.layout"

    def __init__(self, title: str, rows: Sequence[Sequence[Cell]], notes: Sequence[str]) -> None:
        """Private: pictures come from `offsets`, `owners` and `banks`."""
        self._title, self._rows, self._notes = title, rows, notes
        self._width = max(len(str(len(rows[0]) - 1)), *(len(c.label) for row in rows for c in row))

    def __str__(self) -> str:
        def line(head: object, labels: Sequence[object]) -> str:
            return f"{head!s:>3} " + " ".join(f"{label!s:>{self._width}}" for label in labels)

        rows = [line(i, [cell.label for cell in row]) for i, row in enumerate(self._rows)]
        return "\n".join([self._title, line("", range(len(self._rows[0]))), *rows, *self._notes])

    __repr__ = __str__

    def svg(self) -> str:
        pitch, margin = round(self._width * _CHARACTER) + 8, 28

        def text(x: float, line: int, words: object, style: str = 'text-anchor="middle"') -> str:
            return (
                f'<text x="{x:g}" y="{line * _LINE + 14}" {style}>{html.escape(str(words))}</text>'
            )

        number = 'text-anchor="middle" fill="#666"'
        parts = [text(4, 0, self._title, 'font-weight="bold"')]
        parts += [text(margin + (j + 0.5) * pitch, 1, j, number) for j in range(len(self._rows[0]))]
        for i, row in enumerate(self._rows):
            parts.append(text(margin / 2, i + 2, i, number))
            for j, (label, group) in enumerate(row):
                fill = (
                    "#eee" if group is None else f"hsl({group * _GOLDEN_ANGLE % 360:.0f},70%,84%)"
                )
                x, y = margin + j * pitch, (i + 2) * _LINE
                size = f'width="{pitch - 1}" height="{_LINE - 1}"'
                parts.append(f'<rect x="{x}" y="{y}" {size} fill="{fill}"/>')
                parts.append(text(x + pitch / 2, i + 2, label))
        lines = len(self._rows) + 2
        parts += [text(4, lines + i, note, "") for i, note in enumerate(self._notes)]
        longest = max(map(len, [self._title, *self._notes]))
        width = max(margin + pitch * len(self._rows[0]), round(longest * _CHARACTER)) + 8
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" '
            f'height="{(lines + len(self._notes)) * _LINE + 4}" font-family="monospace" '
            f'font-size="12"><rect width="100%" height="100%" fill="white"/>{"".join(parts)}</svg>'
        )

    def _repr_svg_(self) -> str:
        return self.svg()


def draw(
    title: str,
    shape: Sequence[int],
    corner: Sequence[int],
    cell: Callable[[int, int], Cell],
    *notes: str,
) -> Picture:
    """The corner of a matrix."""
    rows, columns = map(min, shape, corner)
    if (rows, columns) != tuple(shape):
        notes = f"This is the first {rows} x {columns} of {shape[0]} x {shape[1]}.", *notes
    return Picture(title, [[cell(i, j) for j in range(columns)] for i in range(rows)], notes)
