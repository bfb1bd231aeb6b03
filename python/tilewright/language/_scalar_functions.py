"""Plain Python functions of scalars, as operators, predicates and comparisons.

Such a function may branch on its arguments. It is run once for each way through it, and the results
are joined by choices, so its source is not needed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tilewright import _native
from tilewright._errors import CompileError
from tilewright.language import _trace, _values
from tilewright.language._math import if_then_else
from tilewright.language._values import Expr, node

_MOST_WAYS = 256
_MOST_BRANCHES = 64

Item = Sequence[_native.Expr]


def as_python(item: Item) -> Any:
    """A scalar, or a tuple of them."""
    return Expr(item[0]) if len(item) == 1 else tuple(map(Expr, item))


def parts(value: Any) -> list[Any]:
    """What is in a tuple and in those within it; nothing for None; or else the value itself."""
    if isinstance(value, tuple | list):
        return [part for member in value for part in parts(member)]
    return [] if value is None else [value]


class _Explorer:
    def __init__(self, function: Callable[..., Any], arguments: Sequence[Item]) -> None:
        self._function = function
        self._arguments = arguments
        self._ways = 0

    def explore(self, prefix: list[bool]) -> list[Any]:
        """The result on all ways that begin with these decisions."""
        conditions, result = self._follow(prefix)
        for depth in reversed(range(len(prefix), len(conditions))):
            other = self.explore([*prefix, *[True] * (depth - len(prefix)), False])
            if len(other) != len(result):
                raise CompileError(
                    f"this function returns {len(result)} values on one way through it, "
                    f"and {len(other)} on another"
                )
            result = [
                a if a is b else if_then_else(conditions[depth], a, b)
                for a, b in zip(result, other, strict=True)
            ]
        return result

    def _follow(self, prefix: list[bool]) -> tuple[list[Expr], list[Any]]:
        """Runs the function with these decisions, and then as if every condition held."""
        conditions: list[Expr] = []

        def decide(condition: Expr) -> bool:
            conditions.append(condition)
            if len(conditions) > _MOST_BRANCHES or self._ways > _MOST_WAYS:
                raise CompileError(
                    "this function branches too often to be traced; a loop in it needs a "
                    "constant length, and T.if_then_else, T.min and T.max do not branch"
                )
            return len(conditions) > len(prefix) or prefix[len(conditions) - 1]

        self._ways += 1
        emitted, token = _trace.statements_emitted(), _values.decide.set(decide)
        try:
            result = parts(self._function(*map(as_python, self._arguments)))
        finally:
            _values.decide.reset(token)
        if conditions and _trace.statements_emitted() != emitted:
            raise CompileError(
                "a function that both branches and adds statements must be a T.macro"
            )
        return conditions, result


def evaluate(function: Callable[..., Any], arguments: Sequence[Item]) -> list[_native.Expr]:
    """What a function gives for some items, each a scalar or a tuple of them."""
    try:
        return list(map(node, _Explorer(function, arguments).explore([])))
    except CompileError as error:
        code = getattr(function, "__code__", None)
        _trace.locate(
            error, *((code.co_filename, code.co_firstlineno) if code else _trace.location())
        )
        raise
