"""The source of a user's function, and the names that it can see."""

import ast
import contextlib
import contextvars
import functools
import inspect
from collections.abc import Callable, Iterator
from types import CellType, CodeType
from typing import Any

from tilewright._errors import CompileError
from tilewright.language import _files
from tilewright.language._uses import mentions

Annotations = dict[tuple[CodeType, int], dict[str, Any]]
"""The code of annotations, with the globals that each sees. They are in no function's bytecode."""

_listeners: contextvars.ContextVar[tuple[Annotations, ...]] = contextvars.ContextVar(
    "listeners", default=()
)


@contextlib.contextmanager
def noting_annotations(noted: Annotations) -> Iterator[None]:
    """Adds those of each function that is traced meanwhile."""
    token = _listeners.set((*_listeners.get(), noted))
    try:
        yield
    finally:
        _listeners.reset(token)


def parse(text: str, code: CodeType) -> ast.FunctionDef:
    """A fresh tree of a function, with the lines and columns that it has in its file."""
    indented = text[0].isspace()
    tree: Any = ast.parse("if True:\n" + text if indented else text).body[0]
    ast.increment_lineno(tree, code.co_firstlineno - 1 - indented)
    definition: ast.FunctionDef = tree.body[0] if indented else tree
    return definition


@functools.lru_cache(maxsize=256)
def _annotation_codes(text: str, code: CodeType) -> list[CodeType]:
    found = []
    for holder in ast.walk(parse(text, code)):
        if annotation := getattr(holder, "annotation", None):
            with contextlib.suppress(SyntaxError):
                written = annotation.value if _is_quoted(annotation) else ast.Expression(annotation)
                found.append(compile(written, code.co_filename, "eval"))
    return found


def _defining_locals(code: CodeType) -> dict[str, Any]:
    """The locals of the running functions within which `code` is written, innermost winning."""
    found: dict[str, Any] = {}
    for frame in _files.enclosing_frames(code):
        if frame.f_locals is not frame.f_globals:
            found = {**frame.f_locals, **found}
    return found


def _is_quoted(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


class Source:
    """Make it where the function is decorated, while the frames that define it still run."""

    def __init__(self, func: Callable[..., Any]) -> None:
        if not inspect.isfunction(func):
            raise TypeError(f"expected a function, but got {type(func).__name__}")
        self.func = func
        self.code = func.__code__
        self.cells = dict(zip(self.code.co_freevars, func.__closure__ or (), strict=True))
        for each in getattr(func, "__type_params__", ()):
            self.cells.setdefault(each.__name__, CellType(each))
        self.package = str(func.__globals__.get("__name__")).partition(".")[0]
        with contextlib.suppress(CompileError):  # A function that is only called needs no source.
            self._capture_for_annotations()

    @functools.cached_property
    def text(self) -> str:
        code = self.code
        if code.co_name == "<lambda>" or inspect.iscoroutinefunction(self.func):
            message = "a kernel must be written with 'def'"
            raise CompileError(message, code.co_filename, code.co_firstlineno)
        return _files.definition(code, self.func.__globals__)

    @functools.cached_property
    def tree(self) -> ast.FunctionDef | None:
        try:
            return parse(self.text, self.code)
        except CompileError:
            return None

    @functools.cached_property
    def annotation_codes(self) -> list[CodeType]:
        try:
            return _annotation_codes(self.text, self.code)
        except CompileError:
            return []

    def note_annotations(self) -> None:
        scope = self.func.__globals__
        for noted in _listeners.get():
            noted.update(((code, id(scope)), scope) for code in self.annotation_codes)

    def _capture_for_annotations(self) -> None:
        """Python captures no name that only an unevaluated annotation uses."""
        if self.text and "<locals>" in self.func.__qualname__:
            outer = _defining_locals(self.code)
            for code in self.annotation_codes:
                for name in mentions(code).globals & outer.keys():
                    self.cells.setdefault(name, CellType(outer[name]))

    def annotation(self, parameter: str) -> Any:
        """A parameter's annotation in the signature, evaluated; None if it has none."""
        value = self.func.__annotations__.get(parameter)
        while type(value) is str:
            code = compile(value, self.code.co_filename, "eval")
            names = mentions(code).globals & self.cells.keys()
            visible = {name: self.cells[name].cell_contents for name in names}
            try:
                value = eval(code, {**self.func.__globals__, **visible})
            except NameError as error:
                message = f"the annotation of '{parameter}' cannot be evaluated: {error}"
                raise CompileError(
                    message, self.code.co_filename, self.code.co_firstlineno
                ) from None
        return value
