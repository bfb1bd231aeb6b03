"""Show what each line of a program's kernels becomes on a GPU, and what would make it faster."""

import argparse
import collections
import linecache
import os
import pathlib
import textwrap

from tilewright import _native
from tilewright._commands import _gather, _page
from tilewright._errors import CompileError
from tilewright._inspection import Subject
from tilewright._kernel import JITKernel


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--html",
        metavar="FILE",
        type=pathlib.Path,
        help="also write a page, with pictures of the layouts and the generated code",
    )
    _gather.configure(parser)


def _has_nvrtc() -> bool:
    try:
        _native.describe_nvrtc()
    except RuntimeError:
        return False
    return True


def _explain(subject: Subject, machine: str) -> tuple[JITKernel, _page.Notes]:
    kernel, notes, warned = _gather.lower(subject, machine)
    lines = collections.defaultdict(list)
    for note, filename, line in [*notes, *((str(w.message), w.filename, w.lineno) for w in warned)]:
        lines[filename, line].append(note)
    home = subject.func._function.place[0]
    for (filename, line), found in sorted(lines.items()):
        elsewhere = "" if filename == home else f"  ({os.path.relpath(filename)})"
        print(f"{line:5} | {linecache.getline(filename, line).strip()}{elsewhere}")
        for note in dict.fromkeys(found):
            print(
                textwrap.fill(
                    note,
                    100,
                    initial_indent=" " * 10,
                    subsequent_indent=" " * 14,
                    break_on_hyphens=False,
                )
            )
    return kernel, lines


def execute(parser: argparse.ArgumentParser, given: argparse.Namespace) -> int:
    arch = _gather.target("sim", given).partition(" ")[2]
    # The program may change the working folder.
    page = given.html and given.html.absolute()
    if page and (page.suffix == ".py" or page.resolve() == pathlib.Path(given.script).resolve()):
        parser.error(f"--html names the page to write, and would overwrite '{given.html}'")
    gathered = _gather.gather(parser, given)
    machine = f"{'cuda' if _has_nvrtc() and '=sm_' in arch else 'sim'} {arch}"
    sections = []
    for subject in gathered.subjects:
        heading = f"{_gather.heading(subject)}, for {arch.partition('=')[2]}"
        print(heading)
        try:
            findings = _native.examine(subject.func._function, subject.outputs, True)
            for name, verdict, reason, filename, line in findings:
                if verdict == "refuted" and name in ("iterations", "barriers", "bounds"):
                    raise CompileError(reason, filename, line)
            sections.append((heading, *_explain(subject, machine)))
        except CompileError as error:
            gathered.errors.append(error)
        print()
    for failure in gathered.errors:
        print(f"error: {failure}")
    if page:
        page.write_text(_page.page(given.script, sections, gathered.errors), "utf-8")
    return gathered.status(bool(gathered.errors))
