"""The state of a program that is being traced."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import itertools
import os
import sys
import time
import traceback
from collections.abc import Iterable, Iterator, Sequence
from types import FrameType
from typing import Any, TypeVar

from tilewright import _errors, _inspection, _native
from tilewright._errors import CompileError
from tilewright.language._bindings import Call
from tilewright.language._source import Source
from tilewright.language._state import Head, Scope, State

Part = TypeVar("Part")

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_COLLECTIVES = _PACKAGE + "comm" + os.sep


def _is_users(frame: FrameType) -> bool:
    """Collectives keep their own lines: they fail at later calls than the one that traces them."""
    name = frame.f_code.co_filename
    return not name.startswith((_PACKAGE, contextlib.__file__)) or name.startswith(_COLLECTIVES)


def location() -> tuple[str, int]:
    """The line of the user's program that is being traced."""
    frame = sys._getframe(1)
    while not _is_users(frame) and frame.f_back is not None:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def locate(error: CompileError, filename: str, lineno: int) -> None:
    """Gives an error that knows no line that of the user's innermost frame, or else this one."""
    if error.filename is None:
        error.filename, error.lineno = filename, lineno
        for frame, line in traceback.walk_tb(error.__traceback__):
            if _is_users(frame):
                error.filename, error.lineno = frame.f_code.co_filename, line


def warn(message: str) -> None:
    trace = _current.get(None)
    if trace is None or trace.rehearsal is None:
        _errors.warn(message, *location())


@dataclasses.dataclass(frozen=True)
class Rehearsal:
    """How a function that has been traced before is to be traced again."""

    head: Head = dataclasses.field(default_factory=dict)
    omitted: frozenset[int] = frozenset()  # Among the foreign calls.


class Trace:
    def __init__(
        self, source: Source, parts: Iterable[object], rehearsal: Rehearsal | None
    ) -> None:
        code = source.code
        self.rehearsal = rehearsal
        self._parts: dict[type, Any] = {type(part): part for part in parts}
        self._builder = _native.Builder(code.co_name, code.co_filename, code.co_firstlineno)
        if _inspection.subjects is not None:
            self._builder.be_lenient()
        self._line = (code.co_filename, 0), 0  # The last, and how many statements came before it.
        self.scopes = [Scope("function", 0)]
        self.tick = itertools.count(1).__next__  # Orders scopes and bindings.
        self.calls: list[Call] = []
        self.state = State(self.scopes, source.package, rehearsal.head if rehearsal else {})
        self.attributes: dict[str, Any] = {}
        self.foreign_calls: list[
            Sequence[Any] | None
        ] = []  # The arguments of those with no result.

        # While the right side of an assignment is evaluated: its target, and the variables made.
        self.target_name: str | None = None
        self.new_variables: list[object] = []
        self.block_indices: list[_native.Expr] = []
        self.block_counts: list[_native.Expr] = []
        self.cluster_dims: list[int] = []
        self.thread_counts: tuple[int, ...] = ()
        self.random: tuple[_native.Buffer, _native.Buffer] | None = None

    def part(self, kind: type[Part]) -> Part:
        """What a higher layer keeps for this trace."""
        found: Part = self._parts[kind]
        return found

    @property
    def builder(self) -> _native.Builder:
        """The builder, set to the user's current line."""
        line = location()
        if line != self._line[0]:
            self._line = line, self._builder.statements_emitted
        self._builder.at(*line)
        return self._builder

    def has_line_emitted(self) -> bool:
        """Whether the user's current line has added a statement yet."""
        return self.builder.statements_emitted != self._line[1]

    def open(self, kind: str) -> None:
        self.scopes.append(
            Scope(kind, self.tick(), kind == "kernel" or self.scopes[-1].is_in_kernel)
        )
        self.state.is_idle &= kind == "kernel"

    def close(self) -> None:
        scope = self.scopes.pop()
        scope.is_open = False
        self.state.close(scope, self.calls[-1].birth)

    def end(self) -> None:
        """Closes the innermost scope, and the builder's frame that goes with it."""
        self.close()
        self._builder.end()


Moment = tuple[Trace, Scope, tuple[int, int]]

_current: contextvars.ContextVar[Trace] = contextvars.ContextVar("trace")


def current() -> Trace:
    try:
        return _current.get()
    except LookupError:
        message = "this belongs in a T.prim_func, or in a tw.jit function that launches a T.Kernel"
        raise CompileError(message, *location()) from None


def target_name() -> str | None:
    trace = _current.get(None)
    return None if trace is None else trace.target_name


def statements_emitted() -> int:
    trace = _current.get(None)
    return 0 if trace is None else trace._builder.statements_emitted


def now() -> Moment | None:
    """The place that tracing has come to, if that is within a kernel."""
    trace = _current.get(None)
    if trace is None or not trace.scopes[-1].is_in_kernel:
        return None
    return trace, trace.scopes[-1], trace._builder.now()


def as_it_was(then: Moment, value: _native.Expr) -> _native.Expr:
    trace, scope, place = then
    if not scope.is_open or place == trace._builder.now() or trace is not _current.get(None):
        return value
    return trace.builder.as_it_was(place, value)


def builder() -> _native.Builder:
    return current().builder


@contextlib.contextmanager
def tracing(
    source: Source, parts: Iterable[object], rehearsal: Rehearsal | None = None
) -> Iterator[Trace]:
    """Traces a function."""
    code, began = source.code, time.perf_counter()
    trace = Trace(source, parts, rehearsal)
    token = _current.set(trace)
    try:
        yield trace
    except CompileError as error:
        locate(error, code.co_filename, code.co_firstlineno)
        raise
    finally:
        _current.reset(token)
    if _native.settings().time_profiling:
        _native.print_time(code.co_name, "trace and check", time.perf_counter() - began)
    for message, filename, line in () if rehearsal else trace.builder.warnings:
        _errors.warn(message, filename, line)
