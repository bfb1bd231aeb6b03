"""Tracebacks that show the user's frames, and not the compiler's."""

import contextlib
import functools
import opcode
import os
import sys
from collections.abc import Callable
from types import TracebackType
from typing import ParamSpec, TypeVar

from tilewright import _native

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_PACKAGE = os.path.dirname(__file__) + os.sep
_GO_BETWEENS = {"contextlib", "functools", "inspect", "runpy"}
_OURS = (
    "This was raised inside Tilewright, and not on purpose. Unless your own line above explains "
    "it, it is an internal error: a bug in Tilewright, not in your kernel."
)


def _entries(error: BaseException) -> list[TracebackType]:
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def _is_ours(entry: TracebackType) -> bool:
    return entry.tb_frame.f_code.co_filename.startswith(_PACKAGE)


def _is_accident(error: BaseException, last: TracebackType) -> bool:
    """Whether our own code tripped, rather than refused something."""
    if not _is_ours(last):
        return False
    was_raised = last.tb_frame.f_code.co_code[last.tb_lasti] == opcode.opmap["RAISE_VARARGS"]
    slips = AttributeError | LookupError | NameError
    return isinstance(error, AssertionError) or (isinstance(error, slips) and not was_raised)


def _is_wanted() -> bool:
    with contextlib.suppress(ValueError):  # The error at hand may be this very one.
        return _native.settings().filter_stacktrace
    return True


def hide_our_frames(error: BaseException) -> None:
    """Drops the frames of Tilewright, and of the standard library's that it calls through.

    An accident of ours keeps them all, and is marked as such.
    """
    entries = _entries(error)
    if entries and _is_accident(error, entries[-1]):
        if sys.version_info >= (3, 11) and _OURS not in getattr(error, "__notes__", ()):
            error.add_note(_OURS)
        return
    if not _is_wanted():
        return
    kept, hidden = [], False
    for entry in entries:
        goes_between = entry.tb_frame.f_globals.get("__name__") in _GO_BETWEENS
        hidden = _is_ours(entry) or (hidden and goes_between)
        if not hidden:
            kept.append(entry)
    following = None
    for entry in reversed(kept):
        entry.tb_next, following = following, entry
    if entries and entries[0] not in kept:
        entries[0].tb_next = following  # Python 3.10 raises again from here, whatever we say.
    error.__traceback__ = following


def entry_point(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Marks a function that users call: errors leave it without the compiler's frames."""

    @functools.wraps(function)
    def enter(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            hide_our_frames(error)
            raise

    return enter
