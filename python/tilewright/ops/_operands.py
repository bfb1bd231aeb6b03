"""What every operation asks of its tensors, be they NumPy's or torch's."""

from collections.abc import Collection, Sequence
from typing import Any

from tilewright._arrays import allocate_like, is_numpy, is_torch, measure
from tilewright.language import _dtypes

Tensor = Any
FLOATS = ("float16", "bfloat16", "float32")


def dtype_of(tensor: Tensor) -> _dtypes.dtype:
    return _dtypes.dtype(tensor.dtype)


def strides_of(tensor: Tensor) -> tuple[int, ...]:
    return measure(tensor, strides=True) or ()


def require(
    name: str, tensor: Tensor, shape: Sequence[int | None] | None, dtypes: Collection[str]
) -> None:
    """Refuses anything but a tensor of this shape, in which None is any size, and these dtypes."""
    if not is_torch(tensor) and not is_numpy(type(tensor)):
        raise TypeError(
            f"'{name}' must be a NumPy array or a torch tensor, not a {type(tensor).__name__}"
        )
    if not _dtypes.is_known(tensor.dtype) or dtype_of(tensor) not in dtypes:
        raise TypeError(f"'{name}' has dtype {tensor.dtype}, but must be {' or '.join(dtypes)}")
    if shape is not None and (
        len(shape) != tensor.ndim
        or any(want not in (None, has) for want, has in zip(shape, tensor.shape, strict=True))
    ):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(f"'{name}' has shape {tuple(tensor.shape)}, but must have ({wanted})")


def result(like: Tensor, shape: Sequence[int], dtype: str, out: Tensor | None = None) -> Tensor:
    """`out` if it is given and fits, or else an uninitialised tensor beside `like`."""
    if out is None:
        return allocate_like(like, list(shape), dtype)
    require("out", out, shape, [dtype])
    return out


def dense(tensor: Tensor) -> Tensor:
    """The tensor if it is row-major without gaps, or else such a copy."""
    if is_torch(tensor):
        return tensor.contiguous()
    return tensor if tensor.flags.c_contiguous else tensor.copy(order="C")


def with_dense_rows(tensor: Tensor) -> Tensor:
    """The tensor if a kernel can take its strides and the last is 1, or else a dense copy."""
    strides = strides_of(tensor)
    return tensor if strides[-1] == 1 and min(strides) >= 0 else dense(tensor)
