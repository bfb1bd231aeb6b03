"""Made-up inputs for a kernel."""

import enum
import importlib.util
import numbers
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilewright import _arrays, _devices, _native, _tensors
from tilewright._callable import CallableKernel
from tilewright.language import _dtypes
from tilewright.language._params import KernelParam


class TensorSupplyType(enum.Enum):
    """The values of made-up tensors."""

    Integer = 1  # From -2 to 2; from 0 if unsigned.
    Uniform = 2  # From -1 to 1.
    Normal = 3  # As in TileLang, about a mean of -1.
    Randn = 4
    Zero = 5
    One = 6
    Auto = 7  # Uniform for float16, bfloat16 and float32, and otherwise Integer.


class _NumPy:
    def __init__(self, count: int) -> None:
        import numpy

        self._random, self._count = numpy.random, count

    def integers(self, least: int, most: int) -> Any:
        return self._random.randint(least, most + 1, self._count, dtype="int16")

    def uniform(self) -> Any:
        return self._random.uniform(-1, 1, self._count)

    def normal(self) -> Any:
        return self._random.standard_normal(self._count)

    def convert(self, values: Any, dtype: str) -> Any:
        return values.astype(_arrays.numpy_dtype(dtype))


class _Torch:
    def __init__(self, count: int, device: str) -> None:
        self._count, self._device = count, device

    def _empty(self, dtype: str) -> Any:
        import torch

        return torch.empty(self._count, dtype=getattr(torch, dtype), device=self._device)

    def integers(self, least: int, most: int) -> Any:
        return self._empty("int16").random_(least, most + 1)

    def uniform(self) -> Any:
        return self._empty("float32").uniform_(-1, 1)

    def normal(self) -> Any:
        return self._empty("float32").normal_()

    def convert(self, values: Any, dtype: str) -> Any:
        return values.to(_dtypes.dtype(dtype).as_torch())


def _source(count: int, device: str) -> _NumPy | _Torch:
    """A GPU's tensors are torch's if it is installed, and the host's if the program uses it."""
    if device == "cpu":
        return _Torch(count, device) if "torch" in sys.modules else _NumPy(count)
    if importlib.util.find_spec("torch") and importlib.import_module("torch").cuda.is_available():
        return _Torch(count, device)
    return _NumPy(count)


def _values(param: KernelParam, kind: TensorSupplyType, source: _NumPy | _Torch) -> Any:
    if param.dtype.startswith("float4"):
        bounds = (0, 0) if kind is TensorSupplyType.Zero else (0, 255)
        return source.convert(source.integers(*bounds), "uint8")
    if kind is TensorSupplyType.Auto and param.dtype in ("float16", "bfloat16", "float32"):
        kind = TensorSupplyType.Uniform
    signed = not param.is_unsigned() and not param.is_boolean()
    if kind in (TensorSupplyType.Zero, TensorSupplyType.One):
        values = source.integers(*[int(kind is TensorSupplyType.One)] * 2)
    elif kind in (TensorSupplyType.Integer, TensorSupplyType.Auto) or "float" not in param.dtype:
        values = source.integers(-2 if signed else 0, 1 if param.is_boolean() else 2)
    elif kind is TensorSupplyType.Uniform:
        values = source.uniform()
    else:
        values = source.normal() - int(kind is TensorSupplyType.Normal)
    return source.convert(values, param.dtype)


def _tensor(
    param: KernelParam,
    kind: TensorSupplyType,
    device: str,
    shape: Sequence[int],
    strides: Sequence[int],
) -> Any:
    if (per_byte := 8 // param.dtype.bits) > 1:
        shape = [*shape[:-1], shape[-1] // per_byte]
        strides = [*(stride // per_byte for stride in strides[:-1]), 1]
    flat = _values(param, kind, _source(_tensors.span(shape, strides), device))
    return _tensors.strided(flat, shape, strides)


def require_supply_type(kind: object) -> None:
    if not isinstance(kind, TensorSupplyType):
        raise TypeError(f"the supply type must be a TensorSupplyType, not {kind!r}")


def get_tensor_supply(
    supply_type: TensorSupplyType = TensorSupplyType.Integer,
) -> Callable[[KernelParam], Any]:
    """A function that makes a dense tensor for a parameter, on the current device."""
    require_supply_type(supply_type)

    def supply(param: KernelParam) -> Any:
        if not isinstance(param, KernelParam):  # Anything with a dtype and a shape will do.
            param = KernelParam(param.dtype, list(param.shape))
        if param.is_scalar():
            raise ValueError(f"no tensor can be made for '{param.name}', which is a scalar")
        if not all(isinstance(size, numbers.Integral) for size in param.shape):
            raise ValueError(f"'{param.name}' has the dynamic shape {param.shape}")
        strides = [1] * len(param.shape)
        for axis in reversed(range(len(strides) - 1)):
            strides[axis] = strides[axis + 1] * param.shape[axis + 1]
        return _tensor(param, supply_type, _devices.device_for(None), param.shape, strides)

    return supply


def make_arguments(
    kernel: CallableKernel,
    kind: TensorSupplyType,
    given: Mapping[str, Any],
    advice: str,
    with_outputs: bool = False,
) -> list[Any]:
    """Arguments for a call. Dynamic sizes and scalars are taken by name from `given`."""
    if _native.reach_of(kernel)[0]:
        raise ValueError(f"inputs cannot be made up for a kernel that follows addresses; {advice}")
    scalars = [param.name for param in kernel.params if param.is_scalar()]
    needed = [*_native.dynamic_sizes(kernel), *scalars]
    if missing := [name for name in needed if name not in given]:
        names = ", ".join(map(repr, dict.fromkeys(missing)))
        raise ValueError(f"inputs cannot be made up without a value for {names}; {advice}")
    integers = {name: int(given[name]) for name in needed if hasattr(given[name], "__index__")}
    device = _devices.device_for(_native.named_target(kernel))
    return [
        given[param.name]
        if param.is_scalar()
        else _tensor(param, kind, device, *_native.extents(kernel, position, integers))
        for position, param in enumerate(kernel.params)
        if with_outputs or position not in kernel.out_idx
    ]
