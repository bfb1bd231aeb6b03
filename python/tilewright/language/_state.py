"""Python's own objects under run-time control flow.

The body of a run-time branch or loop runs once, as Python. So a list, a dict or any other object
that it changes would seem changed always, and exactly once. Such a body can get at an older object
only by reading a name, so all that lies behind a name is watched from then on. A place that has
changed when the branch or loop ends is spoilt until it is assigned to, and may not be read.
A helper may fill an empty place, though, if `_memos` finds that this makes no difference.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from tilewright import _native
from tilewright._errors import CompileError
from tilewright._native import Look
from tilewright.language._reach import ABSENT, Reach, Reading, Slot, own_attributes, record_of
from tilewright.language._uses import ITEMS, REFLECTION, Step, Uses

ADVICE = "for a value that changes at run time, use T.alloc_var"

Birth = Callable[[str, object], int | None]
"""When a name that has this value was bound, if traced code bound it."""


Head = Mapping[Hashable, Callable[[object], None]]
"""A head start: for some places, what fills them in their owner when they are first met."""


class Unsettled(CompileError):
    """A trace with a head start has gone on to change a place that its loop reads."""


class Access(NamedTuple):
    name: str
    filename: str
    line: int


@dataclasses.dataclass
class Fill:
    """What a helper has put into a place that was empty when a branch or loop began."""

    place: Hashable  # The same in another trace of the function.
    reading: Reading
    access: Access
    kind: str
    after: dict[Any, object]  # By key.
    is_met_again: bool

    @property
    def before(self) -> dict[Any, object]:
        was = ABSENT if self.reading.look is Look.MEMBERS else self.reading.value
        return dict.fromkeys(self.after, was)

    def put(self, owner: Any, entries: Mapping[Any, object]) -> None:
        for key, value in entries.items():
            if self.reading.look is Look.CELL:
                key = "cell_contents"
            if self.reading.look in (Look.ATTRIBUTE, Look.CELL):
                plain: Any = type if isinstance(owner, type) else object
                plain.__setattr__(owner, key, value)
                if value is ABSENT:
                    plain.__delattr__(owner, key)
            else:
                owner[key] = value
                if value is ABSENT:
                    del owner[key]

    def error(self) -> CompileError:
        later = "the next iteration" if self.kind == "loop" else "what follows"
        return CompileError(
            f"{_what(self.access.name, self.reading)} marks a first time in a run-time "
            f"{self.kind}, but {later} would not see that as Python does; {ADVICE}",
            *self.access[1:],
        )


@dataclasses.dataclass
class Watch:
    """What a run-time branch or loop has met of the objects that are older than it."""

    before: dict[Slot, tuple[Reading, Access]] = dataclasses.field(default_factory=dict)
    carried: dict[Slot | str, Access] = dataclasses.field(default_factory=dict)  # Old values read.
    assigned: set[Slot] = dataclasses.field(default_factory=set)
    respoilt: set[Slot] = dataclasses.field(default_factory=set)
    memos: set[Slot] = dataclasses.field(default_factory=set)  # One call reads and writes each.
    met: dict[Reach, int] = dataclasses.field(default_factory=dict)
    places: dict[Slot, Hashable] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(eq=False)
class Scope:
    """A run-time branch, loop or kernel, or the function itself."""

    kind: str
    began: int
    is_in_kernel: bool = False
    is_open: bool = True
    has_else: bool = False
    watch: Watch = dataclasses.field(default_factory=Watch)


class _Spoilt(NamedTuple):
    reading: Reading  # As the scope left it.
    kind: str
    line: int


_LOOKS: dict[Look, Callable[[Any, Any], object]] = {
    Look.ATTRIBUTE: getattr,
    Look.CELL: lambda cell, _: cell.cell_contents,
    Look.ENTRY: lambda owner, key: dict.get(owner, key, ABSENT),
    Look.ITEM: list.__getitem__,
    Look.LENGTH: lambda owner, _: len(owner),
    Look.MEMBERS: lambda owner, _: tuple(owner),
    Look.PROBE: lambda owner, probe: probe(owner),
}


def _now(reading: Reading) -> Reading:
    try:
        return reading._replace(value=_LOOKS[reading.look](reading.owner, reading.key))
    except (AttributeError, IndexError, ValueError):
        return reading._replace(value=ABSENT)


def _is_cumulative(reading: Reading) -> bool:
    """Whether a change builds on what was there, so that doing it twice is not doing it once."""
    return reading.look is Look.LENGTH or isinstance(reading.owner, collections.deque | bytearray)


def _is_entry(reading: Reading) -> bool:
    return reading.look not in (Look.LENGTH, Look.MEMBERS, Look.PROBE)


def _names(reading: Reading) -> set[object]:
    """What code may call the place. An object's attributes are also the entries of a dict."""
    if reading.variable or reading.look is Look.ATTRIBUTE:
        return {reading.variable or reading.key}
    return {ITEMS, reading.key}


def _is_run_time(value: object) -> bool:
    return isinstance(own_attributes(value).get("_node"), _native.Expr)


def _has_room(reading: Reading) -> bool:
    if reading.look is Look.MEMBERS:
        return isinstance(reading.owner, dict)
    return _is_entry(reading) and (reading.value is ABSENT or reading.value is None)


def _is_filled(old: Reading, new: Reading) -> bool:
    """Whether the change is one that a function might make to remember a compile-time result."""
    if old.look is Look.MEMBERS:
        added = new.value[len(old.value) :]
        return bool(added) and not any(_is_run_time(old.owner[key]) for key in added)
    return not _is_run_time(new.value)


def _what(name: str, reading: Reading) -> str:
    if reading.variable:
        return f"'{name}'" if reading.variable == name else f"'{reading.variable}' (by '{name}')"
    if reading.look is Look.ATTRIBUTE:
        return f"the attribute '{reading.key}' (by '{name}')"
    return f"a {type(reading.owner).__name__} (by '{name}')"


class State:
    """That of one trace, whose open scopes are `scopes`."""

    def __init__(self, scopes: list[Scope], package: str, head: Head) -> None:
        self._scopes, self._package, self._head = scopes, package, head
        self.fills: list[Fill] = []
        self._namesakes: collections.Counter[Hashable] = collections.Counter()
        self.is_idle = True  # Until the first branch or loop.
        self._uses = Uses()
        self._births: dict[int, tuple[int, object]] = {}
        self._walks: dict[Hashable, tuple[Reach, list[Reading], _native.Record]] = {}
        self._spoilt: dict[Slot, _Spoilt] = {}
        self._spoilings = 0
        self._spoilt_variables: dict[str, Slot] = {}

    @property
    def _watching(self) -> list[Scope]:
        return [scope for scope in self._scopes if scope.kind in ("branch", "loop")]

    def read_variable(self, name: str, value: object, where: Callable[[], Access]) -> None:
        """A plain function may have assigned to it, as a `nonlocal` or a `global`."""
        slot = self._spoilt_variables.get(name)
        if slot and (spoilt := self._spoilt.get(slot)):
            self._refuse_if_spoilt(spoilt.reading._replace(value=value), name)
        for scope in self._watching:
            if scope.kind == "loop" and name not in scope.watch.carried:
                scope.watch.carried[name] = where()

    def read(
        self, access: Access, value: object, path: Sequence[Step], is_target: bool, birth: Birth
    ) -> list[Reading]:
        """Notes the use of a name, and gives the variables that are read behind it."""
        self._uses.is_reflective |= access.name in REFLECTION
        reach, variables = self._walk(value, path, is_target)
        met = self._scopes[-1].watch.met
        if met.get(reach) == self._spoilings:
            return variables
        met[reach] = self._spoilings
        root = birth(access.name, value) or 0
        births = {each: self._birth(each, reach, root, birth) for each in reach.origins}
        for iterator in reach.iterators:
            for scope in self._watching:
                if births[id(iterator)] < scope.began:
                    raise CompileError(
                        f"an iterator (by '{access.name}') is used in a run-time {scope.kind} that "
                        f"is traced once, whether it runs or not and however often; {ADVICE}"
                    )
        if self._name_places(reach, births, access):
            return self.read(access, value, path, is_target, birth)
        for fill in self.fills:
            fill.is_met_again |= fill.reading.slot in reach.readings
        read = [each for slot, each in reach.readings.items() if slot not in reach.unread]
        for reading in read if self._spoilt else ():
            self._refuse_if_spoilt(reading, access.name)
        updates = reach.updates
        for scope in self._watching:
            for reading in reach.readings.values():
                if births[id(reading.owner)] < scope.began:
                    self._watch(scope.watch, reading, access, reading.slot not in reach.unread)
                    if not _names(reading).isdisjoint(updates):
                        scope.watch.memos.add(reading.slot)
        if path[-1:] == ("clear",):
            for slot in reach.unread:
                self._assigned(slot)
        return variables

    def _name_places(self, reach: Reach, births: Mapping[int, int], access: Access) -> bool:
        """Names those with room that are new to a scope, and says whether any had a head start."""
        has_changed = False
        for reading in filter(_has_room, reach.readings.values()):
            for scope in self._watching:
                slot = reading.slot
                if slot not in scope.watch.places and births[slot[0]] < scope.began:
                    name: Any = access, reach.route(reading)
                    self._namesakes[name] += 1
                    place = scope.watch.places[slot] = name, self._namesakes[name]
                    if fill := self._head.get(place):
                        fill(reading.owner)
                        has_changed = True
        return has_changed

    def assign(self, access: Access, container: list[Any] | dict[Any, Any], key: Any) -> None:
        """Notes that `container[key]` is about to be assigned to."""
        if isinstance(container, dict):
            places = [(Look.MEMBERS, None), (Look.ENTRY, key)]
        else:
            chosen = range(len(container))[key]
            several = isinstance(chosen, range)
            places = [(Look.ITEM, i) for i in (chosen if isinstance(chosen, range) else [chosen])]
            places += [(Look.LENGTH, None)] * several
        for look, part in places:
            reading = _now(Reading(look, container, part, ABSENT))
            for scope in self._watching:
                if self._births.get(id(container), (0, None))[0] < scope.began:
                    scope.watch.before.setdefault(reading.slot, (reading, access))
                    scope.watch.memos.discard(reading.slot)
            if _is_entry(reading):
                self._assigned(reading.slot)

    def close(self, scope: Scope, birth: Birth) -> None:
        watch = scope.watch
        if not watch.before:
            return
        changed = record_of(reading for reading, _ in watch.before.values()).changes()
        changed += (watch.before[slot][0] for slot in watch.respoilt & watch.before.keys())
        for old in changed:
            new, access = _now(old), watch.before[old.slot][1]
            if old.look is Look.CELL and birth(str(old.variable), new.value) is not None:
                continue  # Traced code has rebound it, and `Names` sees to that.
            if old.key == "__code__":
                continue  # `_identities` has been at it.
            is_memo = old.slot in watch.memos and old.slot in watch.places and _has_room(old)
            if is_memo and _is_filled(old, new):
                keys = new.value[len(old.value) :] if old.look is Look.MEMBERS else ()
                after = {key: old.owner[key] for key in keys} or {old.key: new.value}
                place, is_loop = watch.places[old.slot], scope.kind == "loop"
                self.fills.append(Fill(place, old, access, scope.kind, after, is_loop))
                continue
            length = watch.before.get((id(old.owner), Look.LENGTH, None))
            if old.look is Look.ITEM and length and old.key >= length[0].value:
                continue  # It was appended, and the length tells whether it is still there.
            carried = watch.carried.get(old.slot) or watch.carried.get(old.variable or "")
            if carried and scope.kind == "loop":
                raise (Unsettled if self._head else CompileError)(
                    f"{_what(carried.name, old)} is read here and changed in a run-time loop, but "
                    f"the next iteration would not see the change; {ADVICE}",
                    carried.filename,
                    carried.line,
                )
            self._spoil(old, new, scope.kind, access.line)

    def _spoil(self, old: Reading, new: Reading, kind: str, line: int) -> None:
        spoilt = [new]
        if old.look is Look.MEMBERS and isinstance(old.owner, dict):
            keys = set(old.value) ^ set(new.value)
            spoilt += (_now(Reading(Look.ENTRY, old.owner, key, ABSENT)) for key in keys)
        elif old.look is Look.ENTRY and (old.value is ABSENT or new.value is ABSENT):
            spoilt.append(_now(Reading(Look.MEMBERS, old.owner, None, ABSENT)))
        elif old.look is Look.LENGTH:
            added = range(old.value, new.value)
            spoilt += (_now(Reading(Look.ITEM, old.owner, index, ABSENT)) for index in added)
        self._spoilt.update((each.slot, _Spoilt(each, kind, line)) for each in spoilt)
        self._spoilings += 1
        if old.variable:
            self._spoilt_variables[old.variable] = old.slot

    def _refuse_if_spoilt(self, reading: Reading, name: str) -> None:
        spoilt = self._spoilt.get(reading.slot)
        if not spoilt and reading.look is Look.ATTRIBUTE:  # It may have been added.
            spoilt = self._spoilt.get((id(own_attributes(reading.owner)), Look.ENTRY, reading.key))
        if spoilt and (not _is_entry(reading) or spoilt.reading.value is reading.value):
            raise CompileError(
                f"{_what(name, reading)} is read here, but was changed inside a run-time "
                f"{spoilt.kind} that has ended (see line {spoilt.line}); {ADVICE}"
            )

    def _assigned(self, slot: Slot) -> None:
        was_spoilt = self._spoilt.pop(slot, None) is not None
        for scope in self._watching:
            scope.watch.assigned.add(slot)
            if was_spoilt:
                scope.watch.respoilt.add(slot)

    @staticmethod
    def _watch(watch: Watch, reading: Reading, access: Access, is_read: bool) -> None:
        first = watch.before.setdefault(reading.slot, (reading, access))[0]
        is_old = _is_cumulative(reading) or _native.alike(first.value, reading.value)
        if is_read and is_old and reading.slot not in watch.assigned:
            watch.carried.setdefault(reading.slot, access)

    def _walk(
        self, value: object, path: Sequence[Step], is_target: bool
    ) -> tuple[Reach, list[Reading]]:
        """What lies behind a name, and the variables of closures that are read among that."""
        key = id(value), path, is_target, len(self._uses.attributes), self._uses.is_reflective
        if key not in self._walks or not self._walks[key][2].holds():
            reach = Reach(self._uses, [self._package], enters_macros=False)
            reach.explore(lambda _: reach.visit_path(value, path, is_target))
            read = (each for slot, each in reach.readings.items() if slot not in reach.unread)
            variables = [each for each in read if each.look is Look.CELL]
            self._walks[key] = reach, variables, record_of(reach.readings.values())
        return self._walks[key][:2]

    def _birth(self, identity: int, reach: Reach, root: int, birth: Birth) -> int:
        """When an object came to be, as closely as tells which scopes are younger."""
        if identity not in self._births:
            value, parent, way = reach.origins[identity]
            if way is not None and way.variable:
                time = birth(way.variable, way.value) if way.look is Look.CELL else 0
            else:
                time = None
            if time is None:
                time = root if parent is None else self._birth(id(parent), reach, root, birth)
            for scope in self._watching if way is not None and way.value is value else ():
                old = way and scope.watch.before.get(way.slot)
                if old and old[0].value is not value:
                    time = max(time, scope.began)
            self._births[identity] = time, value
        return self._births[identity][0]
