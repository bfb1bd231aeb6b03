"""The annotations of parameters, and dynamic sizes."""

from typing import Any

from tilewright import _native
from tilewright._errors import CompileError
from tilewright.language import _dtypes, _trace
from tilewright.language._buffers import Buffer
from tilewright.language._storage import view
from tilewright.language._values import Expr, nodes


class _Annotation:
    def __class_getitem__(cls: Any, arguments: Any) -> Any:
        several = isinstance(arguments, tuple) and not isinstance(arguments[-1], int | Expr)
        return cls(*arguments) if several else cls(arguments)


class Tensor(_Annotation):
    """Annotates a dense, row-major tensor: `T.Tensor(shape, dtype)` or `T.Tensor[shape, dtype]`."""

    def __new__(cls, shape: Any, dtype: Any = "float32", *rest: Any, **named: Any) -> Any:
        data = named.get("data", rest[0] if rest else None) if cls is Tensor else None
        return super().__new__(cls) if data is None else view(data, shape, dtype)

    def __init__(self, shape: Any, dtype: Any = "float32", data: None = None) -> None:
        self._shape = nodes(shape)
        self._strides: list[_native.Expr] = []
        self._dtype = _dtypes.dtype(dtype)


class StridedTensor(Tensor):
    """Annotates a tensor with the given strides, in elements."""

    def __init__(self, shape: Any, strides: Any, dtype: Any = "float32") -> None:
        super().__init__(shape, dtype)
        self._strides = nodes(strides)


class SharedBuffer(_Annotation):
    """Annotates a macro's parameter, for the reader alone."""

    def __init__(self, shape: Any, dtype: Any = "float32") -> None:
        self.shape, self.dtype = shape, dtype


FragmentBuffer = LocalBuffer = SharedBuffer


class Ref:
    """Annotates a macro's parameter that stands for the caller's variable or element itself."""


def is_run_time(annotation: object) -> bool:
    return isinstance(annotation, Tensor | _dtypes.dtype)


def declare(name: str, annotation: Any) -> Buffer | Expr:
    """Adds a parameter to the function that is being traced."""
    builder = _trace.builder()
    if isinstance(annotation, Tensor):
        return Buffer(
            builder.tensor(name, annotation._dtype, annotation._shape, annotation._strides)
        )
    if annotation is _dtypes.ptr:
        return Expr(builder.pointer(name))
    if isinstance(annotation, _dtypes.dtype):
        return Expr(builder.scalar(name, annotation))
    raise CompileError(
        f"the parameter '{name}' must be annotated with T.Tensor(shape, dtype), T.StridedTensor "
        f"or a dtype, not {annotation!r}"
    )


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
