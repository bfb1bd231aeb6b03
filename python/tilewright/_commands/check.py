"""Say what is proved, refuted or unknown about a program's kernels, without running them."""

import argparse
import textwrap

from tilewright import _native
from tilewright._commands import _gather
from tilewright._errors import CompileError
from tilewright._inspection import Subject

configure = _gather.configure

_PROPERTIES = {
    "iterations": "No two iterations of a Parallel loop race",
    "blocks": "No two blocks race",
    "bounds": "No index leaves its tile",
    "barriers": "All threads come to every barrier",
    "initialization": "Nothing is read before it is written",
    "memory": "The shared tiles fit",
}

Finding = tuple[str, str, str, str, int]


def _fit(subject: Subject, machine: str, is_sound: bool) -> Finding:
    if not is_sound:
        return "memory", "unknown", "the rest must be mended first", "", 0
    try:
        _gather.lower(subject, machine)
    except CompileError as error:
        return "memory", "refuted", error.args[0], error.filename or "", error.lineno
    return "memory", "proved", "", "", 0


def execute(parser: argparse.ArgumentParser, given: argparse.Namespace) -> int:
    machine = _gather.target("sim", given)
    gathered = _gather.gather(parser, given)
    verdicts = ["refuted"] * len(gathered.errors)
    for subject in gathered.subjects:
        findings = _native.examine(subject.func._function, subject.outputs, True)
        is_sound = all(
            verdict != "refuted"
            for name, verdict, *_ in findings
            if name in ("iterations", "barriers")
        )
        print(_gather.heading(subject))
        for name, verdict, reason, filename, line in [*findings, _fit(subject, machine, is_sound)]:
            print(f"  {verdict:8} {_PROPERTIES[name]}")
            if verdict != "proved":
                print(textwrap.indent(str(CompileError(reason, filename, line)), " " * 11))
            verdicts.append(verdict)
        print()
    for error in gathered.errors:
        print(f"refuted: {error}\n")
    print(
        ", ".join(f"{verdicts.count(word)} {word}" for word in ("proved", "refuted", "unknown")),
        end=".\n",
    )
    if "unknown" in verdicts:
        print("The simulator checks the unknown ones on real data: run with TILEWRIGHT_TARGET=sim.")
    return gathered.status("refuted" in verdicts)
