"""Symmetric memory, as the arrays that users know."""

import math
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy

from tilewright._arrays import is_torch, numpy_dtype
from tilewright._native import comm as _native
from tilewright.comm._machines import Machine
from tilewright.language import _dtypes
from tilewright.language._dtype_names import is_known


class Place(NamedTuple):
    """Where the ranks of a world run. The machine has as many units as the poorest of them."""

    device: str
    """As torch names it, or "sim"."""
    machine: Machine

    @property
    def is_simulated(self) -> bool:
        return self.device == "sim"

    def require(self, name: str, tensor: Any) -> None:
        own = "cpu" if self.is_simulated else self.device
        device = str(tensor.device) if is_torch(tensor) else "cpu"
        if device != own:
            raise ValueError(f"'{name}' is on {device}, but this rank is on {own}")


class _Lender:
    """Keeps the memory for as long as an array has it."""

    def __init__(self, memory: _native.Memory, size: int, protocol: str) -> None:
        self._memory = memory
        interface = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (memory.address, False),
        }
        setattr(self, protocol, interface)


def retyped(raw: Any, dtype: str) -> Any:
    """Bytes as another dtype, along the last axis."""
    return raw.view(_dtypes.dtype(dtype).as_torch() if is_torch(raw) else numpy_dtype(dtype))


def allocate(team: _native.Team, place: Place, shape: int | Iterable[int], dtype: Any) -> Any:
    sizes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    if min(sizes, default=0) < 0:
        raise ValueError(f"the shape {sizes} has a negative size")
    if not is_known(dtype) or _dtypes.dtype(dtype).bits < 8:
        raise TypeError(f"a symmetric tensor cannot have the dtype {dtype}")
    kind = _dtypes.dtype(dtype)
    size = math.prod(sizes) * kind.bytes
    if size >= 2**62:
        raise ValueError(f"the shape {sizes} is too large")
    memory = team.allocate(size, f"{kind} {sizes}")
    if not place.device.startswith("cuda"):
        raw = numpy.asarray(_Lender(memory, size, "__array_interface__"))
        return retyped(raw, kind).reshape(sizes)
    import torch

    lender = _Lender(memory, max(size, kind.bytes), "__cuda_array_interface__")
    return retyped(torch.as_tensor(lender, device=place.device), kind)[: math.prod(sizes)].view(
        sizes
    )
