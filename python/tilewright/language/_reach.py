"""The places in Python's memory that some code can reach, and what they hold.

The walk starts at functions and values. It follows the globals, closures and defaults of functions,
the attributes that their code mentions, and the contents of containers and arrays. The code of
Tilewright, of Python's library and of other packages that write no kernels is taken as it is.
"""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import importlib.util
import io
import operator
import os
import sys
import types
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from tilewright import _native
from tilewright._native import Look
from tilewright.language._uses import WHOLE, Key, Mentions, Step, Store, Uses, mentions

ABSENT: Any = object()

Slot: TypeAlias = tuple[int, Look, Hashable]


class Reading(NamedTuple):
    """What one place held."""

    look: Look
    owner: Any
    key: Any
    value: Any
    variable: str | None = None  # Its name, if it is a global or in a closure.

    @property
    def slot(self) -> Slot:
        return id(self.owner), self.look, self.key


class Origin(NamedTuple):
    """How the walk came to an object."""

    value: object
    parent: object
    way: Reading | None


def record_of(readings: Iterable[Reading]) -> _native.Record:
    return _native.Record(tuple(readings), ABSENT)


_OURS = ("tilewright", "tilelang", "tvm")
_PLAIN = {type(None), bool, int, float, complex, str, bytes, range, slice, types.EllipsisType}
_DESCRIPTORS = types.GetSetDescriptorType, types.MemberDescriptorType
_IMMUTABLE_TYPE = 1 << 8
_ADDING = {"add", "append", "appendleft", "clear", "discard", "extend", "insert", "update"}
_OUTLINE = {
    *("device", "dim", "dtype", "element_size", "is_contiguous", "is_cuda", "itemsize", "nbytes"),
    *("ndim", "numel", "shape", "size", "stride", "strides"),
}
_HOUSEKEEPING = {
    *("__class_getitem__", "__deepcopy__", "__del__", "__delattr__", "__dir__", "__getstate__"),
    *("__init_subclass__", "__reduce__", "__reduce_ex__", "__repr__", "__setattr__"),
    "__setstate__",
}
_PROTOCOLS = {
    *("__bool__", "__contains__", "__eq__", "__float__", "__getitem__", "__index__", "__int__"),
    *("__iter__", "__len__", "__missing__"),
}
_CONSTRUCTION = {"__init__", "__new__", "__post_init__"}


def _package(module: object) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""


def is_inert(value: object) -> bool:
    """Whether nothing in or behind a value can change, as far as a program is concerned."""
    kind = type(value)
    if kind in _PLAIN or issubclass(kind, io.IOBase) or _package(kind.__module__) == "logging":
        return True
    if issubclass(kind, types.ModuleType):
        return _package(vars(value).get("__name__")) in _OURS
    return _package(kind.__module__) in _OURS and not _functions_in(value)


def _functions_in(value: object) -> list[object]:
    kinds = types.FunctionType, types.MethodType, functools.partial
    return [each for each in own_attributes(value).values() if type(each) in kinds]


def own_attributes(value: object) -> Mapping[str, Any]:
    """An object's own attributes, got without running any of its code."""
    try:
        found: Mapping[str, Any] = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return found


def _is_built_in(kind: type) -> bool:
    return bool(kind.__flags__ & _IMMUTABLE_TYPE)


def _inherited(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), ABSENT)


def _stored(value: object, name: str) -> Any:
    """What an attribute is made from, before any descriptor has had its say."""
    own = (
        _inherited(value, name)
        if isinstance(value, type)
        else own_attributes(value).get(name, ABSENT)
    )
    shared = _inherited(type(value), name)
    return shared if own is ABSENT or hasattr(type(shared), "__set__") else own


@functools.lru_cache(maxsize=1024)
def _is_installed(filename: str) -> bool:
    folders = filename.split(os.sep)
    is_standard = filename.startswith((os.path.dirname(os.__file__) + os.sep, "<frozen"))
    return is_standard or "site-packages" in folders or "dist-packages" in folders


def _is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _outline(array: Any) -> str:
    strides = array.stride() if hasattr(array, "stride") else getattr(array, "strides", None)
    return f"{array.shape} {strides} {array.dtype} {getattr(array, 'device', '')}"


def _contents(array: Any) -> object:
    if hasattr(array, "tobytes"):
        return array.tobytes()
    if not array.is_cpu and not array.is_inference():
        return array._version, array.data_ptr()  # Looking at it would wait for the device.
    dense = array.detach().cpu().resolve_conj().resolve_neg().contiguous()
    return dense.view(-1).view(sys.modules["torch"].uint8).numpy().tobytes()


class Reach:
    """One walk. `uses` has what is known to be done with values, and the walk adds to it."""

    def __init__(self, uses: Uses, packages: Iterable[str], enters_macros: bool) -> None:
        self._uses = uses
        self._packages = set(packages)
        self._enters_macros = enters_macros
        self.readings: dict[Slot, Reading] = {}
        self.unread: set[Slot] = set()  # Those that the code only writes.
        self.origins: dict[int, Origin] = {}  # By identity, each after its parent.
        self._reads: set[str] = set()
        self._writes: set[str] = set()
        self.iterators: list[object] = []
        self.functions: set[types.FunctionType] = set()
        self._pending: list[tuple[Any, Step]] = []
        self._done: dict[tuple[int, Step], object] = {}
        self._has_learnt = False
        self._at: object = None

    @property
    def updates(self) -> set[str]:
        """The names of what the code that was found both reads and writes."""
        return self._reads & self._writes

    def route(self, reading: Reading) -> tuple[Hashable, ...]:
        """How the walk came to a place, from a variable on. It has types, and no objects."""
        steps: list[Any] = []
        way: Reading | None = reading
        owner = reading.owner
        while owner is not None:
            steps.append((type(owner), way and (way.look, way.key, way.variable)))
            if way and way.variable:
                break
            _, owner, way = self.origins[id(owner)]
        return tuple(steps)

    def explore(self, start: Callable[[Reach], None]) -> Reach:
        """Walks from what `start` visits, until no function is found that uses anything more."""
        self._has_learnt = True
        while self._has_learnt:
            self._has_learnt, self._done, self._at = False, {}, None
            start(self)
            while self._pending:
                self._take(*self._pending.pop())
        return self

    def visit(self, value: object, steps: Iterable[Step], way: Reading | None = None) -> None:
        if value is not ABSENT and not is_inert(value):
            self._meet(value, way)
            self._pending += ((value, step) for step in steps)

    def visit_argument(self, code: types.CodeType, name: str, value: object) -> None:
        is_unused = name in code.co_varnames and not self._uses.steps.keys() & {name, "locals"}
        self.visit(value, () if is_unused else self._after(name))

    def visit_path(self, value: object, path: Iterable[Step], is_target: bool) -> None:
        """Visits only what lies along some steps. A list or dict that is a target is not read."""
        way = None
        for step in path:
            if value is ABSENT or is_inert(value):
                return
            self._meet(value, way)
            self._at, queued = value, len(self._pending)
            way = self._follow(value, step)
            if way is None:
                return
            del self._pending[queued:]
            value = way.value
        self.visit(value, [] if is_target and isinstance(value, list | dict) else [WHOLE], way)

    def visit_code(
        self, code: types.CodeType, scope: dict[str, Any], cells: Mapping[str, types.CellType]
    ) -> None:
        found = mentions(code)
        self._learn(found)
        for name in self._names_of_globals(found, scope):
            self._note(Look.ENTRY, scope, name, scope.get(name, ABSENT), self._after(name), name)
        for name in found.stored_globals:
            self._note(Look.ENTRY, scope, name, scope.get(name, ABSENT), None, name)
        for name in cells.keys() & {*code.co_freevars, *found.globals}:
            steps = self._after(name) if name in found.uses.steps else None
            self._note(Look.CELL, cells[name], None, _held(cells[name]), steps, name)
        for name in found.imports:
            with contextlib.suppress(ImportError):
                full = importlib.util.resolve_name(name, scope.get("__package__"))
                for module in {full, _package(full)} & sys.modules.keys():
                    self.visit(sys.modules[module], [WHOLE])

    @staticmethod
    def _names_of_globals(found: Mentions, scope: dict[str, Any]) -> Iterable[str]:
        if found.globals & {"globals", "eval", "exec"}:
            return [name for name in scope if not _is_dunder(name)]
        return found.globals

    def _learn(self, found: Mentions) -> None:
        self._has_learnt |= self._uses.add(found.uses)
        self._reads |= found.reads
        self._writes |= found.writes

    def _after(self, name: Step) -> Iterable[Step]:
        steps = self._uses.after(name)
        return [*steps, WHOLE] if "locals" in self._uses.steps else list(steps)

    def _note(
        self,
        look: Look,
        owner: object,
        key: object,
        value: object,
        steps: Iterable[Step] | None = (),
        variable: str | None = None,
    ) -> Reading:
        """Adds a reading, and visits its value. Without steps, the place is only written."""
        reading = Reading(look, owner, key, value, variable)
        self._meet(owner, reading if variable else None)
        if steps is not None:
            self.unread.discard(reading.slot)
            self.visit(value, steps, reading)
        elif reading.slot not in self.readings:
            self.unread.add(reading.slot)
        self.readings[reading.slot] = reading
        return reading

    def _meet(self, value: object, way: Reading | None) -> None:
        self.origins.setdefault(id(value), Origin(value, self._at, way))

    def _take(self, value: Any, step: Step) -> None:
        if (id(value), step) not in self._done:
            self._done[id(value), step] = self._at = value
            if step == WHOLE:
                self._whole(value)
            else:
                self._follow(value, step)

    def _is_followed(self, scope: Mapping[str, Any]) -> bool:
        """Whether the module with these globals is part of the user's program."""
        package = _package(scope.get("__name__"))
        if package in _OURS:
            return False
        if package in self._packages or not _is_installed(scope.get("__file__") or ""):
            return package not in sys.builtin_module_names
        modules = (
            each for each in list(scope.values()) if issubclass(type(each), types.ModuleType)
        )
        return any(map(is_inert, modules))

    # One step.

    def _follow(self, value: Any, step: Step) -> Reading | None:
        """Gives the reading if the step does nothing but fetch what is stored somewhere."""
        if value is os.getenv or value is os.environ:
            self._environment(step)
            return None
        if _package(type(value).__module__) in _OURS:
            self.visit(value, [WHOLE])
            return None
        if isinstance(step, tuple):
            return self._item(value, step)
        name = step.name if isinstance(step, Store) else step
        if name == "__dict__":
            self._has_learnt |= self._uses.add(Uses(is_reflective=True))
            self.visit(value, [WHOLE])
        elif _is_array(value):
            self._array(value, name not in _OUTLINE)
        elif name in _ADDING and is_container(value):
            self._container(value, is_read=False)
        else:
            return self._attribute(value, name, None if name is not step else self._after(name))
        return None

    def _environment(self, step: Step) -> None:
        variables = vars(os.environ)["_data"]
        if isinstance(step, tuple) and isinstance(step[0], str):
            key = os.fsencode(step[0])
            self._note(Look.ENTRY, variables, key, variables.get(key, ABSENT))
        else:
            self._container(variables)

    def _item(self, value: Any, step: Key) -> Reading | None:
        key: Any = step[0]
        if type(value) is dict:
            return self._note(Look.ENTRY, value, key, value.get(key, ABSENT), self._after(step))
        if type(value) is list and type(key) is int and 0 <= key < len(value):
            return self._note(Look.ITEM, value, key, value[key], self._after(step))
        self.visit(value, [WHOLE] if is_container(value) else [WHOLE, "get"])
        return None

    def _attribute(self, value: Any, name: str, steps: Iterable[Step] | None) -> Reading | None:
        kind, own = type(value), own_attributes(value)
        if kind is types.ModuleType and isinstance(own, dict):
            if name in own or "__getattr__" not in own:
                return self._note(Look.ENTRY, own, name, own.get(name, ABSENT), steps, name)
            self.visit(own["__getattr__"], [WHOLE])
            return self._computed(value, name, steps)
        stored = _stored(value, name)
        is_own = own.get(name, ABSENT) is stored and not issubclass(kind, type)
        if isinstance(stored, _DESCRIPTORS) and not issubclass(kind, type):
            return self._computed(value, name, steps)
        if stored is ABSENT and _inherited(kind, "__getattr__") is not ABSENT:
            if self._is_users(kind):
                self.visit(_inherited(kind, "__getattr__"), [WHOLE])
            return self._computed(value, name, steps)
        if is_own or not hasattr(type(stored), "__get__"):
            return self._note(Look.ATTRIBUTE, value, name, stored, steps)
        if steps is not None:
            self._method(value, name, stored)
        return None

    def _computed(self, value: Any, name: str, steps: Iterable[Step] | None) -> Reading | None:
        """An attribute that C or `__getattr__` provides. It may be a new object each time."""
        with contextlib.suppress(Exception):
            first = getattr(value, name, ABSENT)
            if _native.alike(first, getattr(value, name, ABSENT)):
                return self._note(Look.ATTRIBUTE, value, name, first, steps)
        self.visit(value, [WHOLE])
        return None

    def _method(self, value: Any, name: str, stored: Any) -> None:
        """A method, a property or the like: its code decides what is read of the object."""
        kind = value if isinstance(value, type) else type(value)
        if isinstance(stored, functools.cached_property):
            self._learn(Mentions(reads={name}, writes={name}))
        if isinstance(own := own_attributes(value), dict) and not isinstance(stored, property):
            self._note(Look.ENTRY, own, name, ABSENT)
        function = _function_of(stored)
        if not isinstance(function, types.FunctionType):
            self.visit(value, [WHOLE])
            self.visit(function, [WHOLE])
            return
        if isinstance(stored, classmethod):
            self._note(Look.PROBE, kind, functools.partial(_inherited, name=name), stored)
        elif getattr(kind, name, None) in (stored, function):
            self._note(Look.ATTRIBUTE, kind, name, getattr(kind, name))
        code = function.__code__
        uses = self._enter(function)
        if "super" in uses.steps:
            for base in kind.__mro__:
                for each in map(_function_of, map(vars(base).get, uses.attributes)):
                    if isinstance(each, types.FunctionType):
                        self._enter(each)
        if "super" in uses.steps or not code.co_argcount:
            self.visit(value, [WHOLE])
        elif not isinstance(stored, staticmethod):
            self.visit(value, uses.steps.get(code.co_varnames[0], ()))

    def _enter(self, method: types.FunctionType) -> Uses:
        """Whoever wrote it, it reads its object."""
        self._learn(found := mentions(method.__code__))
        self.visit(method, [WHOLE])
        return found.uses

    # All of a value.

    def _whole(self, value: Any) -> None:
        kind = type(value)
        if value is os.getenv or value is os.environ:
            self._environment(WHOLE)
        elif kind is types.FunctionType:
            self._function(value)
        elif kind in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType):
            self.visit(getattr(value, "__func__", None), [WHOLE])
            if not isinstance(value.__self__, types.ModuleType):
                self.visit(value.__self__, [WHOLE])
        elif kind is functools.partial:
            self.visit((value.func, value.args, value.keywords), [WHOLE])
        elif kind in (operator.attrgetter, operator.methodcaller):
            self._has_learnt |= self._uses.add(Uses(is_reflective=True))
        elif kind is weakref.ref:
            self.visit(value(), [WHOLE])
        elif kind is types.MappingProxyType:
            self._note(Look.PROBE, value, _items, items := _items(value))
            self.visit(items, [WHOLE])
        elif _is_array(value):
            self._array(value, True)
        elif _package(kind.__module__) in (*_OURS, "functools"):
            self.visit(tuple(_functions_in(value)), [WHOLE])
        else:
            if issubclass(kind, Iterator):
                self.iterators.append(value)
            if is_container(value):
                self._container(value)
            if kind.__dictoffset__ or not _is_built_in(kind):
                self._object(value)

    def _function(self, function: types.FunctionType) -> None:
        is_ours = _package(function.__globals__.get("__name__")) in _OURS
        if self._enters_macros or not is_ours:
            self.visit(vars(function).get("__wrapped__"), [WHOLE])
        if not self._is_followed(function.__globals__):
            for held in map(_held, () if is_ours else function.__closure__ or ()):
                self.visit(held, [WHOLE] * isinstance(held, types.FunctionType))  # It may wrap one.
            return
        code = function.__code__
        self.functions.add(function)
        self._note(Look.ATTRIBUTE, function, "__code__", code)
        for name in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, name):
                self._note(Look.ATTRIBUTE, function, name, defaults, [WHOLE])
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        self.visit_code(code, function.__globals__, cells)

    def _array(self, array: Any, is_read: bool) -> None:
        for probe in (_outline, _contents) if is_read else (_outline,):
            with contextlib.suppress(Exception):  # It has no values, or is no dense array.
                self._note(Look.PROBE, array, probe, probe(array))

    def _container(self, value: Any, is_read: bool = True) -> None:
        whole, nothing = ([WHOLE], ()) if is_read else (None, None)
        if isinstance(value, list):
            self._note(Look.LENGTH, value, None, list.__len__(value), nothing)
            for index, item in enumerate(list.copy(value) if is_read else ()):
                self._note(Look.ITEM, value, index, item, whole)
            return
        members = tuple(value)
        if not isinstance(value, tuple | frozenset):
            self._note(Look.MEMBERS, value, None, members, nothing)
        for member in members if is_read else ():
            self.visit(member, [WHOLE])
        for key, item in list(dict.items(value)) if isinstance(value, dict) else ():
            self._note(Look.ENTRY, value, key, item, whole)

    def _object(self, value: Any) -> None:
        """Any code may meet it: so all attributes that any mentions, and Python's own hooks."""
        is_class, own = isinstance(value, type), own_attributes(value)
        kinds = (value if is_class else type(value)).__mro__
        kinds = [kind for kind in kinds if not _is_built_in(kind)]
        if is_class and not any(map(self._is_users, kinds)):
            return
        names = {*own, *(name for kind in kinds for name in vars(kind)), *self._uses.probed}
        if "__getattr__" in names and not is_class:
            names.update(dir(value))
        is_open = self._uses.is_reflective or isinstance(value, types.SimpleNamespace)
        if isinstance(value, types.ModuleType):
            is_open &= self._is_followed(own)

        def is_wanted(name: str) -> bool:
            if name in self._uses.attributes:
                return name != "__dict__"
            stored = _stored(value, name)
            if (
                not _is_dunder(name) and name != "forward"
            ):  # That is `__call__` for torch's modules.
                return is_open and (name in own or not callable(stored))
            if not isinstance(stored, types.FunctionType) or isinstance(value, enum.Enum):
                return False
            if name in _HOUSEKEEPING or (name in _CONSTRUCTION and not is_class):
                return False
            return name in _PROTOCOLS or self._is_followed(stored.__globals__)

        self.visit(value, [name for name in names if is_wanted(name)])
        if isinstance(own, dict) and not isinstance(value, types.ModuleType):
            self.visit(value, map(Store, own))
            self._note(Look.MEMBERS, own, None, tuple(own), () if is_open else None)

    def _is_users(self, kind: type) -> bool:
        module = sys.modules.get(kind.__module__)
        return module is None or self._is_followed(vars(module))


def _function_of(descriptor: object) -> object:
    parts = (getattr(descriptor, part, None) for part in ("fget", "__func__", "func"))
    return next(filter(callable, parts), descriptor)


def _held(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _items(mapping: Mapping[Any, Any]) -> tuple[Any, ...]:
    return tuple(mapping.items())


def _is_array(value: object) -> bool:
    kind = type(value)
    is_buffer = hasattr(kind, "tobytes") and hasattr(kind, "__setitem__")
    return hasattr(kind, "__dlpack__") or is_buffer


def is_container(value: object) -> bool:
    return issubclass(
        type(value), list | tuple | dict | set | frozenset | collections.deque | bytearray
    )
