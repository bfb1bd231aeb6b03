"""TileLang's questions about GPUs and targets."""

from collections.abc import Callable
from typing import Any

from tilewright import _devices, _native
from tilewright._targets import Target, TargetLike
from tilewright.compat._env import cuda_home
from tilewright.profiler._clocks import wait_for
from tilewright.utils.target import get_target_compute_version, parse_compute_version

Capability = tuple[int, int]

_UNITS = {"bytes": 1, "kb": 2**10, "mb": 2**20}
_RESERVED = 1024  # Of an SM's shared memory, for each block, since Ampere.

# The first capability of which each is true, and for targets the first of which it is no longer.
_OF_VERSIONS = {
    "have_fp16": (5, 3),
    "have_int8": (6, 0),
    "have_tensorcore": (7, 0),
    "have_bf16": (8, 0),
    "have_fp8": (8, 9),
}
_OF_TARGETS = {
    "have_mbarrier": ((9, 0), None),
    "have_pdl": ((9, 0), None),
    "have_tma": ((9, 0), None),
    "is_hopper": ((9, 0), (9, 1)),
    "target_has_async_copy": ((8, 0), None),
    "target_has_bulk_copy": ((9, 0), None),
    "target_has_ldmatrix": ((7, 5), None),
    "target_is_ampere": ((8, 0), (9, 0)),
    "target_is_cuda": ((0, 0), None),
    "target_is_hopper": ((9, 0), (10, 0)),
    "target_is_sm120": ((12, 0), (13, 0)),
    "target_is_turing": ((7, 5), (8, 0)),
    "target_is_volta": ((7, 0), (7, 5)),
}


def _of_version(first: Capability) -> Callable[..., bool]:
    def has(compute_version: str | None = None, target: TargetLike = None) -> bool:
        return parse_compute_version(compute_version or get_target_compute_version(target)) >= first

    return has


def _of_target(first: Capability, end: Capability | None) -> Callable[..., bool]:
    def has(target: TargetLike) -> bool:
        if not Target(target).arch.startswith("sm_"):
            return False
        capability = parse_compute_version(get_target_compute_version(target))
        return first <= capability and (end is None or capability < end)

    return has


_FEATURES = {name: _of_version(first) for name, first in _OF_VERSIONS.items()}
_FEATURES |= {name: _of_target(*span) for name, span in _OF_TARGETS.items()}
globals().update(_FEATURES)

__all__ = [
    "device_synchronize",
    "find_cuda_path",
    "get_available_cpu_count",
    "get_cuda_device_properties",
    "get_cuda_version",
    "get_device_name",
    "get_max_dynamic_shared_memory",
    "get_max_dynamic_shared_size_bytes",
    "get_registers_per_block",
    "get_shared_memory_per_block",
    "get_target_arch",
    "target_has_stmatrix",
    *_FEATURES,
]

get_available_cpu_count = _devices.usable_cpus


def target_has_stmatrix(target: TargetLike, is_m16n8: bool = False) -> bool:
    return _of_target((10, 0) if is_m16n8 else (9, 0), None)(target)


def get_target_arch(compute_version: str | Capability) -> str:
    """Such as "90a"."""
    if isinstance(compute_version, str):
        compute_version = parse_compute_version(compute_version)
    major, minor = compute_version
    return f"{major}{minor}{'a' if major >= 9 else ''}"


def find_cuda_path() -> str:
    if home := cuda_home():
        return home
    raise RuntimeError("there is no CUDA toolkit; CUDA_HOME can name one")


def get_cuda_version(cuda_path: str | None = None) -> tuple[int, ...]:
    """That of the NVRTC which compiles kernels."""
    return tuple(map(int, _native.describe_nvrtc()[1].split(".")))


def device_synchronize(device: Any = None) -> None:
    wait_for(device)


def get_cuda_device_properties(device_id: int = 0) -> Any:
    """torch's record of a GPU, or None if there is none."""
    if not _native.has_gpu():
        return None
    import torch

    return torch.cuda.get_device_properties(device_id)


def get_device_name(device_id: int = 0) -> str | None:
    return _devices.gpu(device_id).name if _native.has_gpu() else None


def get_registers_per_block(device_id: int = 0) -> int:
    return 2**16


def _in_units(count: int, unit: str) -> int:
    if unit not in _UNITS:
        raise ValueError(f"format must be one of {', '.join(_UNITS)}, not {unit!r}")
    return count // _UNITS[unit]


def get_shared_memory_per_block(device_id: int = 0, format: str = "bytes") -> int:
    """What a block has without asking for more."""
    return _in_units(48 * 2**10, format)


def get_max_dynamic_shared_memory(device: Any = None) -> int:
    """The most that a block can ask for."""
    ordinal = device if isinstance(device, int) else str(device).partition(":")[2]
    gpu = int(ordinal) if ordinal != "" and _native.has_gpu() else None
    return _native.shared_bytes(_native.resolve_target("cuda", gpu).partition("=")[2])


def get_max_dynamic_shared_size_bytes(device_id: int = 0, format: str = "bytes") -> int:
    """All that an SM has."""
    return _in_units(get_max_dynamic_shared_memory(device_id) + _RESERVED, format)
