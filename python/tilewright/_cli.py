"""The `tilewright` command."""

import argparse
import sys

import tilewright
from tilewright._commands import build, cache, check, doctor, explain, run

_COMMANDS = {
    "run": run,
    "check": check,
    "explain": explain,
    "build": build,
    "doctor": doctor,
    "cache": cache,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="tilewright", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=tilewright.__version__)
    parsers = parser.add_subparsers(required=True, metavar="command", dest="command")
    for name, command in _COMMANDS.items():
        about = command.__doc__
        command.configure(
            parsers.add_parser(name, allow_abbrev=False, help=about, description=about)
        )

    given = parser.parse_args()
    try:
        status = _COMMANDS[given.command].execute(parsers.choices[given.command], given)
    except (OSError, RuntimeError, ValueError) as error:
        sys.exit(f"tilewright {given.command}: {error}")
    sys.exit(status)
