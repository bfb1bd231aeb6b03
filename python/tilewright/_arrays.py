"""What a call needs from array libraries, beyond its warm path. None is imported unasked."""

import functools
import sys
from typing import Any

_LEGACY_STREAM = 1
_ON_GPU = (2, 13)  # DLPack's numbers for device and managed memory.


def is_numpy(kind: type) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and issubclass(kind, numpy.ndarray)


def is_torch(tensor: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(tensor, torch.Tensor)


def export(tensor: Any) -> tuple[object, int]:
    """A DLPack capsule, and the stream to work on, for a tensor without an exchange table."""
    if is_torch(tensor):
        torch = sys.modules["torch"]
        stream = torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else 0
        return torch.utils.dlpack.to_dlpack(tensor.detach()), stream
    ordering = {"stream": _LEGACY_STREAM} if tensor.__dlpack_device__()[0] in _ON_GPU else {}
    try:
        return tensor.__dlpack__(max_version=(1, 0), **ordering), 0
    except TypeError:
        return tensor.__dlpack__(**ordering), 0


@functools.cache
def numpy_dtype(name: str) -> Any:
    import numpy

    if name.startswith(("bfloat", "float8")):
        import ml_dtypes

        return numpy.dtype(getattr(ml_dtypes, name))
    return numpy.dtype("uint8" if name == "float4_e2m1fn_x2" else name)


def torch_makers(kind: type) -> tuple[Any, Any, Any, Any] | None:
    """For its tensors: torch, its makers on the CPU and on the current GPU, and which that is.

    They are private to torch, so nothing may depend on their being there.
    """
    torch = sys.modules.get("torch")
    if torch is None or kind is not torch.Tensor:
        return None
    try:
        makers = torch._C._dynamo.guards
        makers._empty_strided_cpu((2, 3), (3, 1), torch.uint8)
        current_gpu = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)
        return torch, makers._empty_strided_cpu, makers._empty_strided_cuda, current_gpu
    except (AttributeError, TypeError):
        return None


def allocate_like(like: Any, shape: list[int], dtype: str) -> Any:
    """An uninitialised tensor of the same library, and on the same device, as `like`."""
    if is_torch(like):
        return like.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype))
    if is_numpy(type(like)) or not hasattr(like, "__array_namespace__"):
        return allocate(False, shape, dtype)
    library = like.__array_namespace__()
    return library.empty(tuple(shape), dtype=getattr(library, dtype), device=like.device)


def allocate(on_gpu: bool, shape: list[int], dtype: str) -> Any:
    """An uninitialised tensor for a call that has no other: torch's on a GPU, or else NumPy's."""
    torch = sys.modules.get("torch")
    if on_gpu and torch is not None and torch.cuda.is_available():
        return torch.empty(shape, dtype=getattr(torch, dtype), device="cuda")
    import numpy

    return numpy.empty(shape, numpy_dtype(dtype))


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
