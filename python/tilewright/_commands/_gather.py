"""What `check` and `explain` share: running a program for the kernels that it makes."""

import argparse
import contextlib
import dataclasses
import inspect
import os
import runpy
import sys
import warnings
from typing import Any

from tilewright import _inspection, _native, compat
from tilewright._errors import CompileError
from tilewright._inspection import Subject
from tilewright._jit import JITImpl
from tilewright._kernel import JITKernel


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--arch", help="the GPU to assume; by default the one here, or sm_90a")
    parser.add_argument("script", help="a program that makes kernels; none of them is run")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="its arguments")


@dataclasses.dataclass
class Gathered:
    subjects: list[Subject]
    errors: list[CompileError]


def _trace_uncalled(names: dict[str, Any], errors: list[CompileError]) -> None:
    """Traces the jit functions that the program never called, if their defaults are enough."""
    for name, value in names.items():
        function = (
            inspect.unwrap(value, stop=lambda f: isinstance(f, JITImpl))
            if callable(value)
            else None
        )
        if not isinstance(function, JITImpl) or function._was_traced:
            continue
        try:
            function.compile()
        except CompileError as error:
            errors.append(error)
        except TypeError:
            print(f"note: '{name}' was not called, and needs arguments", file=sys.stderr)


def gather(parser: argparse.ArgumentParser, given: argparse.Namespace) -> Gathered:
    if not os.path.isfile(given.script):
        parser.error(f"there is no file '{given.script}'")
    compat.install()
    os.environ.update(TILEWRIGHT_DRYRUN="1", TILEWRIGHT_AUTOTUNE_CANDIDATES="1")
    sys.argv = [given.script, *given.arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(given.script)))
    path = os.path.abspath(given.script)
    errors: list[CompileError] = []
    subjects = _inspection.subjects = {}
    with contextlib.redirect_stdout(sys.stderr):
        try:
            names = runpy.run_path(path, run_name="__main__")
        except (Exception, SystemExit) as error:
            names = _names_at(error, path)
            if isinstance(error, CompileError):
                errors.append(error)
            elif not isinstance(error, SystemExit) or error.code:
                # Its own checks fail, since its kernels have computed nothing.
                cause = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
                print(f"note: the program stopped early, with {cause}", file=sys.stderr)
        _trace_uncalled(names, errors)
    _inspection.subjects = None
    if not subjects and not errors:
        raise RuntimeError(f"'{given.script}' made no kernel")
    return Gathered(list({str(func): s for func, s in subjects.items()}.values()), errors)


def _names_at(error: BaseException, path: str) -> dict[str, Any]:
    """The program's global names when it raised."""
    entry = error.__traceback__
    while entry is not None and entry.tb_frame.f_code.co_filename != path:
        entry = entry.tb_next
    return {} if entry is None else dict(entry.tb_frame.f_globals)


def heading(subject: Subject) -> str:
    filename, line = subject.func._function.place
    return f"{subject.func._function.name} ({os.path.relpath(filename)}:{line})"


def target(kind: str, given: argparse.Namespace) -> str:
    arch = given.arch or _native.resolve_target("cuda").partition("=")[2]
    return f"{kind} -arch={arch}"


def lower(
    subject: Subject, machine: str
) -> tuple[JITKernel, list[tuple[str, str, int]], list[warnings.WarningMessage]]:
    """The kernel, what became of each line, and the warnings on the way."""
    subject.options.explains = True
    outputs = None if subject.func._outputs else subject.outputs
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        kernel = JITKernel(subject.func, outputs, machine, subject.options)
        notes = kernel._explanation()
    return kernel, notes, caught
