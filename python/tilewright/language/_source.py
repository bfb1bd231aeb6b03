"""The source of a user's function, and the names that it can see."""

import ast
import functools
import inspect
import sys
from collections.abc import Callable
from types import CellType, CodeType, FrameType
from typing import Any

from tilewright._errors import CompileError


@functools.lru_cache(maxsize=256)
def _read(filename: str, code: CodeType) -> tuple[str, int]:
    lines, first = inspect.getsourcelines(code)
    return "".join(lines), first


def parse(code: CodeType) -> ast.FunctionDef:
    """A fresh tree of a function, with the lines and columns that it has in its file."""
    try:
        text, first = _read(code.co_filename, code)
    except OSError:
        message = f"the source of '{code.co_name}' cannot be found; kernels must be in a file"
        raise CompileError(message, code.co_filename, code.co_firstlineno) from None
    indented = text[0].isspace()
    tree: Any = ast.parse("if True:\n" + text if indented else text).body[0]
    ast.increment_lineno(tree, first - 1 - indented)
    definition = tree.body[0] if indented else tree
    if not isinstance(definition, ast.FunctionDef):
        raise CompileError("a kernel must be written with 'def'", code.co_filename, first)
    return definition


def _defining_locals(code: CodeType) -> dict[str, Any]:
    """The locals of the running functions within which `code` is written, innermost winning."""
    found: dict[str, Any] = {}
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if any(constant is code for constant in frame.f_code.co_consts):
            if frame.f_locals is not frame.f_globals:
                found = {**frame.f_locals, **found}
            code = frame.f_code
        frame = frame.f_back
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
        if "<locals>" in func.__qualname__ and self.tree is not None:
            self._capture_for_annotations(self.tree)

    @functools.cached_property
    def tree(self) -> ast.FunctionDef | None:
        try:
            return parse(self.code)
        except CompileError:
            return None

    def _capture_for_annotations(self, tree: ast.FunctionDef) -> None:
        """Python captures no name that only an unevaluated annotation uses."""
        outer = _defining_locals(self.code)
        for holder in [*ast.walk(tree.args), *tree.body]:
            annotation: Any = getattr(holder, "annotation", None)
            if annotation is None:
                continue
            if _is_quoted(annotation):
                annotation = ast.parse(annotation.value, mode="eval")
            for name in ast.walk(annotation):
                if isinstance(name, ast.Name) and name.id in outer:
                    self.cells.setdefault(name.id, CellType(outer[name.id]))

    def annotation(self, parameter: str) -> Any:
        """A parameter's annotation in the signature, evaluated; None if it has none."""
        value = self.func.__annotations__.get(parameter)
        while type(value) is str:
            code = compile(value, self.code.co_filename, "eval")
            visible = {n: self.cells[n].cell_contents for n in code.co_names if n in self.cells}
            try:
                value = eval(code, {**self.func.__globals__, **visible})
            except NameError as error:
                message = f"the annotation of '{parameter}' cannot be evaluated: {error}"
                raise CompileError(
                    message, self.code.co_filename, self.code.co_firstlineno
                ) from None
        return value
