"""Questions about targets."""

import re

from tilewright import _devices, _native

__all__ = ["determine_target", "get_target_compute_version", "parse_compute_version"]


def determine_target(target: str | None = "auto", return_object: bool = False) -> str:
    """The target that "auto" stands for; any other is checked and returned.

    A target is always a string, whatever `return_object` says.
    """
    if target is None or target == "auto":
        target = _devices.usual_target()
    if not isinstance(target, str):
        raise TypeError(f"target must be a string, not {type(target).__name__}")
    _native.resolve_target(target)
    return target


def get_target_compute_version(target: str | None = None) -> str:
    """The compute capability of a GPU target, such as "9.0"."""
    target = determine_target(target)
    if target == "cuda" and _native.has_gpu():
        gpu = _devices.gpu()
        return f"{gpu.major}.{gpu.minor}"
    if arch := re.search(r"sm_(\d+)(\d)", _native.resolve_target(target)):
        return f"{arch[1]}.{arch[2]}"
    raise ValueError(f"the target '{target}' is not a GPU, so it has no compute version")


def parse_compute_version(compute_version: str) -> tuple[int, int]:
    """The two numbers of a compute capability: (9, 0) for "9.0"."""
    if parts := re.fullmatch(r"(\d+)\.(\d+)(\.?[a-z])?", compute_version):
        return int(parts[1]), int(parts[2])
    raise ValueError(f"a compute version looks like '9.0', not {compute_version!r}")
