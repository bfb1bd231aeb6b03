"""Branches that are written with `with`."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterator
from typing import Any

from tilewright._errors import CompileError
from tilewright.language import _trace
from tilewright.language._values import Expr, Scalar, node

_GROUP = 128


@contextlib.contextmanager
def If(condition: Scalar) -> Iterator[None]:
    """An `if`, whose arms are a `with T.Then()` and perhaps a `with T.Else()`."""
    trace = _trace.current()
    trace.builder.begin_if(node(condition))
    trace.open("T.If")
    yield
    trace.end()


@contextlib.contextmanager
def _arm(is_else: bool) -> Iterator[None]:
    trace = _trace.current()
    if trace.scopes[-1].kind != "T.If" or trace.scopes[-1].has_else:
        raise CompileError("T.Then and T.Else stand directly within a T.If, in that order")
    if is_else:
        trace.builder.begin_else()
        trace.scopes[-1].has_else = True
    trace.open("branch")
    yield
    trace.close()


def Then() -> contextlib.AbstractContextManager[None]:
    return _arm(is_else=False)


def Else() -> contextlib.AbstractContextManager[None]:
    return _arm(is_else=True)


@contextlib.contextmanager
def ws(*groups: int) -> Iterator[None]:
    """Runs its body in these groups of 128 threads alone, or for -1 in all.

    They share its tile operations.
    """
    group = Expr(_trace.builder().thread()) // _GROUP
    if not groups:
        raise CompileError("T.ws needs at least one group of threads")
    if any(node(each).constant == -1 for each in groups):
        yield
        return
    with If(functools.reduce(operator.or_, (group == each for each in groups))), Then():
        yield


def attr(node: Any, attr_key: str, value: Any) -> contextlib.AbstractContextManager[None]:
    """Tags a block for TileLang's passes. Its body runs as it is written."""
    return contextlib.nullcontext()
