"""Traced programs, and what the host may ask of them."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import pickle
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tilewright import _native
from tilewright.language import _trace
from tilewright.language._buffers import Buffer
from tilewright.language._params import KernelParam, describe
from tilewright.language._values import Expr


@dataclasses.dataclass(frozen=True)
class Parameter:
    """A key of `PrimFunc.buffer_map` if its dtype is "handle", and else a scalar."""

    name: str
    dtype: str

    def __str__(self) -> str:
        return self.name


class Body(NamedTuple):
    """The statements of a program, less the foreign calls with these numbers."""

    program: PrimFunc
    omitted: frozenset[int] = frozenset()

    def __str__(self) -> str:
        return str(self.program)


class PrimFunc:
    """A traced program. It prints as its IR."""

    ret_type = None

    _remake: Callable[[], PrimFunc] | None = None  # For a pickle.
    _retrace: Callable[[frozenset[int]], PrimFunc] | None = None  # Without some foreign calls.
    _foreign_calls: Mapping[int, Sequence[Any]] = types.MappingProxyType({})
    _omitted: frozenset[int] = frozenset()

    def __init__(self, parameters: Sequence[Buffer | Expr], outputs: Sequence[int] = ()) -> None:
        trace = _trace.current()
        natives = [p._buffer if isinstance(p, Buffer) else p._node for p in parameters]
        self._function = trace.builder.finish(natives)
        self._is_plain = trace.builder.is_plain
        self._is_tensor = [isinstance(parameter, Buffer) for parameter in parameters]
        self._outputs = outputs
        self._attributes = {"global_symbol": self._function.name, **trace.attributes}

    @classmethod
    def _made_of(
        cls, function: _native.Function, is_tensor: Sequence[bool], outputs: Sequence[int]
    ) -> PrimFunc:
        """A program that the compiler has written."""
        made = cls.__new__(cls)
        made._function, made._is_plain = function, False
        made._is_tensor, made._outputs = list(is_tensor), outputs
        made._attributes = {"global_symbol": function.name}
        return made

    @functools.cached_property
    def _described(self) -> dict[Parameter, KernelParam]:
        described = describe(_native.Callable(self._function, [], None, _native.Options()))
        return {
            Parameter(each.name, "handle" if each._is_tensor else each.dtype): each
            for each in described
        }

    @property
    def params(self) -> list[Parameter]:
        """All parameters, the outputs among them."""
        return list(self._described)

    @property
    def buffer_map(self) -> dict[Parameter, KernelParam]:
        """The name, shape and dtype of each parameter that is a tensor."""
        return {key: each for key, each in self._described.items() if each._is_tensor}

    @property
    def body(self) -> Body:
        return Body(self)

    def with_body(self, new_body: Body, span: object = None) -> PrimFunc:
        """The same program, less the calls that `ir_transform` has dropped from its body."""
        if not isinstance(new_body, Body) or new_body.program._function is not self._function:
            raise ValueError("a program's body can only be replaced by what was made of its own")
        if not new_body.omitted or self._retrace is None:
            return self
        if str(self._retrace(self._omitted)) != str(self):
            raise ValueError(
                f"calls cannot be dropped from '{self._function.name}', since what its Python "
                "reads has changed since it was traced"
            )
        other = self._retrace(omitted := self._omitted | new_body.omitted)
        other._retrace, other._omitted, other._attributes = self._retrace, omitted, self._attributes
        other._foreign_calls = {n: c for n, c in self._foreign_calls.items() if n not in omitted}
        return other

    @property
    def attrs(self) -> Mapping[str, Any]:
        return types.MappingProxyType(self._attributes)

    def with_attr(self, attr_key_or_dict: Any, attr_value: Any = None) -> PrimFunc:
        """The same program with one more attribute, or a dict of them."""
        is_one = isinstance(attr_key_or_dict, str)
        more = {attr_key_or_dict: attr_value} if is_one else attr_key_or_dict
        return self._with_only({**self._attributes, **more})

    with_attrs = with_attr

    def without_attr(self, attr_key: str) -> PrimFunc:
        return self._with_only({k: v for k, v in self._attributes.items() if k != attr_key})

    def _with_only(self, attributes: Mapping[str, Any]) -> PrimFunc:
        other = PrimFunc.__new__(PrimFunc)
        vars(other).update(vars(self), _attributes=dict(attributes))
        return other

    def script(self, **style: object) -> str:
        """The IR as text. It has one style."""
        return str(self)

    def show(self, **style: object) -> None:
        print(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """As with plain functions, a pickle names code and holds none."""
        if self._remake is None:
            raise pickle.PicklingError(
                f"'{self._function.name}' cannot be pickled, since it is neither a global of its "
                "module nor made by a tw.jit function"
            )
        return _unpickle, (self._remake, _digest(self))

    def __str__(self) -> str:
        return str(self._function)


def _digest(program: PrimFunc) -> str:
    return hashlib.sha256(str(program).encode()).hexdigest()


def _unpickle(make: Callable[[], PrimFunc], digest: str) -> PrimFunc:
    program = make()
    if _digest(program) != digest:
        raise pickle.UnpicklingError(
            f"'{program._function.name}' is no longer the program that was pickled"
        )
    return program
