"""The page that `explain --html` writes. It stands alone, and has no script."""

import inspect
import linecache
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from html import escape

from tilewright._kernel import JITKernel

Notes = Mapping[tuple[str, int], Sequence[str]]
"""By file and line."""

_CORNER = 16, 32
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; margin: 2em auto; max-width: 90em; padding: 0 1em }
table { border-collapse: collapse; width: 100% }
td { padding: 1px .7em; vertical-align: top }
td:first-child { color: #777; text-align: right }
tr.noted { background: #f1f6fc; border-block: 1px solid #d5e2f2 }
td ul { margin: 0; padding-left: 1em; font-size: 13px; min-width: 24em }
pre { font: 13px/1.5 ui-monospace, monospace; margin: 0; overflow-x: auto }
td pre { white-space: pre-wrap }
summary { cursor: pointer; margin: .4em 0 }
details > div { overflow-x: auto }
.error { color: #a11 }
"""


def _lines(kernel: JITKernel, notes: Notes) -> list[tuple[str, int]]:
    """The kernel's definition, and any other line that has a note."""
    home, first = kernel.prim_func._function.place
    body = inspect.getblock(linecache.getlines(home)[first - 1 :])
    return sorted({*((home, first + i) for i in range(len(body))), *notes})


def _source(kernel: JITKernel, notes: Notes) -> Iterator[str]:
    places = _lines(kernel, notes)
    texts = textwrap.dedent("\n".join(linecache.getline(*p).rstrip() for p in places)).split("\n")
    yield "<h3>Source and choices</h3><table>"
    for place, text in zip(places, texts, strict=True):
        items = "".join(f"<li>{escape(note)}</li>" for note in dict.fromkeys(notes.get(place, ())))
        yield '<tr class="noted">' if items else "<tr>"
        yield f'<td title="{escape(place[0])}">{place[1]}</td><td><pre>{escape(text)}</pre></td>'
        yield f"<td><ul>{items}</ul></td></tr>"
    yield "</table>"


def _layouts(kernel: JITKernel) -> Iterator[str]:
    from tilewright.layout._inferred import tiles_of

    yield "<h3>Layouts</h3><p>A fragment shows each element's thread and value, and a shared tile"
    yield "each element's bank.</p>"
    for number, tile in enumerate(tiles_of(kernel)):
        shape = " x ".join(map(str, tile.shape))
        yield "<details open>" if number == 0 else "<details>"
        yield f"<summary><b>{escape(tile.name)}</b>: {tile.scope}, {shape} {tile.dtype}, from line"
        yield f"{tile.line}</summary><div>{tile.picture(corner=_CORNER).svg()}</div></details>"


def page(
    title: str, kernels: Sequence[tuple[str, JITKernel, Notes]], errors: Sequence[Exception]
) -> str:
    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(title)}</title>',
        f"<style>{_STYLE}</style><h1>{escape(title)}</h1>",
        *(f'<pre class="error">{escape(str(error))}</pre>' for error in errors),
    ]
    for heading, kernel, notes in kernels:
        parts += [f"<h2>{escape(heading)}</h2>", *_source(kernel, notes), *_layouts(kernel)]
        parts += ["<h3>Generated code</h3><details><summary>The whole file</summary>"]
        parts += [f"<pre>{escape(kernel.get_kernel_source())}</pre></details>"]
    return "\n".join([*parts, "</html>\n"])
