"""Where and when traced code bound each of its names."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from tilewright.language._state import Scope


@dataclasses.dataclass
class Binding:
    value: Any
    scope: Scope
    control: Scope  # The innermost scope that is not a kernel, whose body always runs.
    line: int
    time: int
    shadows: bool  # The name had another value before `control` began.
    hides: Binding | None = None  # A buffer's, which the name has again when `control` ends.
    read_in: set[Scope] = dataclasses.field(default_factory=set)  # Loops begun since.
    read_at: set[Scope] = dataclasses.field(default_factory=set)  # The innermost in those.

    @property
    def in_force(self) -> Binding:
        return self.hides if self.hides and not self.control.is_open else self


class Call:
    """The bindings of one call of a function or a macro. `running` has those under way."""

    def __init__(self, running: Sequence[Call]) -> None:
        self._running = running
        self._bindings: dict[str, Binding] = {}

    def birth(self, name: str, value: Any) -> int | None:
        binding = self._find(name, value)
        return None if binding is None else binding.time

    def _find(self, name: str, value: Any) -> Binding | None:
        """A macro may read the names of the function in which it is defined."""
        for call in reversed(self._running):
            binding = call._bindings.get(name)
            if binding is not None and binding.value is value:
                return binding
            if binding is not None and call is self:
                break
        return None
