"""`is` on run-time values, in kernels and in the plain functions that they call.

Python gives an object no say in `flag is True`. So while a kernel is traced, each plain function
that it can reach runs with such tests compiled anew. One that goes on to use `flag` itself is left
alone: it asks whether the flag is a compile-time constant, and has a way for when it is not.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import threading
from collections.abc import Hashable, Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any

from tilewright._errors import CompileError
from tilewright.language import _files
from tilewright.language._reach import Reach
from tilewright.language._uses import Step, Uses, mentions
from tilewright.language._values import Expr

_HOOKS = "<tilewright's hooks>"  # A constant of the new code, until they take its place.


def is_run_time(value: object) -> bool:
    return isinstance(value, Expr) and value._node.constant is None


def is_condition(value: object) -> bool:
    return isinstance(value, Expr) and value.dtype == "bool"


def identical(a: Any, b: Any) -> Any:
    for value, other in ((a, b), (b, a)):
        if is_condition(value) and (isinstance(other, bool) or is_condition(other)):
            return value is other or value == other
        if is_run_time(value) and type(other) in (int, float):
            raise CompileError(f"{value} is known only at run time; compare it with '=='")
    return a is b


class _Hooks:
    identical = staticmethod(identical)

    @staticmethod
    def distinct(a: Any, b: Any) -> Any:
        same = identical(a, b)
        return ~same if isinstance(same, Expr) else not same

    @staticmethod
    def decided(subject: Any) -> Any:
        if type(subject) is tuple:
            return tuple(map(_Hooks.decided, subject))
        return bool(subject) if is_condition(subject) else subject


def _is_truth(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant | ast.MatchSingleton) and isinstance(node.value, bool)


def _tested(node: ast.AST) -> ast.expr | None:
    """What a node compares with True or False by identity."""
    match node:
        case ast.Compare(a, [ast.Is() | ast.IsNot()], [b]) if _is_truth(a) != _is_truth(b):
            return b if _is_truth(a) else a
        case ast.Match(subject, cases):
            patterns = (each for case in cases for each in ast.walk(case.pattern))
            return subject if any(map(_is_truth, patterns)) else None
    return None


class _Hooker(ast.NodeTransformer):
    def __init__(self) -> None:
        self._within: list[Any] = []

    def visit(self, node: Any) -> Any:
        self._within.append(node)
        subject = _tested(node)
        needs_hook = subject is not None and not self._is_used_further(subject)
        self.generic_visit(node)
        self._within.pop()
        if not needs_hook:
            return node
        if isinstance(node, ast.Match):
            node.subject = self._hook("decided", node.subject, node.subject)
            return node
        name = "identical" if isinstance(node.ops[0], ast.Is) else "distinct"
        return self._hook(name, node, node.left, *node.comparators)

    @staticmethod
    def _hook(name: str, place: ast.expr, *arguments: ast.expr) -> ast.expr:
        hook = ast.Attribute(ast.Constant(_HOOKS), name, ast.Load())
        return ast.copy_location(ast.Call(hook, list(arguments), []), place)

    def _is_used_further(self, subject: ast.expr) -> bool:
        def innermost(kind: Any) -> Any:
            return next(
                (each for each in reversed(self._within) if isinstance(each, kind)), subject
            )

        nodes = list(ast.walk(innermost(ast.FunctionDef | ast.Lambda)))
        tested, text = {subject, *map(_tested, nodes)}, ast.dump(subject)
        line = innermost(ast.stmt).lineno
        others = (each for each in nodes if type(each) is type(subject) and each not in tested)
        return any(each.lineno >= line and ast.dump(each) == text for each in others)


def _linked(code: CodeType) -> CodeType:
    def linked(constant: object) -> object:
        if isinstance(constant, CodeType):
            return _linked(constant)
        return _Hooks if isinstance(constant, str) and constant == _HOOKS else constant

    constants = tuple(map(linked, code.co_consts))
    is_same = all(new is old for new, old in zip(constants, code.co_consts, strict=True))
    return code if is_same else code.replace(co_consts=constants)


@functools.lru_cache(maxsize=8)
def _hooked_tree(text: str) -> ast.Module:
    tree: ast.Module = ast.fix_missing_locations(_Hooker().visit(ast.parse(text)))
    return tree


_lock = threading.Lock()
_originals: dict[FunctionType, list[CodeType]] = {}  # Once for each trace that has it hooked.


@contextlib.contextmanager
def _hooked(function: FunctionType) -> Iterator[None]:
    """The new code does what the old one does, for other threads too."""
    with _lock:
        originals = _originals.setdefault(function, [])
        originals.append(originals[0] if originals else function.__code__)
        if len(originals) == 1:
            twin = _files.recompiled(function.__code__, function.__globals__, _hooked_tree)
            if twin is not None and (linked := _linked(twin)) is not twin:
                _files.note_rewritten(linked, function.__code__)
                function.__code__ = linked
    try:
        yield
    finally:
        with _lock:
            original = originals.pop()
            if not originals:
                function.__code__ = original
                del _originals[function]


class Helpers(contextlib.ExitStack):
    """The plain functions that one trace has met. They are hooked until it is closed."""

    def __init__(self, package: str) -> None:
        super().__init__()
        self._package = package
        self._uses = Uses()
        self._met: dict[Hashable, object] = {}

    def note_traced(self, code: CodeType) -> None:
        """It may call methods of objects that have no name."""
        self._uses.attributes |= mentions(code).uses.attributes

    def meet(self, value: object, path: Sequence[Step]) -> None:
        """Hooks those that lie behind a name."""
        key = id(value), path, len(self._uses.attributes)
        if key in self._met:
            return
        self._met[key] = value
        reach = Reach(self._uses, [self._package], enters_macros=False)
        reach.explore(lambda _: reach.visit_path(value, path, False))
        for function in reach.functions:
            if function in _originals or mentions(function.__code__).may_test_truth:
                self.enter_context(_hooked(function))
