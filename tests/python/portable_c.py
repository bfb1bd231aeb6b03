"""Kernels for processors that this one is not."""

import ctypes
import re
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any


def runs_here(flag: str) -> bool:
    return flag in Path("/proc/cpuinfo").read_text().split()


def as_portable_c(
    kernel: Any, folder: Path, names: Sequence[str], blocks: int
) -> Callable[..., None]:
    """Runs the C of another architecture, compiled without that architecture's instructions."""
    source = kernel.get_kernel_source()
    library = Path(tempfile.mkdtemp(dir=folder)) / "kernel.so"  # A path is loaded only once.
    flags = ["-O1", "-w", "-fno-strict-aliasing", "-fPIC", "-shared", "-xc", "-", "-lm"]
    subprocess.run(["cc", *flags, "-o", library], input=source, text=True, check=True)
    run = ctypes.CDLL(str(library))[re.findall(r"const char\* (\w+)\(", source)[0]]
    order = re.findall(r"const (\w+) = .*arguments\[", source)

    def call(*arrays: Any) -> None:
        places = [ctypes.c_void_p(arrays[names.index(name)].ctypes.data) for name in order]
        arguments = (ctypes.c_void_p * len(places))(*map(ctypes.addressof, places))
        scratch = ctypes.create_string_buffer(b"\xff" * (1 << 20))
        for block in range(blocks):
            run(arguments, block, scratch)

    return call
