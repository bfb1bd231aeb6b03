"""A function's parameters: their annotations, their declaration, and dynamic sizes."""

import contextlib
import math
import types
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple

from tilewright import _native
from tilewright._errors import CompileError
from tilewright.language import _dtypes, _trace
from tilewright.language._buffers import Buffer, in_lanes, strides_in_lanes
from tilewright.language._foreign import make_tensor
from tilewright.language._storage import view
from tilewright.language._values import Expr, Scalar, node, nodes


class _Annotation:
    def __class_getitem__(cls: Any, arguments: Any) -> Any:
        several = isinstance(arguments, tuple) and not isinstance(arguments[-1], int | Expr)
        return cls(*arguments) if several else cls(arguments)


def _strides_if_smaller(data: Buffer, shape: Any, dtype: Any) -> list[Any] | None:
    """Unlike `T.view`, a tensor may cover only the start of its data."""
    sizes, kind = [Expr(size).astype("int64") for size in nodes(shape)], _dtypes.dtype(dtype)
    wanted = math.prod(sizes, start=_dtypes.int64(kind.bits * kind.lanes))
    had = math.prod(data.shape, start=_dtypes.int64(data.dtype.bits * data.dtype.lanes))
    if _trace.builder().are_equal(node(wanted), node(had)):
        return None
    return [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]


class Tensor(_Annotation):
    """Annotates a dense, row-major tensor: `T.Tensor(shape, dtype)` or `T.Tensor[shape, dtype]`.

    With `data`, which is a buffer's or an address, it gives the tensor that lies there.
    """

    _shape: list[_native.Expr]
    _strides: list[_native.Expr]
    _dtype: _dtypes.dtype  # These three describe the scalars, of which `_lanes` make an element.
    _lanes: int
    _stated: tuple[list[_native.Expr], list[_native.Expr]]  # The shape and strides, in elements.

    def __new__(
        cls,
        shape: Any,
        dtype: Any = "float32",
        data: Any = None,
        scope: str | None = None,
        *,
        strides: Any = None,
    ) -> Any:
        if data is None and scope not in (None, "global"):
            raise CompileError(f"a parameter's scope is 'global', not {scope!r}")
        if isinstance(data, Buffer):
            return view(data, shape, dtype, strides or _strides_if_smaller(data, shape, dtype))
        if data is not None:
            return make_tensor(data, shape, dtype, strides)
        self, kind = super().__new__(cls), _dtypes.dtype(dtype)
        self._shape, self._strides = in_lanes(shape, kind), strides_in_lanes(strides, kind)
        self._stated = nodes(shape), nodes(() if strides is None else strides)
        self._dtype, self._lanes = kind.with_lanes(1), kind.lanes
        return self

    @staticmethod
    def from_ptr(
        pointer_var: Expr, shape: Any, dtype: Any = "float32", strides: Any = None
    ) -> Buffer:
        return at_address(pointer_var, Tensor(shape, dtype, strides=strides))


class StridedTensor(Tensor):
    """Annotates a tensor with the given strides, in elements."""

    def __new__(
        cls,
        shape: Any,
        strides: Any,
        dtype: Any = "float32",
        scope: str | None = None,
        *,
        data: Any = None,
    ) -> Any:
        return super().__new__(cls, shape, dtype, data, scope, strides=strides)


def buffer(
    shape: Any,
    dtype: Any = "float32",
    data: Any = None,
    strides: Any = None,
    elem_offset: Scalar | None = None,
    scope: str = "global",
    align: int = 0,
    offset_factor: int = 0,
    buffer_type: str = "",
    axis_separators: object = None,
    name: str = "",
) -> Any:
    """`Tensor` with all of TVM's parameters, of which `scope` and those after it are hints."""
    if elem_offset is not None and node(elem_offset).constant != 0:
        raise CompileError(f"a buffer cannot have the elem_offset {elem_offset}; take a slice")
    return Tensor(shape, dtype, data, strides=strides)


class SharedBuffer(_Annotation):
    """Annotates a macro's parameter, for the reader alone. With `data` it gives a view."""

    def __new__(
        cls, shape: Any, dtype: Any = "float32", data: Any = None, *more: Any, **named: Any
    ) -> Any:
        return super().__new__(cls) if data is None else buffer(shape, dtype, data, *more, **named)


FragmentBuffer = LocalBuffer = SharedBuffer


class Ref:
    """Annotates a macro's parameter that stands for the caller's variable or element itself."""


def _resolved(annotation: Any) -> Any:
    """A function stands for what it returns, as `T.handle` does."""
    return annotation() if isinstance(annotation, types.FunctionType) else annotation


def is_run_time(annotation: object) -> bool:
    with contextlib.suppress(TypeError):
        annotation = _resolved(annotation)
    return isinstance(annotation, Tensor | _dtypes.dtype)


def declare(name: str, annotation: Any) -> Buffer | Expr:
    """Adds a parameter to the function that is being traced."""
    builder, annotation = _trace.builder(), _resolved(annotation)
    if isinstance(annotation, Tensor):
        scalars = builder.tensor(name, annotation._dtype, annotation._shape, annotation._strides)
        return Buffer(scalars, annotation._lanes)
    if annotation is _dtypes.ptr:
        return Expr(builder.pointer(name))
    if isinstance(annotation, _dtypes.dtype):
        return Expr(builder.scalar(name, annotation))
    raise CompileError(
        f"the parameter '{name}' must be annotated with T.Tensor(shape, dtype), T.StridedTensor "
        f"or a dtype, not {annotation!r}"
    )


class Pin(NamedTuple):
    """The extent or stride of an input that gives a constant."""

    position: int
    axis: int
    is_stride: bool
    packed: Fraction  # How many elements there are in each that the tensor counts.


class AllDeclared(BaseException):
    """Ends the first pass."""


class EagerPass:
    """What one of the two passes over a function has declared. The first has no sizes."""

    def __init__(
        self, inputs: list[str], sizes: Mapping[str, int] | None, has_constants: bool = True
    ) -> None:
        self.has_constants = has_constants
        self._inputs = inputs
        self._sizes = sizes
        self.symbols: dict[str, _native.Expr] = {}
        self.annotations: dict[str, Any] = {}
        self.parameters: dict[str, Buffer | Expr] = {}
        self.outputs: list[Buffer] = []

    @property
    def is_discovering(self) -> bool:
        return self._sizes is None

    def awaits(self, name: str) -> bool:
        return name in self._inputs and name not in self.parameters

    def declare(self, name: str, annotation: Any) -> Buffer | Expr:
        self.annotations[name] = annotation
        self.parameters[name] = declare(name, annotation)
        if self.is_discovering and len(self.parameters) == len(self._inputs):
            raise AllDeclared
        return self.parameters[name]

    def require_declared(self) -> None:
        for name in filter(self.awaits, self._inputs):
            raise CompileError(f"'{name}' must be annotated before the first T.Kernel")

    def constant(self, name: str, dtype: str) -> Any:
        symbol = self.symbols.setdefault(name, _native.variable(name, dtype))
        if self._sizes is None:
            return Expr(symbol)
        if name not in self._sizes:
            raise CompileError(
                f"the constant '{name}' must be a size or stride of some input, or be given by name"
            )
        return self._sizes[name]

    def pins(self) -> dict[str, Pin]:
        found: dict[str, Pin] = {}
        for is_stride in (False, True):
            for position, tensor in enumerate(map(self.annotations.get, self._inputs)):
                if not isinstance(tensor, Tensor):
                    continue
                for axis, size in enumerate(tensor._stated[is_stride]):
                    for name, symbol in self.symbols.items():
                        if size.same_as(symbol):
                            packed = Fraction(2 if tensor._dtype.bits == 4 else 1, tensor._lanes)
                            if is_stride == (axis == len(tensor._shape) - 1):
                                packed = Fraction(1)
                            found.setdefault(name, Pin(position, axis, is_stride, packed))
        return found


def at_address(address: Expr, annotation: Tensor) -> Buffer:
    """The tensor there. Outside kernels, a `T.ptr` parameter becomes that tensor."""
    trace = _trace.current()
    eager = trace.part(EagerPass)
    for name, parameter in eager.parameters.items() if len(trace.scopes) == 1 else ():
        is_pointer = _resolved(eager.annotations[name]) is _dtypes.ptr
        if is_pointer and address._node.same_as(node(parameter)):
            tensor = eager.declare(name, annotation)
            assert isinstance(tensor, Buffer)
            return tensor
    shape, strides = (list(map(Expr, sizes)) for sizes in (annotation._shape, annotation._strides))
    scalars = make_tensor(address, shape, annotation._dtype, strides or None)
    return Buffer(scalars._buffer, annotation._lanes)


def split_names(names: str, dtype: Any) -> list[str]:
    if _dtypes.dtype(dtype) not in ("int32", "int64"):
        raise CompileError(f"a size is an int32 or an int64, not a {dtype}")
    parts = names.replace(",", " ").split()
    if not parts:
        raise CompileError("a size needs a name")
    return parts


def dynamic(name: str, dtype: Any = "int32") -> Any:
    """A size or stride that each call's tensors give. Several names give a tuple."""
    sizes = [
        Expr(_native.variable(part, _dtypes.dtype(dtype))) for part in split_names(name, dtype)
    ]
    return sizes[0] if len(sizes) == 1 else tuple(sizes)


symbolic = dynamic
