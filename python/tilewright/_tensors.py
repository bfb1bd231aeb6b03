"""What the profiler and the tuner do alike to NumPy arrays and torch tensors."""

from collections.abc import Iterable, Sequence
from typing import Any

from tilewright._arrays import is_numpy, is_torch, measure


def is_tensor(value: object) -> bool:
    return hasattr(value, "__dlpack__")


def device_of(values: Iterable[Any]) -> str | None:
    """The device of the first tensor, if there is one."""
    for value in filter(is_tensor, values):
        return str(value.device) if is_torch(value) else "cpu"
    return None


def outline(value: Any) -> tuple[Any, ...] | None:
    """A tensor's dtype, shape and strides; None for anything else."""
    if not is_tensor(value):
        return None
    dtype = str(value.dtype).removeprefix("torch.")
    return dtype, measure(value, strides=False), measure(value, strides=True)


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The number of elements from a tensor's first to its last."""
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def strided(tensor: Any, shape: Sequence[int], strides: Sequence[int]) -> Any:
    """A view that starts where `tensor` does, with strides in elements."""
    if is_torch(tensor):
        return tensor.as_strided(shape, strides)
    from numpy.lib.stride_tricks import as_strided

    # NumPy's array interface cannot name the types of ml_dtypes.
    raw = tensor.view(f"V{tensor.itemsize}")
    return as_strided(raw, shape, [n * tensor.itemsize for n in strides]).view(tensor.dtype)


def _copy(tensor: Any) -> Any:
    if not is_torch(tensor) and not is_numpy(type(tensor)):
        raise TypeError(
            "only NumPy arrays and torch tensors can be checked or tuned on, "
            f"not a {type(tensor).__name__}"
        )
    shape, strides = tuple(tensor.shape), measure(tensor, strides=True) or ()
    if any(stride < 0 and size > 1 for size, stride in zip(shape, strides, strict=True)):
        raise ValueError(f"a tensor must not have a negative stride, but one has {strides}")
    flat = strided(tensor, [span(shape, strides)], [1])
    return strided(flat.detach().clone() if is_torch(flat) else flat.copy(), shape, strides)


def copies(values: Sequence[Any]) -> list[Any]:
    """The values, with each tensor in new memory of the same strides, and repeated if it was."""
    distinct = {id(value): value for value in values if is_tensor(value)}
    made = {identity: _copy(tensor) for identity, tensor in distinct.items()}
    return [made.get(id(value), value) for value in values]
