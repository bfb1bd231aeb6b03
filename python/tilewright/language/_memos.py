"""Telling a helper's memo from its flag for the first time.

Both fill an empty place under run-time control flow, which is traced once. But only with a memo is
the program the same when the place is full already, as it is in a loop's later iterations. So
that is tried.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from tilewright.language import _trace
from tilewright.language._buffers import Buffer
from tilewright.language._programs import PrimFunc
from tilewright.language._state import Fill, Head, Unsettled

Outcome = tuple[PrimFunc, _trace.Trace]


def _buffers_in(value: Any) -> bool:
    is_plural = type(value) in (tuple, list)
    return any(map(_buffers_in, value)) if is_plural else isinstance(value, Buffer)


def _anew(value: Any) -> Any:
    """A buffer belongs to the trace that allocated it."""
    if not _buffers_in(value):
        return value
    if not isinstance(value, Buffer):
        return type(value)(map(_anew, value))
    old = value._buffer
    return Buffer(_trace.builder().allocate(old.name, old.dtype, old.whole().scope, old.shape))


def _refill(fill: Fill, owner: object) -> None:
    fill.put(owner, {key: _anew(value) for key, value in fill.after.items()})


def refuse_flags(first: Outcome, retrace: Callable[[Head], Outcome]) -> None:
    """`retrace` traces the same function with a head start."""
    program, trace = first
    fills = trace.state.fills

    def differs(chosen: Sequence[Fill]) -> bool:
        try:
            other, again = retrace({f.place: functools.partial(_refill, f) for f in chosen})
        except Exception as error:  # Unless it is this, what was kept is of no use to a new trace.
            return isinstance(error, Unsettled) or not chosen
        if any(_buffers_in(list(fill.after.values())) for fill in chosen):
            return again.builder.statements_emitted != trace.builder.statements_emitted
        return str(other) != str(program)

    def differs_from_empty(chosen: Sequence[Fill]) -> bool:
        for fill in reversed(fills):
            fill.put(fill.reading.owner, fill.before)
        return differs(chosen)

    doubtful = [fill for fill in fills if fill.is_met_again]
    if not doubtful or not differs(doubtful):
        return
    with contextlib.ExitStack() as afterwards:
        for fill in reversed(fills):
            afterwards.callback(fill.put, fill.reading.owner, fill.after)
        if differs_from_empty([]):
            return  # No two traces are alike, so nothing can be learnt.
        for chosen in [*([fill] for fill in doubtful), doubtful]:
            if differs_from_empty(chosen):
                raise chosen[0].error()
