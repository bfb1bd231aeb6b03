"""What a kernel says about its parameters."""

import dataclasses
from typing import Any

from tilewright import _native
from tilewright.language import _dtypes
from tilewright.language._values import Expr


@dataclasses.dataclass(eq=False)
class KernelParam:
    """A parameter of a kernel. Each size in `shape` is an int, or an expression if dynamic."""

    dtype: _dtypes.dtype
    shape: list[Any]
    name: str = dataclasses.field(default="tensor", repr=False)
    _is_tensor: bool = dataclasses.field(default=False, repr=False)
    _is_written: bool = dataclasses.field(default=False, repr=False)

    def __post_init__(self) -> None:
        self.dtype = _dtypes.dtype(self.dtype)

    def torch_dtype(self) -> Any:
        return self.dtype.as_torch()

    def is_scalar(self) -> bool:
        return not self.shape and not self._is_tensor

    def is_unsigned(self) -> bool:
        return self.dtype.startswith("uint")

    def is_float8(self) -> bool:
        return self.dtype.startswith("float8")

    def is_float4(self) -> bool:
        return self.dtype.startswith("float4")

    def tilelang_dtype(self) -> _dtypes.dtype:
        return self.dtype

    def is_boolean(self) -> bool:
        return self.dtype == "bool"


def describe(kernel: _native.Callable) -> list[KernelParam]:
    def size(e: _native.Expr) -> Any:
        return Expr(e) if e.constant is None else e.constant

    return [
        KernelParam(_dtypes.dtype(dtype), list(map(size, shape)), name, is_tensor, is_written)
        for name, dtype, shape, is_tensor, is_written in _native.parameters(kernel)
    ]
