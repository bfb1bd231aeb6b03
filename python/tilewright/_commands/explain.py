"""Show what each line of a program's kernels becomes on a GPU, and what would make it faster."""

import argparse
import collections
import linecache
import os
import textwrap

from tilewright import _native
from tilewright._commands import _gather
from tilewright._errors import CompileError
from tilewright._inspection import Subject

configure = _gather.configure


def _has_nvrtc() -> bool:
    try:
        _native.describe_nvrtc()
    except RuntimeError:
        return False
    return True


def _explain(subject: Subject, machine: str) -> None:
    notes, warned = _gather.lower(subject, machine)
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


def execute(parser: argparse.ArgumentParser, given: argparse.Namespace) -> int:
    arch = _gather.target("sim", given).partition(" ")[2]
    gathered = _gather.gather(parser, given)
    machine = f"{'cuda' if _has_nvrtc() else 'sim'} {arch}"
    for subject in gathered.subjects:
        print(f"{_gather.heading(subject)}, for {arch.partition('=')[2]}")
        try:
            findings = _native.examine(subject.func._function, subject.outputs, True)
            for name, verdict, reason, filename, line in findings:
                if verdict == "refuted" and name in ("iterations", "barriers", "bounds"):
                    raise CompileError(reason, filename, line)
            _explain(subject, machine)
        except CompileError as error:
            gathered.errors.append(error)
        print()
    for failure in gathered.errors:
        print(f"error: {failure}")
    return int(bool(gathered.errors))
