"""Outputs must not overlap what other blocks are still reading."""

import itertools
import sys

from tilewright._arrays import is_torch
from tilewright.ops._operands import Tensor, dtype_of, strides_of


def _shares_memory(a: Tensor, b: Tensor) -> bool:
    """Whether the spans of two tensors meet."""
    if not is_torch(a):
        return not is_torch(b) and bool(sys.modules["numpy"].may_share_memory(a, b))

    def end(x: Tensor) -> int:
        if x.numel() == 0:
            return 0

        last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
        return int(x.data_ptr() + (last + 1) * x.element_size())

    return is_torch(b) and a.data_ptr() < end(b) and b.data_ptr() < end(a)


def require_apart(out: Tensor | None, **inputs: Tensor | None) -> None:
    for name, tensor in inputs.items() if out is not None else ():
        if tensor is not None and _shares_memory(out, tensor):
            raise ValueError(f"'out' overlaps '{name}', which is still read when it is written")


def _address(tensor: Tensor) -> int:
    return int(tensor.data_ptr() if is_torch(tensor) else tensor.ctypes.data)


def _collides(out: Tensor, tensor: Tensor) -> bool:
    """Whether two tensors of one shape may have an element in common at different indices."""
    if out is tensor or not _shares_memory(out, tensor):
        return False
    axes = zip(strides_of(out), strides_of(tensor), out.shape, strict=True)
    moving = sorted(axis for axis in axes if axis[2] > 1)
    if any(ours != theirs for ours, theirs, _ in moving):
        return True
    # Views side by side, such as two halves of each row, are apart on an axis that is not full.
    distance = abs(_address(out) - _address(tensor)) // dtype_of(out).bytes
    spans = itertools.accumulate((stride * (size - 1) for stride, _, size in moving), initial=0)
    for (stride, _, _), span in zip(moving, spans, strict=False):
        if span < distance < stride - span and all(
            s % stride == 0 for s, _, _ in moving if s > stride
        ):
            return False
    return distance != 0


def require_in_place_or_apart(out: Tensor | None, **inputs: Tensor) -> None:
    for name, tensor in inputs.items() if out is not None else ():
        if _collides(out, tensor):
            raise ValueError(f"'out' overlaps '{name}' without being it")
