"""The one rewriting of a traced program that is supported: dropping calls of foreign functions.

Libraries mark places in a kernel with such calls, and strip them unless they are profiling.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from tilewright import language as T
from tilewright.compat._modules import Unsupported
from tilewright.compat._tvm import Visited, const, node_class
from tilewright.language import _programs, _trace
from tilewright.language._programs import Body
from tilewright.language._values import Expr

__all__ = ["Call", "Evaluate", "PrimFunc", "StringImm"]

Visit = Callable[[Any], Any] | None


@dataclasses.dataclass(frozen=True)
class StringImm:
    value: str


@dataclasses.dataclass(eq=False)
class Call(Visited):
    """A foreign function's name and arguments. Without any, it stands for all else in a program."""

    args: Sequence[Any]

    def __getattr__(self, name: str) -> NoReturn:
        raise Unsupported(f"tvm.tirx.Call.{name}")


@dataclasses.dataclass(eq=False)
class Evaluate(Visited):
    value: Any


def call_extern(*args: Any, span: object = None, **kwargs: Any) -> Any:
    """The language's, noted for `ir_transform`."""
    trace = _trace.current()
    number = len(trace.foreign_calls)
    trace.foreign_calls.append(None)
    if trace.rehearsal is not None and number in trace.rehearsal.omitted:
        return None
    result = T.call_extern(*args, **kwargs)
    if result is None:
        has_dtype = len(args) > 1 and isinstance(args[1], str) and "dtype" not in kwargs
        trace.foreign_calls[number] = args[has_dtype:]
    return result


def _operand(value: Any) -> Any:
    if isinstance(value, str):
        return StringImm(value)
    return const(value) if isinstance(value, int | float) else value


def _is_dropped(arguments: Sequence[Any], preorder: Visit, postorder: Visit) -> bool:
    call = Call(list(map(_operand, arguments)))
    statement = Evaluate(call)
    steps = (preorder, statement), (preorder, call), (postorder, call), (postorder, statement)
    for visit, part in steps:
        result = visit and visit(part)
        if result is None or result is part:
            continue
        is_idle = isinstance(result, Evaluate) and isinstance(result.value, int | Expr)
        if not (arguments and part is statement and is_idle):
            raise Unsupported("ir_transform, except to drop a call_extern")
        return True
    return False


def ir_transform(
    stmt: Body, preorder: Visit, postorder: Visit, only_enable: Sequence[str] | None = None
) -> Body:
    """Shows the functions each foreign call without a result, which they may make a no-op."""
    for kind in only_enable or ():
        if kind.rpartition(".")[2] not in ("Evaluate", "Call"):
            raise Unsupported(f"ir_transform of {kind}")
    _is_dropped((), preorder, postorder)
    calls = stmt.program._foreign_calls
    dropped = {number for number, each in calls.items() if _is_dropped(each, preorder, postorder)}
    return Body(stmt.program, stmt.omitted | dropped)


@node_class(lambda value: isinstance(value, _programs.PrimFunc))
def PrimFunc(
    params: Sequence[Any],
    body: Body,
    ret_type: None = None,
    buffer_map: Mapping[Any, Any] | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> _programs.PrimFunc:
    """A program with the parameters of the one that `body` came from."""
    if not isinstance(body, Body) or list(params) != body.program.params:
        raise Unsupported("tvm.tirx.PrimFunc, with new statements or parameters")
    if dict(buffer_map or {}) != body.program.buffer_map:
        raise Unsupported("tvm.tirx.PrimFunc, with new buffers")
    return body.program.with_body(body)._with_only(attrs or {})
