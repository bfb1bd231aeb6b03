"""The hardware. A device is named as in torch: "cpu", or "cuda:0"."""

import contextlib
import platform
import sys
from typing import NamedTuple

from tilewright import _native


class Gpu(NamedTuple):
    name: str
    major: int
    minor: int
    multiprocessors: int


def gpu(ordinal: int | None = None) -> Gpu:
    return Gpu(*_native.describe_gpu(_current_gpu() if ordinal is None else ordinal))


def _current_gpu() -> int:
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        return int(torch.cuda.current_device())
    return _native.current_gpu()


def usual_target() -> str:
    """The target of a kernel that names none, and has no tensors to go by."""
    return _native.default_target() or ("cuda" if _native.has_gpu() else "cpu")


def device_for(target: str | None) -> str:
    """Where the tensors of a kernel with this target belong."""
    on_gpu = (target or usual_target()).startswith("cuda") and _native.has_gpu()
    return f"cuda:{_current_gpu()}" if on_gpu else "cpu"


def usable_cpus() -> int:
    return _native.cpu_share()


def cpu_threads() -> int:
    return _native.cpu_threads() or usable_cpus()


def _cpu_model() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()


def describe(device: str) -> str:
    """A text that is the same for two devices only if they should be equally fast."""
    if device == "cpu":
        return f"{_cpu_model()}, {cpu_threads()} threads"
    name, major, minor, multiprocessors = gpu(int(device.partition(":")[2]))
    return f"{name}, capability {major}.{minor}, {multiprocessors} multiprocessors"
