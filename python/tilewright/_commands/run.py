"""Run a Python program, in which 'import tilelang' gives Tilewright."""

import argparse
import importlib.util
import os
import runpy
import sys

from tilewright._tracebacks import hide_our_frames


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "tilewright run (script.py | -m module) [argument ...]"
    parser.add_argument("-m", action="store_true", help="run a module, as 'python -m' does")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="the program and its arguments")


def _start_path_at(folder: str) -> None:
    """Makes `sys.path` what Python itself would have given the program."""
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = folder


def _has_module(name: str) -> bool:
    try:
        return importlib.util.find_spec(name.partition(".")[0]) is not None
    except ValueError:
        return False


def _run(parser: argparse.ArgumentParser, is_module: bool, program: str) -> None:
    if is_module:
        _start_path_at(os.getcwd())
        if not _has_module(program):
            parser.error(f"there is no module '{program}'")
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        if not os.path.exists(program):
            parser.error(f"there is no file '{program}'")
        _start_path_at(os.path.dirname(os.path.realpath(program)))
        runpy.run_path(os.path.abspath(program), run_name="__main__")


def execute(parser: argparse.ArgumentParser, given: argparse.Namespace) -> int:
    from tilewright import compat

    if not given.program:
        parser.error("a script, or -m and a module, is needed")
    compat.install()
    sys.argv = given.program
    try:
        _run(parser, given.m, given.program[0])
    except Exception as error:
        hide_our_frames(error)
        sys.excepthook(type(error), error, error.__traceback__)
        return 1
    return 0
