"""Functions that are themselves the program, with `T.const` and `T.empty`.

Such a function is traced twice. The first pass has symbols for the constants, and stops once every
input is annotated: it finds where each constant is to be read. The second has their values.
A `T.prim_func` has no constants, and so needs only the second.
"""

import ast
import contextlib
import dataclasses
import functools
import inspect
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NoReturn

from tilewright import _arrays, _inspection
from tilewright._errors import CompileError
from tilewright._options import make_options
from tilewright.language import _dtypes, _memos, _trace
from tilewright.language._buffers import Buffer
from tilewright.language._identities import Helpers
from tilewright.language._parameters import (
    AllDeclared,
    EagerPass,
    Pin,
    Tensor,
    declare,
    is_run_time,
    split_names,
)
from tilewright.language._programs import PrimFunc
from tilewright.language._rewrite import rewrite
from tilewright.language._source import Source, parse
from tilewright.language._statements import Statements
from tilewright.language._values import Expr


def _last_name(node: ast.AST) -> str | None:
    return getattr(node, "attr", None) or getattr(node, "id", None)


def _declared_in_body(source: Source) -> set[str]:
    """The parameters that the body annotates as anything but one of Python's own types."""
    return {
        statement.target.id
        for statement in parse(source.text, source.code).body
        if isinstance(statement, ast.AnnAssign)
        and statement.value is None
        and isinstance(statement.target, ast.Name)
        and getattr(statement.annotation, "id", None) not in ("int", "float", "bool", "str")
        and _last_name(statement.annotation) != "dtype"
    }


def _declared_in_signature(source: Source) -> set[str]:
    found = set()
    for name in source.func.__annotations__.keys() - {"return"}:
        # A compile-time parameter's annotation may name a type that only a checker imports.
        with contextlib.suppress(CompileError):
            if is_run_time(source.annotation(name)):
                found.add(name)
    return found


def is_eager(source: Source) -> bool:
    if source.tree is None:  # Its bytecode lacks only the annotations.
        mentioned: set[str | None] = set(source.code.co_names)
    else:
        mentioned = {_last_name(node) for s in source.tree.body for node in ast.walk(s)}
    if "prim_func" in mentioned:
        return False
    tensors = (isinstance(a, Tensor) for a in source.func.__annotations__.values())
    return bool(mentioned & {"Kernel", "ClusterKernel", "Tensor", "StridedTensor"}) or any(tensors)


def _refuse_keywords(function: str, names: Iterable[str]) -> None:
    for name in sorted(names):
        raise TypeError(f"{function} got an unexpected keyword argument '{name}'")


@dataclasses.dataclass
class Interface:
    """Where the constants of a function are read."""

    name: str
    inputs: list[str]
    pins: dict[str, Pin]
    takes_any_keyword: bool

    def sizes(self, values: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, int]:
        """The constants for a call with these arguments and further keywords."""
        others = sorted(given.keys() - self.pins.keys())
        integers = [name for name in others if hasattr(given[name], "__index__")]
        if not self.takes_any_keyword:
            _refuse_keywords(self.name, set(others) - set(integers))
        return {
            name: operator.index(given[name]) if name in given else self._read(name, values)
            for name in [*self.pins, *integers]
        }

    def _read(self, size: str, values: Mapping[str, Any]) -> int:
        position, axis, is_stride, packed = self.pins[size]
        name = self.inputs[position]
        if values.get(name) is None:
            raise TypeError(f"{self.name}: '{size}' needs either the tensor '{name}' or a keyword")
        measures = _arrays.measure(values[name], is_stride)
        about = f"{self.name}: argument '{name}' must"
        if measures is None:
            raise TypeError(f"{about} be a tensor, not {type(values[name]).__name__}")
        if axis >= len(measures):
            raise ValueError(f"{about} have rank {axis + 1} or more, not {len(measures)}")
        if measures[axis] < 0:
            raise ValueError(f"{about} not have a negative stride, as it has on axis {axis}")
        return int(measures[axis] * packed)


class _Undeclared:
    """Stands for an input until the statement that annotates it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"'{self._name}', which is not annotated yet"

    def __getattr__(self, key: str) -> NoReturn:
        if key.startswith("__"):
            raise AttributeError(key)
        raise CompileError(f"'{self._name}' is used before its annotation")

    def __getitem__(self, key: object) -> NoReturn:
        raise CompileError(f"'{self._name}' is used before its annotation")


class EagerFunction:
    def __init__(
        self, source: Source, signature: inspect.Signature, has_constants: bool = True
    ) -> None:
        self._source = source
        self._signature = signature
        self._has_constants = has_constants
        self._in_body = _declared_in_body(source)
        declared = self._in_body | _declared_in_signature(source) if has_constants else None
        self.inputs = [
            name for name in signature.parameters if declared is None or name in declared
        ]
        parameters = signature.parameters.values()
        self._keywords = {p.name for p in parameters if p.kind is not p.VAR_KEYWORD}
        self._takes_any_keyword = len(self._keywords) < len(parameters)

    def bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The values of the parameters, of which inputs may be missing, and the other keywords."""
        others = {k: v for k, v in kwargs.items() if k not in self._keywords}
        taken = {k: v for k, v in kwargs.items() if self._takes_any_keyword or k not in others}
        bound = self._signature.bind_partial(*args, **taken)
        bound.apply_defaults()
        for name in self._signature.parameters:
            if name not in bound.arguments and name not in self.inputs:
                raise TypeError(f"{self._source.code.co_name}: argument '{name}' is missing")
        return dict(bound.arguments), others

    def discover(self, constants: Mapping[str, Any]) -> Interface:
        state = EagerPass(self.inputs, None)
        if self.inputs:
            with contextlib.suppress(AllDeclared), self._tracing(state) as trace:
                self._run(trace, constants)
        name = self._source.code.co_name
        return Interface(name, self.inputs, state.pins(), self._takes_any_keyword)

    def trace(self, constants: Mapping[str, Any], sizes: Mapping[str, int]) -> PrimFunc:
        again = functools.partial(self._trace_once, constants, sizes)
        program, trace = again(None)
        _memos.refuse_flags((program, trace), lambda head: again(_trace.Rehearsal(head)))
        if calls := {n: each for n, each in enumerate(trace.foreign_calls) if each is not None}:
            program._foreign_calls = calls
            program._retrace = lambda omitted: again(_trace.Rehearsal(omitted=omitted))[0]
        _inspection.note(program, list(program._outputs), make_options(None, None, program.attrs))
        return program

    def _trace_once(
        self,
        constants: Mapping[str, Any],
        sizes: Mapping[str, int],
        rehearsal: _trace.Rehearsal | None,
    ) -> _memos.Outcome:
        state = EagerPass(self.inputs, sizes, self._has_constants)
        with self._tracing(state, rehearsal) as trace:
            result = self._run(trace, constants)
            state.require_declared()
            if not self._takes_any_keyword:
                _refuse_keywords(self._source.code.co_name, sizes.keys() - state.symbols.keys())
            several = isinstance(result, tuple | list)
            returned = list(result) if several else [] if result is None else [result]
            if sorted(map(id, returned)) != sorted(map(id, state.outputs)):
                raise CompileError("every T.empty must be returned once, and nothing else may be")
            parameters = [state.parameters[name] for name in self.inputs] + returned
            return PrimFunc(parameters, range(len(self.inputs), len(parameters))), trace

    @contextlib.contextmanager
    def _tracing(
        self, state: EagerPass, rehearsal: _trace.Rehearsal | None = None
    ) -> Iterator[_trace.Trace]:
        helpers = Helpers(self._source.package)
        with _trace.tracing(self._source, [state, helpers], rehearsal) as trace, helpers:
            yield trace

    def _run(self, trace: _trace.Trace, constants: Mapping[str, Any]) -> Any:
        values = dict(constants)
        for name in self.inputs:
            if name in self._in_body:
                values[name] = _Undeclared(name)
            else:
                values[name] = trace.part(EagerPass).declare(name, self._source.annotation(name))
        arguments = inspect.BoundArguments(self._signature, values)
        return Statements(trace).run(rewrite(self._source), arguments)


def const(name: str, dtype: Any = "int32") -> Any:
    """A size that is read from the inputs, and compiled in. Several names give a tuple."""
    state = _trace.current().part(EagerPass)
    if not state.has_constants:
        raise CompileError("T.const belongs in a tw.jit function that launches a T.Kernel itself")
    sizes = [state.constant(part, _dtypes.dtype(dtype)) for part in split_names(name, dtype)]
    return sizes[0] if len(sizes) == 1 else tuple(sizes)


def empty(*shape: Any, dtype: Any = "float32") -> Buffer:
    """An uninitialised output, which the function must return: `T.empty(shape, dtype)`."""
    state = _trace.current().part(EagerPass)
    if len(shape) > 1 and not isinstance(shape[-1], Expr) and not hasattr(shape[-1], "__index__"):
        shape, dtype = shape[:-1], shape[-1]
    annotation = Tensor(shape[0] if len(shape) == 1 else shape, dtype)
    output = declare(_trace.current().target_name or "output", annotation)
    assert isinstance(output, Buffer)
    state.outputs.append(output)
    return output
