"""The text from which a function was compiled, which is not always what its file says now."""

import __future__

import ast
import contextlib
import dis
import functools
import importlib.machinery
import inspect
import linecache
import os
import sys
import time
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType
from typing import Any

from tilewright._errors import CompileError
from tilewright.language._uses import FILLERS

_STARTED = time.time()
_IMPORTS_TAKE = 120  # At most so many seconds pass between reading a module and importing ours.

# By the identity of the code, since code objects that differ only in annotations are equal.
_lines: dict[int, list[str]] = {}


def _within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _within(constant)


def enclosing_frames(code: CodeType) -> Iterator[FrameType]:
    """The running frames within whose code `code` is written, from the innermost."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if any(constant is code for constant in frame.f_code.co_consts):
            yield frame
            code = frame.f_code
        frame = frame.f_back


def _gist(code: CodeType) -> tuple[object, ...]:
    """What it does, without the details that depend on what it was compiled together with."""

    def operand(instruction: dis.Instruction) -> object:
        if isinstance(instruction.argval, CodeType):
            return _gist(instruction.argval)
        return None if instruction.opcode in dis.hasjrel else repr(instruction.argval)

    listed = (each for each in dis.get_instructions(code) if each.opname not in FILLERS)
    return tuple(
        (each.opname.replace("LOAD_METHOD", "LOAD_ATTR"), operand(each)) for each in listed
    )


@functools.lru_cache(maxsize=8)
def _compiled(text: str | ast.Module, filename: str, flags: int) -> list[CodeType]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return list(_within(compile(text, filename, "exec", flags, dont_inherit=True)))
        except (SyntaxError, ValueError):
            return []


def _is_among(code: CodeType, others: list[CodeType]) -> bool:
    here = (each for each in others if each.co_firstlineno == code.co_firstlineno)
    return any(each == code or _gist(each) == _gist(code) for each in here)


def _may_be_edited(filename: str, scope: dict[str, Any]) -> bool:
    """An import hook may compile other code from the same text, so it gets no margin."""
    is_plain = type(scope.get("__loader__")) in (type(None), importlib.machinery.SourceFileLoader)
    try:
        return _STARTED - _IMPORTS_TAKE * is_plain < os.stat(filename).st_mtime <= time.time()
    except OSError:
        return False


def _read(code: CodeType, scope: dict[str, Any]) -> None:
    """Keeps the file's lines for all that was compiled with `code` and that they still describe."""
    filename = code.co_filename
    linecache.checkcache(filename)
    lines = linecache.getlines(filename, scope)
    if not lines:
        message = f"the source of '{code.co_name}' cannot be found; kernels must be in a file"
        raise CompileError(message, filename, code.co_firstlineno)
    *_, outermost = code, *(frame.f_code for frame in enclosing_frames(code))
    relatives = [each for each in _within(outermost) if id(each) not in _lines]
    if _may_be_edited(filename, scope):
        flags = code.co_flags & __future__.annotations.compiler_flag
        present = _compiled("".join(lines), filename, flags)
        relatives = [each for each in relatives if _is_among(each, present)]
    _keep(relatives, lines)


def note_rewritten(new: CodeType, old: CodeType) -> None:
    """The functions within a rewritten one are compiled anew, from the same lines."""
    if id(new) not in _lines:
        _keep(_within(new), _lines[id(old)])


def _keep(codes: Iterable[CodeType], lines: list[str]) -> None:
    for each in codes:
        _lines[id(each)] = lines
        weakref.finalize(each, _lines.pop, id(each), None).atexit = False


def definition(code: CodeType, scope: dict[str, Any]) -> str:
    """The text of a function with these globals, from its first decorator on."""
    if id(code) not in _lines:
        _read(code, scope)
    if id(code) not in _lines:
        raise CompileError(
            f"the file of '{code.co_name}' has changed since it was imported, so the source of "
            "this function is lost; reload the module, or start the program again",
            code.co_filename,
            code.co_firstlineno,
        )
    return "".join(inspect.getblock(_lines[id(code)][code.co_firstlineno - 1 :]))


def recompiled(
    code: CodeType, scope: dict[str, Any], edited: Callable[[str], ast.Module]
) -> CodeType | None:
    """What becomes of a function or a lambda when its file is edited, if that file can be had."""
    with contextlib.suppress(CompileError):
        if id(code) not in _lines:
            _read(code, scope)
    if id(code) not in _lines:
        return None

    def outline(each: CodeType) -> tuple[object, ...]:
        return each.co_firstlineno, each.co_name, each.co_freevars

    text, flags = "".join(_lines[id(code)]), code.co_flags & __future__.annotations.compiler_flag
    old = _compiled(text, code.co_filename, flags)
    new = _compiled(edited(text), code.co_filename, flags) if old else []
    pairs = [pair for pair in zip(old, new, strict=False) if outline(pair[0]) == outline(code)]
    return next((b for a, b in pairs if len(pairs) == 1 or _is_among(code, [a])), None)
