"""Questions about targets."""

import re

from tilewright import _devices, _native
from tilewright._targets import Target, TargetLike

__all__ = ["determine_target", "get_target_compute_version", "parse_compute_version"]


def determine_target(target: TargetLike = "auto", return_object: bool = False) -> Target:
    """The target that "auto" stands for; any other is checked and returned.

    It is a string that also has `kind.name` and `arch`, whatever `return_object` says.
    """
    return Target(target)


def get_target_compute_version(target: TargetLike = None) -> str:
    """The compute capability of a GPU target, such as "9.0"."""
    target = determine_target(target)
    if target == "cuda" and _native.has_gpu():
        gpu = _devices.gpu()
        return f"{gpu.major}.{gpu.minor}"
    if arch := re.search(r"sm_(\d+)(\d)", target.arch):
        return f"{arch[1]}.{arch[2]}"
    raise ValueError(f"the target '{target}' is not a GPU, so it has no compute version")


def parse_compute_version(compute_version: str) -> tuple[int, int]:
    """The two numbers of a compute capability: (9, 0) for "9.0"."""
    if parts := re.fullmatch(r"(\d+)\.(\d+)(\.?[a-z])?", compute_version):
        return int(parts[1]), int(parts[2])
    raise ValueError(f"a compute version looks like '9.0', not {compute_version!r}")
