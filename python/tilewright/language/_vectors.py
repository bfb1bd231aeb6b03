"""Short vectors. They exist only while tracing: the compiler sees a scalar for each lane."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, cast

from tilewright import _native
from tilewright._errors import CompileError
from tilewright.language import _dtypes
from tilewright.language._values import Expr, Several, node

Function = TypeVar("Function", bound=Callable[..., Any])


def lanes_of(value: Any, count: int) -> Sequence[Any]:
    """A scalar is the same in every lane."""
    if not isinstance(value, Lanewise):
        return [value] * count
    lanes = value._lanes()
    if len(lanes) != count:
        raise CompileError(f"{value} has {len(lanes)} lanes, but {count} are needed here")
    return lanes


def lanewise(function: Function) -> Function:
    """Lets a function of scalars take vectors too."""

    @functools.wraps(function)
    def apply(*values: Any, **named: Any) -> Any:
        vector = next((value for value in values if isinstance(value, Lanewise)), None)
        if vector is None:
            return function(*values, **named)
        count = len(vector._lanes())
        columns = zip(*(lanes_of(value, count) for value in values), strict=True)
        return Vector(function(*column, **named) for column in columns)

    return cast(Function, apply)


def _both_ways(combine: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return lanewise(lambda a, b: combine(a, b)), lanewise(lambda a, b: combine(b, a))


class Lanewise(Several):
    """What arithmetic takes lane by lane."""

    __array_ufunc__ = None

    def _lanes(self) -> Sequence[Expr]:
        raise NotImplementedError

    def astype(self, dtype: Any) -> Vector:
        return vector_of(_dtypes.dtype(dtype), [self])

    __neg__ = lanewise(lambda x: -x)
    __abs__ = lanewise(lambda x: abs(x))
    __invert__ = lanewise(lambda x: ~x)
    __lt__, __gt__ = _both_ways(operator.lt)
    __le__, __ge__ = _both_ways(operator.le)
    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)


class Vector(Lanewise):
    """A value with a scalar in each of a few lanes."""

    def __init__(self, lanes: Iterable[Any]) -> None:
        self._values = [Expr(node(lane)) for lane in lanes]

    def _lanes(self) -> Sequence[Expr]:
        return self._values

    @property
    def dtype(self) -> _dtypes.dtype:
        return self._values[0].dtype.with_lanes(len(self._values))

    def __repr__(self) -> str:
        return f"a {self.dtype}"

    def __getitem__(self, lane: Any) -> Expr:
        lanes = self._lanes()
        if not -len(lanes) <= int(lane) < len(lanes):
            raise CompileError(f"{self} has no lane {lane}")
        return lanes[int(lane)]

    def __bool__(self) -> bool:
        raise CompileError(f"{self} is neither true nor false; test its lanes")

    __eq__ = _both_ways(operator.eq)[0]
    __ne__ = _both_ways(operator.ne)[0]
    __hash__ = object.__hash__
    __iter__ = None


def vector_of(kind: _dtypes.dtype, values: Sequence[Any]) -> Vector:
    """One value for all lanes, or values that make up the lanes, cast to a type's elements."""
    lanes = [
        lane
        for value in values
        for lane in (value._lanes() if isinstance(value, Lanewise) else [value])
    ]
    if len(lanes) == 1:
        lanes *= kind.lanes
    is_cast = len(values) == 1 and kind.lanes == 1
    if len(lanes) != kind.lanes and not is_cast:
        raise CompileError(f"a {kind} is made of {kind.lanes} values, not {len(lanes)}")
    return Vector(map(kind.with_lanes(1), lanes))


def _unsigned(bits: int) -> _dtypes.dtype:
    return _dtypes.dtype(f"uint{max(bits, 8)}")


def _bitcast(value: Any, kind: _dtypes.dtype) -> Expr:
    return Expr(_native.reinterpret(kind, node(value)))


def reinterpreted(value: Any, kind: _dtypes.dtype) -> Any:
    """The same bits as another type. A vector's first lane has the lowest."""
    if not isinstance(value, Lanewise) and kind.lanes == 1:
        return _bitcast(value, kind)
    lanes = value._lanes() if isinstance(value, Lanewise) else [Expr(node(value))]
    had, wanted = lanes[0].dtype.bits, kind.bits
    if had * len(lanes) != wanted * kind.lanes:
        raise CompileError(f"cannot reinterpret {value} as {kind}: their widths differ")
    old, word = [_bitcast(lane, _unsigned(had)) for lane in lanes], _unsigned(wanted)

    def piece(start: int) -> Any:
        if wanted < had:
            return word(old[start // had] >> start % had) & word(2**wanted - 1)
        parts = (word(old[(start + bit) // had]) << word(bit) for bit in range(0, wanted, had))
        return functools.reduce(operator.or_, parts)

    new = [_bitcast(piece(lane * wanted), kind.with_lanes(1)) for lane in range(kind.lanes)]
    return new[0] if kind.lanes == 1 else Vector(new)
