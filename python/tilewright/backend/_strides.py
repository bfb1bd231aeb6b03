"""How a traced tensor lies in memory, at the sizes of the call that was traced."""

import torch

from tilewright.backend._sizes import has_hints, hint


def order_of(x: torch.Tensor) -> list[int]:
    """Its axes, the slowest first."""
    return sorted(range(x.ndim), key=lambda axis: -hint(x.stride(axis)))


def in_order(x: torch.Tensor, order: list[int]) -> torch.Tensor:
    """The tensor, or a copy of it, that is dense with its axes in that order."""
    return x.permute(order).contiguous().permute([order.index(axis) for axis in range(x.ndim)])


def _gaps(x: torch.Tensor) -> list[int]:
    """How far each stride goes beyond what the faster axes cover."""
    gaps, covered = [], 1
    for axis in reversed(order_of(x)) if hint(x.numel()) else ():
        if (extent := hint(x.shape[axis])) > 1:
            gaps.append(hint(x.stride(axis)) - covered)
            covered += hint(x.stride(axis)) * (extent - 1)
    return gaps


def is_permutation(x: torch.Tensor) -> bool:
    """Whether it is dense in one of several orders."""
    return (
        x.layout == torch.strided
        and not x.is_nested
        and x.ndim > 1
        and has_hints(x)
        and not any(_gaps(x))
    )


def may_repeat_elements(x: torch.Tensor) -> bool:
    return any(gap < 0 for gap in _gaps(x))


def fills_storage(x: torch.Tensor) -> bool:
    size = hint(x.untyped_storage().nbytes())
    return hint(x.storage_offset()) == 0 and size == hint(x.numel()) * x.element_size()
