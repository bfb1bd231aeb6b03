"""What Python code may do with the values that it names, read off its bytecode.

Values are told apart by the name, attribute or constant key under which they are found. Whatever
is not recognised counts as a use of the whole value, so the answer errs on the safe side.
"""

from __future__ import annotations

import dataclasses
import dis
import functools
from collections.abc import Iterable, Sequence
from types import CodeType
from typing import TypeAlias

Key: TypeAlias = tuple[object]
"""The step `[key]`, or `.get(key)`."""


@dataclasses.dataclass(frozen=True)
class Store:
    """An assignment to an attribute, which reads nothing."""

    name: str


WHOLE = "*"
"""The value is passed on, computed with or iterated over, so any of it may be read."""

ITEMS = "[]"
"""Stands for the items of any container."""

Step: TypeAlias = str | Key | Store

_GLOBALS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"}
_CALLS = {"CALL", "PRECALL", "CALL_METHOD", "CALL_FUNCTION"}
_CONSTANTS = {"LOAD_CONST", "LOAD_SMALL_INT"}
FILLERS = {"EXTENDED_ARG", "NOP", "PUSH_NULL"}

# These reach attributes and variables without naming them.
REFLECTION = {
    *("__dict__", "__getattribute__", "asdict", "astuple", "attrgetter", "getattr", "getmembers"),
    *("hasattr", "locals", "methodcaller", "setattr", "vars"),
}


@dataclasses.dataclass
class Uses:
    """Those of one function, with all that is nested in it, or of several."""

    steps: dict[Step, set[Step]] = dataclasses.field(default_factory=dict)  # After each name.
    attributes: set[str] = dataclasses.field(default_factory=set)
    probed: set[str] = dataclasses.field(default_factory=set)  # Those that may well be absent.
    is_reflective: bool = False

    def add(self, other: Uses) -> bool:
        """Says whether anything was new."""
        new = other.is_reflective > self.is_reflective or not other.attributes <= self.attributes
        self.is_reflective |= other.is_reflective
        new |= not other.probed <= self.probed
        self.attributes |= other.attributes
        self.probed |= other.probed
        for name, steps in other.steps.items():
            known = self.steps.setdefault(name, set())
            new |= not steps <= known
            known |= steps
        return new

    def after(self, name: Step) -> Iterable[Step]:
        """What may be done with the value that is found under a name or key."""
        return self.steps.get(name) or (WHOLE,)


@dataclasses.dataclass
class Mentions:
    """What some code uses, and where it looks for it."""

    uses: Uses = dataclasses.field(default_factory=Uses)
    globals: set[str] = dataclasses.field(default_factory=set)
    stored_globals: set[str] = dataclasses.field(default_factory=set)
    imports: set[str] = dataclasses.field(default_factory=set)  # With leading dots if relative.
    reads: set[str] = dataclasses.field(default_factory=set)  # Names of any kind, or ITEMS.
    writes: set[str] = dataclasses.field(default_factory=set)
    may_test_truth: bool = False  # With `is True` or `is False`.


def _constant_key(following: Sequence[dis.Instruction], then: set[str]) -> Key | None:
    if len(following) > 1 and following[0].opname in _CONSTANTS and following[1].opname in then:
        return (following[0].argval,)
    return None


def _key_of_get(following: Sequence[dis.Instruction]) -> Key | None:
    """The key of a call `(key)` or `(key, default)` with constants, if one comes next."""
    has_default = _constant_key(following, _CONSTANTS) and _constant_key(following[1:], _CALLS)
    call = following[2 if has_default else 1 :][:1]
    if call and call[0].arg == (2 if has_default else 1):
        return _constant_key(following, _CONSTANTS if has_default else _CALLS)
    return None


def _next_step(name: Step, following: Sequence[dis.Instruction]) -> Step:
    """What these instructions do with the value that was just loaded."""
    first = following[0]
    if first.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return (first.argval == "get" and _key_of_get(following[1:])) or str(first.argval)
    if first.opname in ("STORE_ATTR", "DELETE_ATTR"):
        return Store(first.argval)
    if name == "getenv":
        return _key_of_get(following) or WHOLE
    return _constant_key(following, {"BINARY_SUBSCR"}) or WHOLE


def _note_getattr(arguments: Sequence[dis.Instruction], uses: Uses) -> None:
    """Most such calls say which attribute they want, or of which global."""
    owner, name, after = [*arguments, *[arguments[-1]] * 2][:3]
    is_simple = owner.opname.startswith("LOAD") and isinstance(owner.argval, str)
    ends = after.opname in _CALLS or (after.opname in _CONSTANTS and arguments[3].opname in _CALLS)
    if is_simple and name.opname in _CONSTANTS and isinstance(name.argval, str) and ends:
        uses.attributes.add(name.argval)
        uses.steps.setdefault(name.argval, set()).add(WHOLE)
        uses.probed.add(name.argval)
    elif owner.opname in _GLOBALS and name.opname in ("LOAD_FAST", "LOAD_DEREF") and ends:
        uses.steps.setdefault(owner.argval, set()).add("__dict__")
    else:
        uses.is_reflective = True


def _note_accesses(listed: Sequence[dis.Instruction], found: Mentions) -> None:
    def names(*operations: str) -> set[str]:
        chosen = (each for each in listed if each.opname in operations)
        return {each.argval if isinstance(each.argval, str) else ITEMS for each in chosen}

    read = names(*_GLOBALS, *_ATTRIBUTES, "LOAD_DEREF", "BINARY_SUBSCR", "CONTAINS_OP")
    written = names("STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF", "STORE_SUBSCR")
    found.reads |= read | ({ITEMS} if read & {"get", "setdefault"} else set())
    found.writes |= written | ({ITEMS} if "setdefault" in read else set())


def _scan(code: CodeType, found: Mentions) -> None:
    uses = found.uses
    listed = [each for each in dis.get_instructions(code) if each.opname not in FILLERS]
    for at, instruction in enumerate(listed):
        op, name = instruction.opname, instruction.argval
        following = listed[at + 1 : at + 6]
        if op in _ATTRIBUTES:
            uses.attributes.add(name)
        elif op in _GLOBALS:
            found.globals.add(name)
            if name == "super" and code.co_argcount:  # It takes the first argument unnamed.
                uses.steps.setdefault(code.co_varnames[0], set()).add(WHOLE)
        elif "LOAD_FAST" in op or (op.endswith("DEREF") and op.startswith("LOAD")):
            if isinstance(name, tuple):  # Two instructions in one.
                uses.steps.setdefault(name[0], set()).add(WHOLE)
                name = name[1]
        elif op == "BINARY_SUBSCR" and listed[at - 1].opname in _CONSTANTS:
            name = (listed[at - 1].argval,)
        else:
            if op in ("STORE_GLOBAL", "DELETE_GLOBAL"):
                found.stored_globals.add(name)
            elif op == "IMPORT_NAME":
                found.imports.add("." * listed[at - 2].argval + name)
            elif op == "MATCH_CLASS":
                uses.is_reflective = True
            elif op == "IS_OP":
                found.may_test_truth |= any(isinstance(each, bool) for each in code.co_consts)
            continue
        if name in ("getattr", "hasattr") and op in _GLOBALS:
            _note_getattr(following, uses)
        else:
            uses.is_reflective |= name in REFLECTION
        step = _next_step(name, following)
        uses.steps.setdefault(name, set()).add(step)
        if isinstance(step, tuple) and following[0].opname not in _CONSTANTS:
            uses.steps.setdefault(step, set()).add(WHOLE)
    _note_accesses(listed, found)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            _scan(constant, found)


@functools.lru_cache(maxsize=1024)
def mentions(code: CodeType) -> Mentions:
    found = Mentions()
    _scan(code, found)
    return found
