"""What every operation asks of its tensors, be they NumPy's or torch's."""

import functools
import itertools
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy

from tilewright._arrays import admit, allocate_like, is_torch, measure, numpy_dtype
from tilewright._arrays import dense as dense
from tilewright.language import _dtypes
from tilewright.language._dtype_names import is_known

Tensor = Any
FLOATS = ("float16", "bfloat16", "float32")
INDICES = ("int32", "int64")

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


def require_rows(name: str, tensor: Tensor, dtypes: Collection[str]) -> None:
    """Refuses anything but a tensor of these dtypes that has a last axis."""
    require(name, tensor, None, dtypes)
    if tensor.ndim == 0:
        raise ValueError(f"'{name}' has shape (), but must have an axis")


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


def with_dense_rows(tensor: Tensor) -> Tensor:
    """The tensor if a kernel can take its strides and the last is 1, or else a dense copy."""
    return tensor if has_dense_rows(tensor) else dense(tensor)


def as_matrix(tensor: Tensor) -> Tensor:
    """The rows along the last axis: a view if one stride steps through them, or else a copy."""
    if tensor.ndim != 2:
        tensor = tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1])
    return with_dense_rows(tensor)


def as_column(indices: Tensor) -> Tensor:
    """All elements in one column. No size is then in a stride, where it would pick a variant."""
    return dense(indices).reshape(math.prod(indices.shape), 1)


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


def writable_matrix(name: str, tensor: Tensor) -> Tensor:
    """The rows along the last axis, as a view."""
    if not is_dense(tensor):
        require_writable(name, tensor)
        strides = strides_of(tensor)
        axes = [axis for axis in zip(tensor.shape, strides, strict=True) if axis[0] > 1]
        axes = axes[:-1] if tensor.shape[-1] > 1 else axes
        if any(outer != n * inner for (_, outer), (n, inner) in itertools.pairwise(axes)):
            raise ValueError(f"'{name}' has strides {strides}, but its rows must be evenly spaced")
    return as_matrix(tensor)
