"""Export a file's kernels as a library with a C header, which needs no Python."""

import argparse
import os
import runpy
import sys
from typing import Any

from tilewright import compat
from tilewright._errors import CompileError
from tilewright._export import Program, build_library
from tilewright._jit import JITImpl


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("script", help="a Python file; it is imported, not run as a program")
    parser.add_argument(
        "kernels",
        nargs="*",
        metavar="kernel",
        help="a global name in it; by default, all public ones that hold a prim_func or a kernel",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FOLDER/NAME",
        help="for NAME.h and libNAME.so; by default the file's name, in the current folder",
    )
    parser.add_argument(
        "--target",
        action="append",
        default=[],
        help="such as 'cpu' or 'cuda -arch=sm_90a'; may be repeated; by default what runs here",
    )
    parser.add_argument("--static", action="store_true", help="make libNAME.a instead")


def _named(names: dict[str, Any], name: str) -> Program:
    if name not in names:
        raise ValueError(f"the file has no global name '{name}'")
    value = names[name]
    if isinstance(value, JITImpl):
        try:
            return value.compile()
        except TypeError as error:
            advice = f"give a name to {name}.compile(...) in the file"
            raise ValueError(f"'{name}' needs arguments ({error}); {advice}") from None
    if not isinstance(value, Program):
        raise ValueError(f"'{name}' is a {type(value).__name__}, not a kernel")
    return value


def execute(parser: argparse.ArgumentParser, given: argparse.Namespace) -> int:
    if not os.path.isfile(given.script):
        parser.error(f"there is no file '{given.script}'")
    stem = os.path.splitext(os.path.basename(given.script))[0]
    compat.install()
    sys.argv = [given.script]
    sys.path.insert(0, os.path.dirname(os.path.realpath(given.script)))
    try:
        names = runpy.run_path(os.path.abspath(given.script))
        public = [n for n, v in names.items() if isinstance(v, Program) and not n.startswith("_")]
        kernels = {name: _named(names, name) for name in given.kernels or public}
        if not kernels:
            raise ValueError(f"no global name in '{given.script}' holds a prim_func or a kernel")
        files = build_library(
            given.output or stem, kernels, targets=given.target, static=given.static
        )
    except CompileError as error:
        sys.exit(f"tilewright build: {error}")
    print(*files, sep="\n")
    return 0
