"""Builds cub_peers.cu with nvcc, and calls it on torch's tensors."""

import ctypes
import functools
import subprocess
from collections.abc import Callable
from pathlib import Path

import torch

SOURCE = Path(__file__).with_name("cub_peers.cu")
BUILT = SOURCE.parents[1] / "build" / "cub_peers.so"


@functools.cache
def library() -> ctypes.CDLL:
    if not BUILT.exists() or BUILT.stat().st_mtime < SOURCE.stat().st_mtime:
        BUILT.parent.mkdir(exist_ok=True)
        flags = ["-O3", "-arch=native", "-shared", "-Xcompiler=-fPIC"]
        subprocess.run(["nvcc", *flags, SOURCE, "-o", BUILT], check=True)
    return ctypes.CDLL(str(BUILT))


def prepared(name: str, x: torch.Tensor, *others: torch.Tensor | None) -> Callable[[], None]:
    """A call with its scratch memory at hand. `others` are out, values, sorted values and count."""
    function = getattr(library(), f"{name}_{str(x.dtype).removeprefix('torch.')}")
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    function.argtypes, function.restype = (
        [pointer, size, *[pointer] * 5, ctypes.c_int, pointer],
        size,
    )
    arrays = [None if array is None else array.data_ptr() for array in (x, *others)]
    arguments = (*arrays, len(x), torch.cuda.current_stream().cuda_stream)
    scratch = torch.empty(function(None, 0, *arguments), dtype=torch.uint8, device=x.device)

    def run() -> None:
        if function(scratch.data_ptr(), len(scratch), *arguments) == 0:
            raise RuntimeError(f"CUB's {name} failed")

    return run
