"""What the names in a traced function mean.

The body runs once, as Python. So a name that is rebound under run-time control flow would seem
rebound always, and one that is updated in a loop would be updated once. Both are caught here.
"""

from __future__ import annotations

import dataclasses
from typing import Any

from tilewright._errors import CompileError
from tilewright._native import alike
from tilewright.language import _trace
from tilewright.language._buffers import Buffer, Slice, Variable
from tilewright.language._reach import is_inert
from tilewright.language._state import ADVICE, Access
from tilewright.language._uses import Step
from tilewright.language._values import Expr, node, plain


@dataclasses.dataclass
class _Binding:
    value: Any
    scope: _trace.Scope
    control: _trace.Scope  # The innermost scope that is not a kernel, whose body always runs.
    line: int
    time: int
    shadows: bool  # The name had another value before `control` began.
    read_in: set[_trace.Scope] = dataclasses.field(default_factory=set)  # Loops begun since.


class Names:
    """The names of one call of a traced function or macro."""

    def __init__(self, trace: _trace.Trace) -> None:
        self._trace = trace
        self._bindings: dict[str, _Binding] = {}

    def read(
        self, name: str, value: Any, path: tuple[Step, ...] = (), is_target: bool = False
    ) -> Any:
        """Checks that `value`, which Python found under `name`, is what the name means here.

        `path` has the attributes and keys that are taken of it at once. What they lead to is read,
        unless it is a container that is assigned into.
        """
        self._check_binding(name, value)
        state = self._trace.state
        if not state.is_idle:
            state.read_variable(name, value, lambda: Access(name, *_trace.location()))
            if not is_inert(value):
                access = Access(name, *_trace.location())
                for reading in state.read(access, value, path, is_target, self.birth):
                    self._check_binding(str(reading.variable), reading.value)
        return value

    def birth(self, name: str, value: Any) -> int | None:
        binding = self._find(name, value)
        return None if binding is None else binding.time

    def _check_binding(self, name: str, value: Any) -> None:
        binding = self._find(name, value)
        if binding is None:
            return
        if binding.shadows and not binding.control.is_open:
            raise CompileError(
                f"'{name}' is read here, but was rebound on line {binding.line} inside a "
                f"run-time {binding.control.kind} that has ended; {ADVICE}"
            )
        if not binding.scope.is_open and isinstance(value, Expr) and value._node.constant is None:
            raise CompileError(
                f"'{name}' was bound on line {binding.line}, and ended with the run-time "
                f"{binding.scope.kind} around it; {ADVICE}"
            )
        loops = (s for s in self._trace.scopes if s.kind == "loop")
        binding.read_in.update(loop for loop in loops if loop.began > binding.time)

    def assign(self, name: str, value: Any) -> Any:
        """Does `name = value`, and returns what Python is to keep under the name."""
        self._trace.target_name = None
        if self.is_new_variable(value):
            self._trace.new_variables = [v for v in self._trace.new_variables if v is not value]
            return self.bind(name, value)
        old = self._bindings.get(name)
        variable = old.value if old is not None and old.scope.is_open else None
        if isinstance(variable, Variable) and not isinstance(value, Buffer):
            variable._store(value)
            return variable
        return self.bind(name, self.snapshot(name, value))

    def is_new_variable(self, value: object) -> bool:
        """Whether `value` was allocated by the right side that is now being assigned."""
        return any(value is new for new in self._trace.new_variables)

    def snapshot(self, name: str, value: Any) -> Any:
        """What `value` is at this point, whatever is stored later."""
        if isinstance(value, Expr):
            return plain(self._trace.builder.snapshot(name, node(value)))
        if isinstance(value, Slice):
            return Slice(value._of, self._trace.builder.snapshot_view(name, value._view))
        return value

    def bind(self, name: str, value: Any) -> Any:
        """Makes `name` stand for `value` itself."""
        scopes = self._trace.scopes
        old = self._bindings.get(name)
        if old is not None and old.scope.is_open and alike(old.value, value):
            return old.value
        if old is not None and any(loop.is_open for loop in old.read_in):
            raise CompileError(
                f"'{name}' is rebound in a run-time loop that has read it, but the next turn "
                f"would not see the new value; {ADVICE}"
            )
        control = next(scope for scope in reversed(scopes) if scope.kind != "kernel")
        shadows = old is not None and (
            old.shadows or (old.control is not control and not alike(old.value, value))
        )
        line = _trace.location()[1]
        binding = _Binding(value, scopes[-1], control, line, self._trace.tick(), shadows)
        for names in self._trace.calls:
            if old is not None and names._bindings.get(name) is old:
                names._bindings[name] = binding
        self._bindings[name] = binding
        return value

    def adopt(self, name: str, value: Any) -> None:
        """Shares the binding of a name that is declared `nonlocal`."""
        outermost = self._trace.scopes[0]
        self._bindings[name] = self._find(name, value) or _Binding(
            value, outermost, outermost, _trace.location()[1], 0, False
        )

    def _find(self, name: str, value: Any) -> _Binding | None:
        """A macro may read the names of the function in which it is defined."""
        for names in reversed(self._trace.calls):
            binding = names._bindings.get(name)
            if binding is not None and binding.value is value:
                return binding
            if binding is not None and names is self:
                break
        return None
