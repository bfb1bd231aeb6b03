"""The `tilewright` command."""

import argparse
import importlib.util
import os
import runpy
import sys

import tilewright
from tilewright import compat


def _start_path_at(folder: str) -> None:
    """Makes `sys.path` what Python itself would have given the program."""
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = folder


def _has_module(name: str) -> bool:
    try:
        return importlib.util.find_spec(name.partition(".")[0]) is not None
    except ValueError:
        return False


def _run(parser: argparse.ArgumentParser, is_module: bool, command: list[str]) -> None:
    if not command:
        parser.error("a script, or -m and a module, is needed")
    program = command[0]
    compat.install()
    sys.argv = command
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


def main() -> None:
    parser = argparse.ArgumentParser(prog="tilewright", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=tilewright.__version__)
    commands = parser.add_subparsers(required=True, metavar="command")

    run = commands.add_parser(
        "run",
        allow_abbrev=False,
        usage="tilewright run (script.py | -m module) [argument ...]",
        help="run a Python program, in which 'import tilelang' gives Tilewright",
    )
    run.add_argument("-m", action="store_true", help="run a module, as 'python -m' does")
    run.add_argument("program", nargs=argparse.REMAINDER, help="the program and its arguments")
    run.set_defaults(action=lambda given: _run(run, given.m, given.program))

    given = parser.parse_args()
    given.action(given)
