"""What every operation asks of its tensors, be they NumPy's or torch's."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy

from tilewright._arrays import admit, allocate_like, is_torch, measure, numpy_dtype
from tilewright._arrays import dense as dense
from tilewright.language import _dtypes
from tilewright.language._dtype_names import is_known

Tensor = Any
FLOATS = ("float16", "bfloat16", "float32")

_named = functools.cache(_dtypes.dtype)


@functools.cache
def _name_if_known(dtype: object) -> str | None:
    return _dtypes.dtype(dtype) if is_known(dtype) else None


def dtype_of(tensor: Tensor) -> _dtypes.dtype:
    return _named(tensor.dtype)


def strides_of(tensor: Tensor) -> tuple[int, ...]:
    return measure(tensor, strides=True) or ()


def _matches(wanted: Sequence[int | None], shape: Sequence[int]) -> bool:
    if len(wanted) != len(shape):
        return False
    for want, has in zip(wanted, shape, strict=True):
        if want is not None and want != has:
            return False
    return True


def require(
    name: str, tensor: Tensor, shape: Sequence[int | None] | None, dtypes: Collection[str]
) -> None:
    """Refuses anything but a tensor of this shape, in which None is any size, and these dtypes."""
    if type(tensor) is not numpy.ndarray and not is_torch(tensor):
        if not isinstance(tensor, numpy.ndarray):
            raise TypeError(
                f"'{name}' must be a NumPy array or a torch tensor, not a {type(tensor).__name__}"
            )
        admit(tensor, f"'{name}' ")  # A view or a copy may not keep what a subclass adds.
    if _name_if_known(tensor.dtype) not in dtypes:
        raise TypeError(f"'{name}' has dtype {tensor.dtype}, but must be {' or '.join(dtypes)}")
    if shape is not None and not _matches(shape, tensor.shape):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(f"'{name}' has shape {tuple(tensor.shape)}, but must have ({wanted})")


def result(like: Tensor, shape: Sequence[int], dtype: str, out: Tensor | None = None) -> Tensor:
    """`out` if it is given and fits, or else an uninitialised tensor beside `like`."""
    if out is None:
        if isinstance(like, numpy.ndarray):
            return numpy.empty(shape, numpy_dtype(dtype))
        return allocate_like(like, list(shape), dtype)
    require("out", out, shape, [dtype])
    return out


def is_dense(tensor: Tensor) -> bool:
    return bool(
        tensor.flags.c_contiguous if isinstance(tensor, numpy.ndarray) else tensor.is_contiguous()
    )


def has_dense_rows(tensor: Tensor) -> bool:
    if is_dense(tensor):
        return True
    strides = strides_of(tensor)
    return (strides[-1] == 1 or tensor.shape[-1] == 1) and min(strides) >= 0


def require_writable(name: str, tensor: Tensor) -> None:
    """Refuses a tensor that a kernel could not fill in place, row by row."""
    if is_dense(tensor):
        return
    strides = strides_of(tensor)
    repeats = any(n > 1 and stride == 0 for n, stride in zip(tensor.shape, strides, strict=True))
    if repeats or not has_dense_rows(tensor):
        raise ValueError(
            f"'{name}' has strides {strides}, but they must be positive, and the last must be 1"
        )
