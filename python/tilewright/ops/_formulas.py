"""Traces a function that is written for torch's or NumPy's scalars, to the text of a formula.

src/ops/formula.h describes that text. Tracing is redone at each call, so a function may depend on
anything; the tensors that it indexes become arguments of the kernel.
"""

import math
import numbers
import operator
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy

Tensor = Any

_KINDS = "bool", "int32", "int64", "float32"
"""What values are computed in. Two operands meet in the later one."""

_LEAST_WIDE = 2**19
"""From here on a constant is an int64, as its sum or product with an index may not fit int32."""

_OF_BOOLS = {"+": "|", "max": "|", "|": "|", "*": "&", "min": "&", "&": "&", "^": "^", "not": "not"}
"""The operations that make a bool of bools."""


def _is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return isinstance(value, numpy.ndarray) or (torch is not None and torch.is_tensor(value))


def _kind_of(dtype: Any) -> str:
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    if "float" in name or name in ("double", "half"):
        return "float32"
    if name.startswith("bool"):
        return "bool"
    if "int" not in name and name != "long":
        raise TypeError(f"a traced function cannot compute in {dtype}")
    return "int64" if name in ("int", "long", "int64", "uint32", "uint64") else "int32"


def _highest_kind(symbols: Sequence["Symbol"]) -> str:
    return _KINDS[max([_KINDS.index(symbol.kind) for symbol in symbols])]


class Trace:
    """The lines of one formula. Several traces may share a list of `captured` tensors.

    Its values claim the library and the device of the `operand`.
    """

    def __init__(self, kinds: Sequence[str], captured: list[Tensor], operand: Tensor) -> None:
        self.operand = operand
        self.parameters = [Symbol(self, number, kind) for number, kind in enumerate(kinds)]
        self._captured = captured
        self._lines: list[str] = []

    def add(self, op: str, operands: Sequence[Any], kind: str | None = None) -> "Symbol":
        """Without a `kind`, the value has the highest of its operands'."""
        symbols = [self.symbol(operand) for operand in operands]
        if kind is None:
            kind = _highest_kind(symbols)
            if kind == "bool":
                op, kind = (_OF_BOOLS[op], kind) if op in _OF_BOOLS else (op, "int32")
        self._lines.append(" ".join([op] + [str(symbol.number) for symbol in symbols]))
        return Symbol(self, len(self.parameters) + len(self._lines) - 1, kind)

    def symbol(self, value: Any) -> "Symbol":
        if isinstance(value, Symbol):
            if value.trace is not self:
                raise ValueError("a traced function kept a value from another call")
            return value
        if isinstance(value, bool | numpy.bool_):
            return self.add(f"bool {int(value)}", (), "bool")
        # An index and a text make torch.compile settle on the value of a dynamic number.
        if isinstance(value, numbers.Integral):
            value = operator.index(value)
            if not -(2**63) <= value < 2**63:
                raise ValueError(f"a traced function cannot use {value}, which is beyond int64")
            kind = "int32" if abs(value) < _LEAST_WIDE else "int64"
            return self.add(f"{kind} {value}", (), kind)
        if isinstance(value, numbers.Real):
            bits = struct.unpack("q", struct.pack("d", float(f"{float(value)}")))[0]
            return self.add(f"float32 {bits}", (), "float32")
        if _is_tensor(value) and math.prod(value.shape) == 1:
            return self.load(value, [0] * value.ndim)
        if isinstance(value, Indexed) or _is_tensor(value):
            raise ValueError(
                f"a traced function works on single numbers, but a tensor of shape "
                f"{tuple(value.shape)} lacks indices"
            )
        raise TypeError(f"a traced function cannot use a {type(value).__name__}")

    def load(self, tensor: Tensor, indices: Sequence[Any]) -> "Symbol":
        for index, extent in zip(indices, tensor.shape, strict=True):
            if isinstance(index, int) and not -extent <= index < extent:
                raise IndexError(f"{index} is outside a tensor of shape {tuple(tensor.shape)}")
        symbols = [self.symbol(index) for index in indices]
        if any(symbol.kind not in ("int32", "int64") for symbol in symbols):
            raise TypeError("a captured tensor's indices must be integers")
        if tensor.ndim == 0 and not isinstance(tensor, numpy.ndarray | numpy.generic):
            tensor = self._beside_operand(tensor)
        if isinstance(tensor, Indexable) and tensor.original is not None:
            tensor = tensor.original
        known = [number for number, other in enumerate(self._captured) if other is tensor]
        if not known:
            known.append(len(self._captured))
            self._captured.append(tensor)
        return self.add(f"load {known[0]}", symbols, _kind_of(tensor.dtype))

    def _beside_operand(self, number: Tensor) -> Tensor:
        """Torch lets a tensor without axes stay on the host."""
        is_apart = number.is_cpu and not getattr(self.operand, "is_cpu", True)
        return number.to(self.operand.device) if is_apart else number

    def text(self, result: Any) -> str:
        symbol = self.symbol(result)
        return "\n".join([*self._lines, f"cast {symbol.kind} {symbol.number}"])


class Indexed:
    """A captured tensor that has only its first indices so far."""

    def __init__(self, trace: Trace, tensor: Tensor, indices: tuple[Any, ...] = ()) -> None:
        self.trace, self._tensor, self._indices = trace, tensor, indices
        self.shape = tensor.shape[len(indices) :]

    def __getitem__(self, more: Any) -> Any:
        indices = self._indices + (tuple(more) if isinstance(more, tuple | list) else (more,))
        if len(indices) > self._tensor.ndim:
            raise IndexError(
                f"{len(indices)} indices are too many for the shape {tuple(self._tensor.shape)}"
            )
        if len(indices) < self._tensor.ndim:
            return Indexed(self.trace, self._tensor, indices)
        return self.trace.load(self._tensor, indices)


class Indexable(numpy.ndarray[Any, Any]):
    """A view of a NumPy array that traced values can index."""

    original: Any = None

    def __getitem__(self, indices: Any) -> Any:
        trace = trace_among([indices])
        return super().__getitem__(indices) if trace is None else Indexed(trace, self)[indices]


def trace_among(values: Sequence[Any]) -> Trace | None:
    for value in values:
        if isinstance(value, Symbol | Indexed):
            return value.trace
        if isinstance(value, tuple | list) and (trace := trace_among(value)) is not None:
            return trace
    return None


def _apply(name: str, args: Sequence[Any], named: dict[str, Any]) -> Any:
    if (name.endswith("_") and not name.startswith("_")) or named.get("inplace"):
        raise TypeError(f"a traced function cannot use '{name}' in place")
    trace, name = trace_among([*args, *named.values()]), name.strip("_")
    assert trace is not None
    if name == "getitem":
        return (args[0] if isinstance(args[0], Indexed) else Indexed(trace, args[0]))[args[1]]
    if name not in _FUNCTIONS and name[:1] == "r" and name[1:] in _FUNCTIONS:
        name, args = name[1:], [args[1], args[0]]
    if name not in _FUNCTIONS:
        raise TypeError(f"a traced function cannot use '{name}'")
    function = _FUNCTIONS[name]
    try:
        return function(*[trace.symbol(first) for first in args[:1]], *args[1:], **named)
    except TypeError as error:
        if error.__traceback__ is None or error.__traceback__.tb_next is not None:
            raise
        raise TypeError(
            f"a traced function cannot use '{name}' with {len(args)} arguments and {list(named)}"
        ) from None


def _method(name: str) -> Callable[..., Any]:
    return lambda *args, **named: _apply(name, args, named)


class Symbol:
    """A number that a kernel will compute. It has the methods of a torch tensor without axes."""

    shape, ndim = (), 0

    def __init__(self, trace: Trace, number: int, kind: str) -> None:
        self.trace, self.number, self.kind = trace, number, kind

    @property
    def dtype(self) -> Any:
        if isinstance(self.trace.operand, numpy.ndarray):
            return numpy.dtype(self.kind)
        return getattr(sys.modules["torch"], self.kind)

    @property
    def device(self) -> Any:
        return getattr(self.trace.operand, "device", None)

    def where(self, condition: Any, other: Any) -> "Symbol":
        return _where(self.trace.symbol(condition), self, other)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), named: Any = None) -> Any:
        if function.__qualname__ == "TensorBase.where":
            args = args[1], args[0], args[2]
        return _apply(function.__name__, args, named or {})

    def __array_function__(self, function: Any, _: Any, args: Any, named: Any) -> Any:
        return _apply(function.__name__, args, named)

    def __array_ufunc__(self, function: Any, _: Any, *args: Any, **named: Any) -> Any:
        return _apply(function.__name__, args, named)

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            "a traced value indexed a NumPy array that the function does not hold itself; name the "
            "array in the function, and with torch's operands use torch's tensors"
        )

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a traced value is known only on the device; for 'if', 'and', 'or' and 'not', use "
            "where, &, | and ~, and for min and max, minimum and maximum"
        )

    def __float__(self) -> NoReturn:
        raise TypeError("a traced value is known only on the device; use torch's or NumPy's math")


def _op(op: str, kind: str | None = None) -> Callable[..., Symbol]:
    return lambda x, *others: x.trace.add(op, (x, *others), kind)


def _cast(x: Symbol, dtype: Any) -> Any:
    kind = _kind_of(dtype.dtype if isinstance(dtype, Symbol) or _is_tensor(dtype) else dtype)
    return x.trace.add(f"cast {kind}", (x,), kind)


def _to(x: Symbol, *wanted: Any, dtype: Any = None, **_: Any) -> Any:
    """Devices and flags change nothing."""
    for given in (dtype, *wanted):
        is_device = type(given).__name__ == "device" or (
            isinstance(given, str) and given.startswith(("cpu", "cuda"))
        )
        if not (given is None or is_device or isinstance(given, int)):
            return _cast(x, given)
    return x


def _where(condition: Symbol, a: Any, b: Any) -> Symbol:
    arms = [condition.trace.symbol(arm) for arm in (a, b)]
    return condition.trace.add("select", (condition, *arms), _highest_kind(arms))


def _has_float(x: Symbol, y: Any) -> bool:
    return "float32" in (x.kind, x.trace.symbol(y).kind)


def _divide(x: Any, y: Any, *, rounding_mode: str | None = None) -> Any:
    if rounding_mode is not None and not _has_float(x, y):
        return x.trace.add("/" if rounding_mode == "floor" else "truncdiv", (x, y))
    exact: Any = x.trace.add("/", (_cast(x, "float32"), y))
    return exact if rounding_mode is None else _FUNCTIONS[rounding_mode](exact)


def _remainder(x: Any, y: Any) -> Any:
    return x - x // y * y if _has_float(x, y) else x.trace.add("%", (x, y))


def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    raised = x if min is None else x.maximum(min)
    return raised if max is None else raised.minimum(max)


def _logical(op: str) -> Callable[..., Symbol]:
    return lambda x, *others: x.trace.add(
        op, [_cast(x.trace.symbol(y), "bool") for y in (x, *others)]
    )


def _full(x: Symbol, fill_value: Any, *, dtype: Any = None, **_: Any) -> Any:
    return _cast(x.trace.symbol(fill_value), x if dtype is None else dtype)


def _power(x: Any, y: Any) -> Any:
    if not isinstance(y, int | float) or y not in (1, 2, 3, 4):
        return x.trace.add("pow", (x, y))
    return (
        (x if y == 1 else x * _power(x, y - 1)) if isinstance(y, int) else _power(x.float(), int(y))
    )


_OF_FLOATS = (
    "sqrt rsqrt exp exp2 log log2 log10 log1p sin cos tan sinh cosh tanh erf hypot copysign"
)
_ARITHMETIC = "add sub mul truediv floordiv mod pow and or xor lshift rshift"
_SPELLINGS: dict[str, Callable[..., Any]] = {
    "add": _op("+"),
    "sub subtract": _op("-"),
    "mul multiply": _op("*"),
    "div divide truediv true_divide": _divide,
    "floordiv floor_divide": lambda x, y: _divide(x, y, rounding_mode="floor"),
    "mod remainder": _remainder,
    "fmod": lambda x, y: x.trace.add("fmod" if _has_float(x, y) else "truncmod", (x, y)),
    "pow power": _power,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1.0 / x,
    "neg negative": _op("neg"),
    "pos positive contiguous clone": lambda x: x,
    "abs absolute": _op("abs"),
    "sign": lambda x: _cast(x > 0, x) - _cast(x < 0, x),
    "min minimum": _op("min"),
    "max maximum": _op("max"),
    "clamp clip": _clamp,
    "clamp_min": lambda x, min: x.maximum(min),
    "clamp_max": lambda x, max: x.minimum(max),
    "relu": lambda x, inplace=False: _where(x <= 0, 0, x),
    "sigmoid": lambda x: 1.0 / (1.0 + (-x).exp()),
    "silu": lambda x, inplace=False: x * x.sigmoid(),
    "softplus": lambda x: x.maximum(0) + (-abs(x)).exp().log1p(),
    "log_sigmoid": lambda x: -(-x).softplus(),
    "and bitwise_and": _op("&"),
    "or bitwise_or": _op("|"),
    "xor bitwise_xor": _op("^"),
    "invert bitwise_not": _op("not"),
    "lshift left_shift bitwise_left_shift": _op("<<"),
    "rshift right_shift bitwise_right_shift": _op(">>"),
    "logical_and": _logical("&"),
    "logical_or": _logical("|"),
    "logical_xor": _logical("^"),
    "logical_not": _logical("not"),
    "eq equal": _op("==", "bool"),
    "ne not_equal": _op("!=", "bool"),
    "lt less": _op("<", "bool"),
    "le less_equal": _op("<=", "bool"),
    "gt greater": lambda x, y: x.trace.add("<", (y, x), "bool"),
    "ge greater_equal": lambda x, y: x.trace.add("<=", (y, x), "bool"),
    "where": _where,
    "masked_fill": lambda x, mask, value: _where(x.trace.symbol(mask), value, x),
    "to type type_as astype": _to,
    "float double half bfloat16": lambda x: _cast(x, "float32"),
    "int": lambda x: _cast(x, "int32"),
    "long": lambda x: _cast(x, "int64"),
    "bool": lambda x: _cast(x, "bool"),
    "full_like": _full,
    "zeros_like": lambda x, **named: _full(x, 0, **named),
    "ones_like": lambda x, **named: _full(x, 1, **named),
    "new_zeros": lambda x, size, **named: _full(x, 0, **named),
    "new_ones": lambda x, size, **named: _full(x, 1, **named),
    "new_full": lambda x, size, fill_value, **named: _full(x, fill_value, **named),
    "round rint": _op("round"),
    **{name: _op(name) for name in ("floor", "ceil", "trunc")},
    **{name: _op(name, "float32") for name in _OF_FLOATS.split()},
    **{
        f"a{name} arc{name}": _op(f"a{name}", "float32")
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")
    },
}
_FUNCTIONS = {name: function for names, function in _SPELLINGS.items() for name in names.split()}

for _name in _FUNCTIONS.keys() - {"where"}:
    setattr(Symbol, _name, _method(_name))
for _name in _ARITHMETIC.split():
    setattr(Symbol, f"__{_name}__", _method(_name))
    setattr(Symbol, f"__r{_name}__", _method(f"r{_name}"))
for _name in ["neg", "pos", "abs", "invert", "eq", "ne", "lt", "le", "gt", "ge"]:
    setattr(Symbol, f"__{_name}__", _method(_name))
