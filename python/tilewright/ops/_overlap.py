"""Outputs must not overlap what other blocks are still reading."""

import sys
from collections.abc import Sequence

from tilewright._arrays import is_torch
from tilewright.ops._operands import Tensor, dtype_of, require_writable, result


def _shares_memory(a: Tensor, b: Tensor) -> bool:
    """Whether the spans of two tensors meet."""
    if not is_torch(a):
        return not is_torch(b) and bool(sys.modules["numpy"].may_share_memory(a, b))

    def end(x: Tensor) -> int:
        last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
        return int(x.data_ptr() + (last + 1) * x.element_size())

    return is_torch(b) and a.data_ptr() < end(b) and b.data_ptr() < end(a)


def require_apart(out: Tensor | None, **inputs: Tensor) -> None:
    for name, tensor in inputs.items() if out is not None else ():
        if _shares_memory(out, tensor):
            raise ValueError(f"'out' overlaps '{name}', which is still read when it is written")


def separate_result(shape: Sequence[int], out: Tensor | None, **inputs: Tensor) -> Tensor:
    """A result like the first input, with dense rows, that overlaps no input."""
    like = next(iter(inputs.values()))
    checked = result(like, shape, dtype_of(like), out)
    require_writable("out", checked)
    require_apart(out, **inputs)
    return checked
