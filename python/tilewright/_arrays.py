"""What a call needs from array libraries, beyond its warm path. None is imported unasked."""

import contextlib
import functools
import sys
from collections.abc import Collection
from typing import Any

_LEGACY_STREAM, _NO_ORDERING = 1, -1  # As `__dlpack__` names streams.
_ON_GPU = (2, 13)  # DLPack's numbers for device and managed memory.
_IMMUTABLE = {"jax", "jaxlib", "pyarrow", "tensorflow"}  # Not all of their versions tell DLPack.


def is_numpy(kind: type) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and issubclass(kind, numpy.ndarray)


def is_torch(tensor: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(tensor, torch.Tensor)


def _is_of(kind: type, libraries: Collection[str]) -> bool:
    return any(base.__module__.partition(".")[0] in libraries for base in kind.__mro__)


def _is_cupy(tensor: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(tensor, cupy.ndarray)


def describe(kind: type) -> tuple[bool, bool, bool, bool]:
    """Whether a type is NumPy's, is torch's, is immutable, and always needs `admit`."""
    torch, masked = sys.modules.get("torch"), sys.modules.get("numpy.ma")
    if torch is not None and issubclass(kind, torch.Tensor):
        from tilewright._torch_tensors import is_wrapper

        return False, True, False, is_wrapper(kind)
    has_mask = masked is not None and issubclass(kind, masked.MaskedArray)
    return is_numpy(kind), False, _is_of(kind, _IMMUTABLE), has_mask


def admit(tensor: Any, about: str) -> bool:
    """Refuses a tensor whose bytes are not all there is to it. Tells if it needs a gradient."""
    if is_torch(tensor):
        from tilewright import _torch_tensors

        return _torch_tensors.admit(tensor, about)
    masked = sys.modules.get("numpy.ma")
    if masked is not None and masked.is_masked(tensor):
        raise TypeError(
            f"{about}has masked elements, which a kernel would take for data; pass its "
            "filled(value) or its compressed()"
        )
    return False


def export(tensor: Any) -> tuple[object, int | None]:
    """A DLPack capsule for a tensor without an exchange table, and its library's current stream.

    Where that is unknown it is None, and the tensor is ready for the legacy stream.
    """
    if is_torch(tensor):
        torch = sys.modules["torch"]
        stream = torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else 0
        return torch.utils.dlpack.to_dlpack(tensor.detach()), stream
    stream, ordering = None, {}
    if _is_cupy(tensor):
        stream = sys.modules["cupy"].cuda.get_current_stream(tensor.device.id).ptr
        ordering = {"stream": _NO_ORDERING}
    elif tensor.__dlpack_device__()[0] in _ON_GPU:
        ordering = {"stream": _LEGACY_STREAM}
    try:
        return tensor.__dlpack__(max_version=(1, 0), **ordering), stream
    except TypeError:
        return tensor.__dlpack__(**ordering), stream


@functools.cache
def numpy_dtype(name: str) -> Any:
    import numpy

    if name.startswith(("bfloat", "float8")):
        import ml_dtypes

        return numpy.dtype(getattr(ml_dtypes, name))
    return numpy.dtype("uint8" if name == "float4_e2m1fn_x2" else name)


def allocate_like(like: Any, shape: list[int], dtype: str) -> Any:
    """An uninitialised tensor of the same library, and on the same device, as `like`."""
    if is_torch(like):
        return like.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype))
    if _is_cupy(like):
        with like.device:
            return sys.modules["cupy"].empty(shape, numpy_dtype(dtype))
    if is_numpy(type(like)) or not hasattr(like, "__array_namespace__"):
        return allocate(False, shape, dtype)
    library = like.__array_namespace__()
    would_narrow = dtype.endswith("64") and _is_of(type(like), ["jax", "jaxlib"])
    with sys.modules["jax"].enable_x64(True) if would_narrow else contextlib.nullcontext():
        return library.empty(tuple(shape), dtype=getattr(library, dtype), device=like.device)


def allocate(on_gpu: bool, shape: list[int], dtype: str) -> Any:
    """An uninitialised tensor for a call that has no other: torch's on a GPU, or else NumPy's."""
    torch = sys.modules.get("torch")
    if on_gpu and torch is not None and torch.cuda.is_available():
        return torch.empty(shape, dtype=getattr(torch, dtype), device="cuda")
    import numpy

    return numpy.empty(shape, numpy_dtype(dtype))


def detached(tensor: Any) -> Any:
    """The same memory, without a past in autograd, and taking none from what writes it."""
    return tensor.detach() if is_torch(tensor) else tensor


def dense(tensor: Any) -> Any:
    """The tensor if it is row-major without gaps, or else such a copy."""
    if is_torch(tensor):
        return tensor.contiguous()
    return tensor if tensor.flags.c_contiguous else tensor.copy(order="C")


def measure(tensor: Any, strides: bool) -> tuple[int, ...] | None:
    """A tensor's shape, or its strides in elements; None for what has neither."""
    if not hasattr(tensor, "shape"):
        return None
    if not strides:
        return tuple(map(int, tensor.shape))
    if is_torch(tensor):
        return tuple(tensor.stride())
    if not hasattr(tensor, "strides"):
        return None
    return tuple(stride // tensor.itemsize for stride in tensor.strides)
