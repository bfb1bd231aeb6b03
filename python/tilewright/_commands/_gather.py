"""What `check` and `explain` share: running a program for the kernels that it makes."""

import __future__

import argparse
import ast
import contextlib
import dataclasses
import inspect
import os
import pathlib
import runpy
import sys
import types
import warnings
from typing import Any

from tilewright import _inspection, _native, compat
from tilewright._commands._files import Withheld, untouched
from tilewright._errors import CompileError
from tilewright._inspection import Subject
from tilewright._jit import JITImpl
from tilewright._kernel import JITKernel
from tilewright.autotuner._decorator import Autotuned


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--arch", help="the GPU to assume; by default the one here, or sm_90a")
    parser.add_argument("script", help="a program that makes kernels; none of them is run")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="its arguments")


@dataclasses.dataclass
class Gathered:
    subjects: list[Subject]
    errors: list[CompileError]
    is_cut_short: bool = False  # The program did not come to its end.
    is_incomplete: bool = False  # So there may be kernels that were not made.

    def status(self, has_failed: bool) -> int:
        """The command's exit status."""
        if self.is_incomplete:
            print("The program stopped early, so it may have kernels that were not looked at.")
        return 1 if has_failed else 2 * self.is_incomplete


def _trace_uncalled(names: dict[str, Any], found: Gathered) -> None:
    """Traces the jit functions that the program never called, if their defaults are enough."""
    for name, value in names.items():
        function = None
        if isinstance(value, Autotuned):
            function = value._function
        elif callable(value):
            function = inspect.unwrap(value, stop=lambda f: isinstance(f, JITImpl))
        if not isinstance(function, JITImpl) or function._was_traced:
            continue
        try:
            (value if isinstance(value, Autotuned) else function).compile()
        except CompileError as error:
            found.errors.append(error)
        except TypeError:
            found.is_incomplete |= found.is_cut_short
            print(f"note: '{name}' was not called, and needs arguments", file=sys.stderr)


def _top_level(error: BaseException, path: str) -> types.TracebackType | None:
    """Where the program's own module was when it raised."""
    entry = error.__traceback__
    while entry is not None and entry.tb_frame.f_code.co_filename != path:
        entry = entry.tb_next
    return entry


def _rest(stop: types.TracebackType) -> types.CodeType | None:
    """The module's statements after the one that raised, if they may define more kernels."""
    code = stop.tb_frame.f_code
    module = ast.parse(pathlib.Path(code.co_filename).read_bytes())
    module.body = [statement for statement in module.body if statement.lineno > stop.tb_lineno]
    if not any(isinstance(n, ast.FunctionDef) and n.decorator_list for n in ast.walk(module)):
        return None
    flags = code.co_flags & __future__.annotations.compiler_flag
    rest: types.CodeType = compile(module, code.co_filename, "exec", flags, dont_inherit=True)
    return rest


def _run(path: str, found: Gathered) -> dict[str, Any]:
    """Runs a program as far as it will go, and gives its global names."""
    names: dict[str, Any] = {}
    rest = None
    while True:
        try:
            if rest is None:
                return runpy.run_path(path, run_name="__main__")
            exec(rest, names)
            return names
        except (Exception, SystemExit) as error:
            if stop := _top_level(error, path):
                names = stop.tb_frame.f_globals
            # Its own checks fail, since its kernels have computed nothing.
            is_check = isinstance(error, AssertionError | Withheld) and _inspection.subjects
            if is_check and stop and (rest := _rest(stop)):
                continue
            if isinstance(error, CompileError):
                found.errors.append(error)
            elif not isinstance(error, SystemExit) or error.code:
                found.is_cut_short, found.is_incomplete = True, not is_check
                cause = ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
                why = " (its kernels are not run, so its checks fail)" if is_check else ""
                print(f"note: the program stopped early, with {cause}{why}", file=sys.stderr)
            return dict(names)


def gather(parser: argparse.ArgumentParser, given: argparse.Namespace) -> Gathered:
    if not os.path.isfile(given.script):
        parser.error(f"there is no file '{given.script}'")
    for word in given.arguments:
        if (option := word.partition("=")[0]) in ("--arch", "--html") and option[2:] in given:
            print(f"note: {option} follows the script, so it goes to the script", file=sys.stderr)
    compat.install()
    os.environ.update(TILEWRIGHT_DRYRUN="1", TILEWRIGHT_AUTOTUNE_CANDIDATES="1")
    sys.argv = [given.script, *given.arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(given.script)))
    path = os.path.abspath(given.script)
    found = Gathered([], [])
    subjects = _inspection.subjects = {}
    with contextlib.redirect_stdout(sys.stderr), untouched():
        _trace_uncalled(_run(path, found), found)
    _inspection.subjects = None
    if not subjects and not found.errors:
        raise RuntimeError(f"'{given.script}' made no kernel")
    found.subjects = list({str(func): s for func, s in subjects.items()}.values())
    return found


def heading(subject: Subject) -> str:
    filename, line = subject.func._function.place
    return f"{subject.func._function.name} ({os.path.relpath(filename)}:{line})"


def target(kind: str, given: argparse.Namespace) -> str:
    arch = given.arch or _native.resolve_target("cuda").partition("=")[2]
    _native.resolve_target(machine := f"{kind} -arch={arch}")
    return machine


def lower(
    subject: Subject, machine: str
) -> tuple[JITKernel, list[tuple[str, str, int]], list[warnings.WarningMessage]]:
    """The kernel, what became of each line, and the warnings on the way."""
    subject.options.explains = True
    outputs = None if subject.func._outputs else subject.outputs
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        kernel = JITKernel(subject.func, outputs, target=machine, _options=subject.options)
        notes = kernel._explanation()
    return kernel, notes, caught
