"""What was traced of a function, kept for as long as all that it depended on stays the same."""

import collections
import contextlib
import enum
import numbers
import pathlib
import types
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

from tilewright import _errors, _log, _native
from tilewright._native import Look
from tilewright.language import _source
from tilewright.language._reach import Reach, Reading, Slot, is_container, own_attributes, record_of
from tilewright.language._source import Source
from tilewright.language._uses import WHOLE, Uses
from tilewright.language._values import Expr

Made = TypeVar("Made")

_MOST_STATES = 8  # Of the globals and the like, for one set of arguments.
_MANY_RETRACES = 50
_MOST_OBJECTS = 128  # Sets of arguments that keep functions or other objects alive.

# The built-in types that hide nothing from `_parts`.
_OPEN = {object, tuple, list, dict, set, frozenset, bytearray, slice, types.SimpleNamespace}
_OPEN |= {collections.deque, collections.defaultdict, collections.OrderedDict, types.MethodType}


class _Identity:
    """Stands in a key for an object that is told from others by nothing but being itself."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._value is self._value


def _parts(value: Any) -> list[Any]:
    """What an object is made of, as far as Python can see."""
    if type(value) in (tuple, list):
        return list(value)
    members = (each for kind in type(value).__mro__ for each in vars(kind).items())
    slots = [name for name, member in members if isinstance(member, types.MemberDescriptorType)]
    fields = {name: getattr(value, name, None) for name in slots if name != "__dict__"}
    items = value.items() if isinstance(value, dict) else value if is_container(value) else ()
    return [*items, *fields.items(), *own_attributes(value).items()]


def _is_pythons(kind: type) -> bool:
    """Whether a `class` statement made it, so that it adds no fields but attributes."""
    in_c = types.WrapperDescriptorType, types.MethodDescriptorType, types.BuiltinFunctionType
    return not any(isinstance(member, in_c) for member in vars(kind).values())


def is_constant(value: object) -> bool:
    """Whether equal values of its type trace alike, and it keeps nothing else alive."""
    kinds = int | str | bytes | enum.Enum | type
    return value is None or isinstance(value, kinds) or type(value).__name__ == "dtype"


def is_itself(value: object) -> bool:
    return type(value).__eq__ is object.__eq__


class _Key:
    """Equal only for arguments that trace alike: 1, 1.0 and True all differ, however deep."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self.has_objects = False
        self.parts = tuple((name, self._of(name, value, ())) for name, value in arguments.items())

    def _of(self, name: str, value: Any, within: tuple[object, ...]) -> Hashable:
        kind: Any = type(value)
        if is_constant(value):
            return kind, value
        if isinstance(value, float):
            return kind, value.hex()
        if isinstance(value, pathlib.PurePath):  # Its parts are filled in as they are asked for.
            return kind, str(value)
        if isinstance(value, Expr):
            self.has_objects = True
            return Expr, value._node
        is_array = hasattr(kind, "__dlpack__") and not isinstance(value, numbers.Number)
        if is_array and all(isinstance(outer, list | tuple | dict) for outer in within):
            raise TypeError(
                f"argument '{name}' has no tensor or dtype annotation, so it is a compile-time "
                f"value, which a {kind.__name__} cannot be"
            )
        if not (is_array or is_itself(value) or any(value is outer for outer in within)):
            # Its own `==` may overlook some of its parts, or know of some that C hides.
            parts = tuple(self._of(name, part, (*within, value)) for part in _parts(value))
            if all(base in _OPEN or _is_pythons(base) for base in kind.__mro__):
                return kind, parts
            with contextlib.suppress(TypeError):
                hash(value)
                self.has_objects |= callable(value)
                return (
                    kind,
                    parts,
                    repr(value) if isinstance(value, numbers.Number) else None,
                    value,
                )
        self.has_objects = True
        return _Identity(value)


class Traced:
    """What was made for one set of compile-time arguments, and a record of what that read."""

    def __init__(self, traces: "Traces", arguments: Mapping[str, Any]) -> None:
        self._traces = traces
        self._arguments = arguments
        self._annotations: dict[tuple[types.CodeType, int], dict[str, Any]] = {}
        self.made: dict[Hashable, Any] = {}
        self._take_record()

    def get(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """What `make`, which traces, gave or now gives."""
        if key not in self.made:
            with _source.noting_annotations(self._annotations):
                made = make()
            self._traces.note_own_changes(self.record.changes())
            self._take_record()
            self.made.setdefault(key, made)
        result: Made = self.made[key]
        return result

    def _take_record(self) -> None:
        source = self._traces.source

        def start(reach: Reach) -> None:
            for code in (source.code, *source.annotation_codes):
                reach.visit_code(code, source.func.__globals__, source.cells)
            for (code, _), scope in list(self._annotations.items()):
                reach.visit_code(code, scope, {})
            for name, value in self._arguments.items():
                reach.visit_argument(source.code, name, value)
            reach.visit(self._traces.helper, [WHOLE])

        reach = Reach(Uses(), [source.package], enters_macros=True).explore(start)
        ignored = reach.unread | self._traces.outputs.keys()
        self.record = record_of(r for slot, r in reach.readings.items() if slot not in ignored)


class Traces:
    """Those of one function. `helper` is further code on which they depend."""

    def __init__(self, source: Source, helper: object = None) -> None:
        self.source, self.helper = source, helper
        self.outputs: dict[Slot, Reading] = {}
        self._changed_once: dict[Slot, Reading] = {}
        self._retraces = 0
        self._of_values: dict[Hashable, list[Traced]] = {}
        self._of_objects: dict[Hashable, list[Traced]] = {}  # The most recently used last.

    def under(self, arguments: Mapping[str, Any]) -> Traced:
        """What stands for these compile-time arguments, as things are now."""
        key = _Key(arguments)
        known = self._of_objects if key.has_objects else self._of_values
        states = known.get(key.parts, [])
        traced = next((each for each in states if each.record.holds()), None)
        if traced is None:
            traced = Traced(self, arguments)
            self._tell_of_changes(states)
            known[key.parts] = [traced, *states][:_MOST_STATES]
        if key.has_objects:
            known[key.parts] = known.pop(key.parts, [traced])
            for oldest in list(known)[:-_MOST_OBJECTS]:
                known.pop(oldest, None)
        return traced

    def note_own_changes(self, changes: list[Reading]) -> None:
        """A table that traces fill, or a count that each raises, is their output and no input."""
        for reading in changes:
            is_output = reading.look in (Look.LENGTH, Look.MEMBERS)
            is_output |= reading.slot in self._changed_once
            (self.outputs if is_output else self._changed_once)[reading.slot] = reading

    def _tell_of_changes(self, states: list[Traced]) -> None:
        for reading in states[0].record.changes()[:1] if states else ():
            code, name = self.source.code, reading.variable or reading.key
            what = repr(name) if isinstance(name, str) else f"a {type(reading.owner).__name__}"
            _log.log(_log.INFO, f"{code.co_name}: {what} has changed; tracing again")
            self._retraces += 1
            place = code.co_filename, code.co_firstlineno
            remark = f"'{code.co_name}' keeps being traced again, last since {what} had changed"
            if self._retraces == _MANY_RETRACES and _native.admit_warning(remark, *place):
                _errors.remark(remark, *place)
