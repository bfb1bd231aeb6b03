"""What the statements of a rewritten function do. `_rewrite` says which calls they become."""

from __future__ import annotations

import functools
import inspect
import numbers
from collections.abc import Callable, Mapping, Set, ValuesView
from typing import Any

from tilewright import _native
from tilewright._errors import CompileError
from tilewright.language import _trace
from tilewright.language._buffers import Assignable, value_now
from tilewright.language._debugging import device_assert
from tilewright.language._dtype_names import is_float
from tilewright.language._identities import identical, is_condition, is_run_time
from tilewright.language._launch import Kernel
from tilewright.language._loops import Expansion, Loop, serial
from tilewright.language._math import if_then_else
from tilewright.language._names import Names
from tilewright.language._parameters import EagerPass
from tilewright.language._state import Access
from tilewright.language._values import Expr, Lanewise, Vector, node

Delayed = Callable[[], Any]

_NO_NUMBERS = type(None), str, bytes, tuple


class _Branch:
    """An `if`. With a compile-time condition, only one arm is traced and no scope opens."""

    def __init__(self, trace: _trace.Trace, condition: Any) -> None:
        self._trace = trace
        self._known = None if is_run_time(condition) else bool(condition)
        if self._known is None:
            trace.builder.begin_if(node(condition))
            trace.open("branch")

    def then(self) -> bool:
        return self._known is not False

    def otherwise(self) -> bool:
        if self._known is None:
            self._trace.close()
            self._trace.builder.begin_else()
            self._trace.open("branch")
        return self._known is not True

    def end(self) -> None:
        if self._known is None:
            self._trace.end()


class _Truth(type):
    """The pattern `True` or `False`, which Python would match by identity."""

    value: bool

    def __instancecheck__(cls, subject: object) -> bool:
        if is_condition(subject):
            return bool(subject) == cls.value
        return subject is cls.value


class _Container:
    """A Python list or dict as the target of an assignment, which stores to a variable in it."""

    def __init__(self, items: list[Any] | dict[Any, Any], names: Names) -> None:
        self._items = items
        self._names = names

    def _note_change(self, key: Any) -> None:
        state = _trace.current().state
        if not state.is_idle:
            state.assign(Access("", *_trace.location()), self._items, key)

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        old = self._items.get(key) if isinstance(self._items, dict) else self._items[key]
        if isinstance(old, Assignable) and not self._names.is_new_variable(value):
            old._store(value)
        else:
            self._note_change(key)
            self._items[key] = value


class Statements(Names):
    """One call of a rewritten function."""

    true, false = (_Truth(str(value), (), {"value": value}) for value in (True, False))

    def __init__(self, trace: _trace.Trace) -> None:
        super().__init__(trace)
        self._depth = len(trace.scopes)

    def run(self, function: Callable[..., Any], arguments: inspect.BoundArguments) -> Any:
        for name, value in arguments.arguments.items():
            self.bind(name, value)
        self._trace.calls.append(self)
        self._helpers.note_traced(function.__code__)
        try:
            result = function(self, *arguments.args, **arguments.kwargs)
            self.require_depth(self._depth)
            return result
        finally:
            self._trace.calls.pop()

    # Assignments.

    def expect(self, name: str | None) -> None:
        self._trace.target_name = name
        self._trace.new_variables = []

    def name_next(self, name: str) -> None:
        """Names the buffer, if any, that the next item of a tuple allocates."""
        self._trace.target_name = name

    def freeze(self, value: Any, names: tuple[str, ...]) -> Any:
        """Takes all of a right side before any of it is assigned, so that a swap is one."""
        if isinstance(value, tuple | list):
            fitting = names if len(names) == len(value) else ("value",) * len(value)
            items = [self.freeze(item, (name,)) for item, name in zip(value, fitting, strict=True)]
            return value if all(a is b for a, b in zip(items, value, strict=True)) else tuple(items)
        if self.is_new_variable(value):
            return value
        if isinstance(value, Expr):
            return Expr(self._trace.builder.snapshot(names[0] if names else "value", node(value)))
        return value_now(value)

    def rebind(self, /, **values: Any) -> bool:
        """Notes names that a `def`, an `import`, a `case` or the like has just bound."""
        for name, value in values.items():
            self.bind(name, value)
        return True

    def container(self, value: Any) -> Any:
        return _Container(value, self) if isinstance(value, list | dict) else value

    def annotate(self, name: str, value: Any, annotation: Any) -> Any:
        eager = self._trace.part(EagerPass)
        if self is not self._trace.calls[0] or not eager.awaits(name):
            return value
        self._bindings.pop(name)
        return self.bind(name, eager.declare(name, annotation))

    # Expressions that Python would evaluate lazily.

    def _only_if(self, condition: Any, delayed: Delayed) -> Any:
        """Whatever statements an operand needs go under its condition."""
        builder, in_kernel = self._trace.builder, self._trace.scopes[-1].is_in_kernel
        if in_kernel:
            builder.begin_if(node(condition))
        before = builder.statements_emitted
        self._trace.open("branch")
        value = delayed()
        lanes = value._lanes() if isinstance(value, Lanewise) else [value]
        computed = [node(lane) for lane in lanes if isinstance(lane, Expr)]
        self._trace.close()
        is_pure = builder.statements_emitted == before
        if in_kernel:
            computed = builder.end_with(computed)
        elif not is_pure:
            raise CompileError("outside a kernel, a statement cannot be an operand; use an 'if'")
        if is_pure or not computed:
            return value
        return Vector(map(Expr, computed)) if isinstance(value, Lanewise) else Expr(computed[0])

    def operand(self, value: Any) -> Any:
        """A variable on the left is read before a call on the right can store to it."""
        return value_now(value)

    def both(self, left: Any, right: Delayed) -> Any:
        if not is_run_time(left):
            return left and right()
        left = value_now(left)
        other = self._only_if(left, right)
        return Expr(_native.logical("&", node(left), node(other)))

    def either(self, left: Any, right: Delayed) -> Any:
        if not is_run_time(left):
            return left or right()
        left = value_now(left)
        other = self._only_if(self.negation(left), right)
        return Expr(_native.logical("|", node(left), node(other)))

    def negation(self, value: Any) -> Any:
        return ~Expr(_native.truth(node(value))) if is_run_time(value) else not value

    def choose(self, condition: Any, if_true: Delayed, if_false: Delayed) -> Any:
        if not is_run_time(condition):
            return if_true() if condition else if_false()
        condition = value_now(condition)
        first = value_now(self._only_if(condition, if_true))
        return if_then_else(condition, first, self._only_if(self.negation(condition), if_false))

    def chain(self, left: Any, *links: tuple[Callable[[Any, Any], Any], Delayed]) -> Any:
        (compare, delayed), *rest = links
        right = delayed()
        result = compare(left, right)
        return self.both(result, lambda: self.chain(right, *rest)) if rest else result

    # Comparisons that Python would make by hash or by identity.

    def contains(self, item: Any, container: Any) -> Any:
        is_listed = isinstance(container, tuple | list | Set | Mapping | range | ValuesView)
        if not is_listed or (isinstance(container, range) and not isinstance(item, Expr)):
            return item in container
        if isinstance(container, range) and not is_float(item.dtype) and container:
            low, high = sorted((container[0], container[-1]))
            return (low <= item) & (item <= high) & ((item - low) % abs(container.step) == 0)
        if not isinstance(item, Expr | numbers.Real):
            return item in container
        if not isinstance(item, Expr) and not any(isinstance(each, Expr) for each in container):
            return item in container
        tests = [item == each for each in container if not isinstance(each, _NO_NUMBERS)]
        return functools.reduce(lambda a, b: self.either(a, lambda: b), tests, False)

    identical = staticmethod(identical)

    def members(self, *items: Any) -> Any:
        """A set that is written after `in`, where it may have run-time values."""
        return items if any(isinstance(item, Expr) for item in items) else set(items)

    # Control flow.

    def branch(self, condition: Any) -> _Branch:
        return _Branch(self._trace, condition)

    def loop_maker(self, function: Any) -> Any:
        return serial if function is range else function

    def loop(self, space: Any) -> Loop | Expansion:
        if isinstance(space, range):
            return serial(space.start, space.stop, space.step)
        return space if isinstance(space, Loop) else Expansion(space)

    def begin_while(self) -> None:
        self._trace.builder.begin_while()
        self._trace.open("loop")

    def test_while(self, condition: Any) -> bool:
        run_time = is_run_time(condition)
        self._trace.builder.test_while(node(condition if run_time else bool(condition)))
        return run_time

    def end_while(self) -> None:
        self._trace.end()

    def jump(self, leaves_loop: bool) -> None:
        self._trace.builder.jump(leaves_loop)

    def manager(self, value: Any, names: tuple[str, ...], unpacked: bool) -> Any:
        if isinstance(value, Kernel):
            value._expect(names, unpacked)
        return value

    def depth(self) -> int:
        return len(self._trace.scopes)

    def require_depth(self, depth: int) -> None:
        if self.depth() != depth:
            raise CompileError(
                "an exception was raised inside a run-time branch or loop and caught outside it, "
                "which a kernel cannot do; use a T.alloc_var or 'break'"
            )

    def leave(self, value: Any) -> Any:
        for scope in self._trace.scopes[self._depth :]:
            if scope.kind != "kernel":
                raise CompileError(
                    f"'return' ends tracing, so it cannot be inside a run-time {scope.kind}"
                )
        return value

    def holds(self, condition: Any, message: Delayed) -> Any:
        if not is_run_time(condition):
            return condition
        if any(scope.kind == "kernel" for scope in self._trace.scopes):
            device_assert(condition, message())
        elif not self._trace.part(EagerPass).is_discovering:
            _trace.warn(f"the assertion {condition} is outside any kernel, and is not checked")
        return True
