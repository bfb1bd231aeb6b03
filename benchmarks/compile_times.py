"""Times one compilation in a new process, whose imports are done but whose NVRTC is not loaded."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path


def _in_new_process(*arguments, **settings):
    environment = {**os.environ, **settings}
    environment.pop("TILEWRIGHT_DISABLE_FILE_CACHING", None)
    command = [sys.executable, __file__, *map(str, arguments)]
    return float(subprocess.check_output(command, env=environment, text=True))


def of_gemm(tile, fused, cache):
    """Seconds from calling the function that defines the GEMM to having its binary."""
    return _in_new_process("gemm", *tile, int(fused), TILEWRIGHT_CACHE_DIR=cache)


def of_cuda_file(path):
    """Seconds that NVRTC takes over a header-free CUDA file."""
    return _in_new_process("cuda", path)


def _time_gemm(block_M, block_N, block_K, fused):
    import programs

    import tilewright as tw

    start = time.perf_counter()
    tile = (block_M, block_N, block_K)
    program = programs.gemm(4096, 4096, 4096, "bfloat16", tile, transpose_B=True, fused=bool(fused))
    tw.compile(program, target="cuda -arch=sm_90a")
    return time.perf_counter() - start


def _time_cuda(path):
    source = Path(path).read_bytes()
    flags = [b"-arch=sm_90a", b"-std=c++20", b"-default-device", b"--no-cache"]
    start = time.perf_counter()
    nvrtc, program = ctypes.CDLL("libnvrtc.so.13"), ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"reference.cu", 0, None, None)
    if nvrtc.nvrtcCompileProgram(program, len(flags), (ctypes.c_char_p * len(flags))(*flags)):
        raise SystemExit(f"NVRTC cannot compile {path}")
    return time.perf_counter() - start


if __name__ == "__main__":
    what, *rest = sys.argv[1:]
    print(_time_gemm(*map(int, rest)) if what == "gemm" else _time_cuda(*rest))
