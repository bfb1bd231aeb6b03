"""What the names in a traced function mean.

The body runs once, as Python. So a name that is rebound under run-time control flow would seem
rebound always, and one that is updated in a loop would be updated once. Both are caught here.
"""

from __future__ import annotations

from typing import Any

from tilewright import _native
from tilewright._errors import CompileError
from tilewright._native import alike
from tilewright.language import _trace
from tilewright.language._bindings import Binding, Call
from tilewright.language._buffers import Assignable, Buffer, Slice
from tilewright.language._identities import Helpers, is_run_time
from tilewright.language._reach import is_inert
from tilewright.language._state import ADVICE, Access, Scope
from tilewright.language._uses import Step
from tilewright.language._values import Expr, Vector, node, plain


class Formula(Expr):
    """An expression that is computed anew at each use, even under a name."""

    def __init__(self, expression: _native.Expr) -> None:
        super().__init__(expression)
        self._made = None


class Names(Call):
    """The names of one call of a traced function or macro."""

    def __init__(self, trace: _trace.Trace) -> None:
        super().__init__(trace.calls)
        self._trace = trace
        self._helpers = trace.part(Helpers)

    def read(
        self, name: str, value: Any, path: tuple[Step, ...] = (), is_target: bool = False
    ) -> Any:
        """Checks that `value`, which Python found under `name`, is what the name means here.

        `path` has the attributes and keys that are taken of it at once. What they lead to is read,
        unless it is a container that is assigned into.
        """
        binding = self._find(name, value)
        if binding is not None:
            self._check(name, binding.in_force)
            value = binding.in_force.value
        state = self._trace.state
        if not state.is_idle:
            state.read_variable(name, value, lambda: Access(name, *_trace.location()))
        if not is_inert(value):
            self._helpers.meet(value, path)
            if not state.is_idle:
                access = Access(name, *_trace.location())
                for reading in state.read(access, value, path, is_target, self.birth):
                    if binding := self._find(str(reading.variable), reading.value):
                        self._check(str(reading.variable), binding)
        return value

    def _check(self, name: str, binding: Binding) -> None:
        if binding.shadows and not binding.control.is_open:
            raise CompileError(
                f"'{name}' is read here, but was rebound on line {binding.line} inside a "
                f"run-time {binding.control.kind} that has ended; {ADVICE}"
            )
        if not binding.scope.is_open and is_run_time(binding.value):
            raise CompileError(
                f"'{name}' was bound on line {binding.line}, and ended with the run-time "
                f"{binding.scope.kind} around it; {ADVICE}"
            )
        scopes = self._trace.scopes
        if loops := [s for s in scopes if s.kind == "loop" and s.began > binding.time]:
            binding.read_in.update(loops)
            binding.read_at.add(scopes[-1])

    def assign(self, name: str, value: Any) -> Any:
        """Does `name = value`, and returns what Python is to keep under the name."""
        self._trace.target_name = None
        if self.is_new_variable(value):
            self._trace.new_variables = [v for v in self._trace.new_variables if v is not value]
            return self.bind(name, value)
        old = self._bindings.get(name)
        variable = old.value if old is not None and old.scope.is_open else None
        if isinstance(variable, Assignable) and not isinstance(value, Buffer):
            variable._store(value)
            return variable
        return self.bind(name, self.snapshot(name, value))

    def is_new_variable(self, value: object) -> bool:
        """Whether `value` was allocated by the right side that is now being assigned."""
        return any(value is new for new in self._trace.new_variables)

    def snapshot(self, name: str, value: Any) -> Any:
        """What `value` is at this point, whatever is stored later."""
        if isinstance(value, Expr) and not isinstance(value, Formula):
            kept = plain(self._trace.builder.snapshot(name, node(value)))
            if is_run_time(kept) and not kept._node.same_as(value._node):
                kept._definition = value
            return kept
        if isinstance(value, Vector):
            return Vector(self.snapshot(name, lane) for lane in value._lanes())
        if isinstance(value, Slice):
            return Slice(value._of, self._trace.builder.snapshot_view(name, value._view))
        return value

    def bind(self, name: str, value: Any) -> Any:
        """Makes `name` stand for `value` itself."""
        scopes = self._trace.scopes
        last = self._bindings.get(name)
        old = last and last.in_force
        if old is not None and old is last and old.scope.is_open and alike(old.value, value):
            return old.value
        control = next(scope for scope in reversed(scopes) if scope.kind != "kernel")
        hides = old and self._hidden(old, value, control)
        if old is not None and old is not hides and any(loop.is_open for loop in old.read_in):
            message = (
                f"'{name}' is rebound in a run-time loop that has read it, but the next iteration "
                f"would not see the new value; {ADVICE}"
            )
            if not self._is_reuse(old, value, control):
                raise CompileError(message)
            _trace.warn(message)
        shadows = old is not None and (
            old.shadows or (old.control is not control and not alike(old.value, value))
        )
        line = _trace.location()[1]
        binding = Binding(value, scopes[-1], control, line, self._trace.tick(), shadows, hides)
        for names in self._trace.calls:
            if last is not None and names._bindings.get(name) is last:
                names._bindings[name] = binding
        self._bindings[name] = binding
        return value

    @staticmethod
    def _hidden(old: Binding, value: object, control: Scope) -> Binding | None:
        """A scalar cannot be the next value of an outer buffer, so it only borrows the name."""
        if not isinstance(value, Expr | int | float):
            return None
        if old.hides and old.control is control:
            return old.hides
        return old if isinstance(old.value, Buffer) and old.control is not control else None

    @staticmethod
    def _is_reuse(old: Binding, value: object, control: Scope) -> bool:
        """Whether two separate parts of a loop's body seem merely to have picked the same name."""
        is_apart = control not in old.read_in and not any(scope.is_open for scope in old.read_at)
        return is_apart and is_run_time(old.value) and is_run_time(value)

    def adopt(self, name: str, value: Any) -> None:
        """Shares the binding of a name that is declared `nonlocal`."""
        outermost = self._trace.scopes[0]
        self._bindings[name] = self._find(name, value) or Binding(
            value, outermost, outermost, _trace.location()[1], 0, False
        )
