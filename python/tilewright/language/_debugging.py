"""Printing and assertions."""

from __future__ import annotations

from typing import Any

from tilewright import _native
from tilewright.language import _trace
from tilewright.language._branches import If, Then
from tilewright.language._buffers import Buffer, view_of
from tilewright.language._loops import grid
from tilewright.language._values import Expr, Scalar, node, nodes

_GROUP, _LANES = 128, 32


def _print_elements(buffer: Buffer, name: str, prefix: str) -> None:
    loop = grid(*buffer.shape)
    indices = loop.begin(("i",) * len(buffer.shape), unpacked=True)
    texts = [f"{prefix}{name}[", *[", "] * (len(indices) - 1), "] = ", ""]
    _trace.builder().print(texts, nodes([*indices, buffer[indices]]))
    loop.end()


def print(obj: Any = None, msg: str = "", warp_group_id: int = 0, warp_id: int = 0) -> None:
    """Prints a scalar or a buffer when the kernel runs.

    Every thread prints, but for a shared tile or a fragment only the first of the chosen warp.
    """
    builder, prefix = _trace.builder(), f"{msg}: " if msg else ""
    if obj is None or isinstance(obj, str):
        return builder.print([prefix + obj if obj else msg], [])
    if not isinstance(obj, Buffer):
        return builder.print([prefix, ""], [node(obj)])
    name, scope = obj._buffer.name, view_of(obj, "what is printed").scope
    if scope in ("global", "local"):
        return _print_elements(obj, name, prefix)
    if scope == "fragment":
        tile = Buffer(builder.allocate(name, obj.dtype, "shared", nodes(obj.shape)))
        builder.copy(obj._buffer.whole(), tile._buffer.whole())
        obj = tile
    with If(Expr(builder.thread()) == warp_group_id * _GROUP + warp_id * _LANES), Then():
        return _print_elements(obj, name, prefix)


def device_assert(condition: Scalar, msg: str = "", no_stack_info: bool = False) -> None:
    """Ends the launch with an error if the condition is false in any thread."""
    with If(~Expr(_native.truth(node(condition)))), Then():
        _trace.builder().fail(f"assertion failed: {msg or condition}")


def report_unless(condition: Scalar, message: str) -> None:
    """Makes the call an error if the condition is false in any thread.

    On a GPU the thread goes on, and a call that does not wait leaves the error to the next.
    """
    with If(~Expr(_native.truth(node(condition)))), Then():
        _trace.builder().report(message)
