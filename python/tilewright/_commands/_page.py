"""The page that `explain --html` writes. It stands alone, and has no script."""

import inspect
import linecache
import os
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from html import escape

from tilewright._kernel import JITKernel

Notes = Mapping[tuple[str, int], Sequence[str]]
"""By file and line."""

_CORNER = 16, 32
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; margin: 2em auto; max-width: 90em; padding: 0 1em }
h1, h2, li { overflow-wrap: anywhere }
h2 { border-top: 1px solid #ccc; margin-top: 1.5em; padding-top: .8em }
pre, code { font: 13px/1.6 ui-monospace, monospace }
pre { margin: 0; overflow-x: auto }
.line { display: grid; grid-template-columns: 2.5em minmax(0, 3fr) minmax(0, 2fr); gap: 0 1em }
.line > span { color: #666; font-size: 13px; line-height: 1.6; text-align: right }
.line code { grid-column: 2 / -1; white-space: pre-wrap; overflow-wrap: anywhere;
  padding-left: calc(var(--indent) + 4ch); text-indent: calc(-4ch - var(--indent)) }
.line ul { font-size: 13px; line-height: 1.6; margin: 0; padding: 0 .5em 0 1em; color: #17406d }
.noted { background: #f1f6fc; border-block: 1px solid #d5e2f2; margin-top: -1px }
.noted code { grid-column: 2 }
.file { color: #666; margin: .8em 0 .2em; overflow-wrap: anywhere }
summary { cursor: pointer; margin: .4em 0 }
details > div { overflow-x: auto }
.error { color: #a11; margin: 1em 0; white-space: pre-wrap }
@media (max-width: 60em) {
  .line { grid-template-columns: 2em minmax(0, 1fr) }
  .line ul { grid-column: 2; margin-left: calc(var(--indent) + 1em) }
}
"""


def _lines(kernel: JITKernel, notes: Notes) -> list[tuple[str, int]]:
    """The kernel's definition, and any other line that has a note."""
    home, first = kernel.prim_func._function.place
    body = inspect.getblock(linecache.getlines(home)[first - 1 :])
    return sorted({*((home, first + i) for i in range(len(body))), *notes})


def _line(number: int, text: str, notes: Sequence[str]) -> str:
    """A line that wraps goes on to the right of its own indentation."""
    items = "".join(f"<li>{escape(note)}</li>" for note in dict.fromkeys(notes))
    indent = len(text) - len(text.lstrip())
    return (
        f'<div class="line{" noted" * bool(items)}" style="--indent: {indent}ch">'
        f"<span>{number}</span><code>{escape(text)}</code>{items and f'<ul>{items}</ul>'}</div>"
    )


def _source(kernel: JITKernel, notes: Notes) -> Iterator[str]:
    yield "<h3>Source and choices</h3>"
    yield "<p>Counts are for one thread and one iteration of the serial loops.</p>"
    runs: list[list[tuple[str, int]]] = []
    for filename, number in _lines(kernel, notes):
        if not runs or runs[-1][-1] != (filename, number - 1):
            runs.append([])
        runs[-1].append((filename, number))
    for run in sorted(runs, key=lambda run: kernel.prim_func._function.place not in run):
        if len(runs) > 1:
            yield f'<p class="file">In {escape(os.path.basename(run[0][0]))}:</p>'
        texts = textwrap.dedent("\n".join(linecache.getline(*p).rstrip() for p in run))
        for place, text in zip(run, texts.split("\n"), strict=True):
            yield _line(place[1], text.expandtabs(4), notes.get(place, ()))


def _layouts(kernel: JITKernel) -> Iterator[str]:
    from tilewright.layout._inferred import tiles_of

    tiles = tiles_of(kernel)
    if tiles:
        yield "<h3>Layouts</h3><p>A fragment shows who holds each element: T5V2 is thread 5's"
        yield "value 2. A shared tile shows each element's bank.</p>"
    for number, tile in enumerate(tiles):
        try:
            picture = tile.picture(corner=_CORNER).svg()
        except ValueError:
            picture = f"<code>{escape(str(tile.layout))}</code> is too large to draw."
        shape = " x ".join(map(str, tile.shape))
        yield "<details open>" if number == 0 else "<details>"
        yield f"<summary><b>{escape(tile.name)}</b>: {tile.scope}, {shape} {tile.dtype}, from line"
        yield f"{tile.line}</summary><div>{picture}</div></details>"


def page(
    title: str, kernels: Sequence[tuple[str, JITKernel, Notes]], errors: Sequence[Exception]
) -> str:
    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(title)}</title>',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<style>{_STYLE}</style><h1>{escape(title)}</h1>",
        *(f'<pre class="error">{escape(str(error))}</pre>' for error in errors),
    ]
    if len(kernels) > 1:
        links = (f'<li><a href="#k{i}">{escape(k[0])}</a></li>' for i, k in enumerate(kernels))
        parts += ["<nav><ul>", *links, "</ul></nav>"]
    for i, (heading, kernel, notes) in enumerate(kernels):
        parts += [f'<h2 id="k{i}">{escape(heading)}</h2>']
        parts += [*_source(kernel, notes), *_layouts(kernel)]
        parts += ["<h3>Generated code</h3><details><summary>The whole file</summary>"]
        parts += [f"<pre>{escape(kernel.get_kernel_source())}</pre></details>"]
    return "\n".join([*parts, "</html>\n"])
