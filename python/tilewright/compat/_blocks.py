"""TVM's blocks, of which only the predicate changes what a program does."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import tilewright.language as T
from tilewright._errors import CompileError
from tilewright.language import _trace
from tilewright.language._values import Scalar

__all__ = ["sblock", "where"]

# What ends with the innermost block, and how many statements came before it.
_block: contextvars.ContextVar[tuple[contextlib.ExitStack, int]] = contextvars.ContextVar("block")


@contextlib.contextmanager
def sblock(name: str = "", no_realize: bool = False) -> Iterator[None]:
    with contextlib.ExitStack() as ending:
        ending.callback(_block.reset, _block.set((ending, _trace.statements_emitted())))
        yield


def where(predicate: Scalar, *choices: Scalar) -> Any:
    """Makes the block that it begins conditional. With two choices it picks one, as in NumPy."""
    if choices:
        return T.if_then_else(predicate, *choices)
    ending, before = _block.get((None, None))
    if ending is None or before != _trace.statements_emitted():
        raise CompileError("T.where with only a condition must be the first thing in a T.sblock")
    ending.enter_context(T.If(predicate))
    ending.enter_context(T.Then())
    return None
