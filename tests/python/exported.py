"""Calling an exported library through ctypes, and from C."""

import ctypes
import os
import subprocess

import numpy as np

import tilewright as tw
import tilewright.language as T

DTYPES = {"int32": 4, "int64": 5, "float16": 12, "float32": 14}
BAD_ARGUMENT, NO_TARGET, OUT_OF_MEMORY, DEVICE_ERROR, KERNEL_FAULT = range(1, 6)


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        *((name, ctypes.c_int32) for name in ("dtype", "device", "rank")),
        *((name, ctypes.POINTER(ctypes.c_int64)) for name in ("shape", "strides")),
    )


def described(array, **changes):
    fields = {
        "data": array.ctypes.data,
        "dtype": DTYPES[array.dtype.name],
        "rank": array.ndim,
        "shape": array.shape,
        "strides": [stride // array.itemsize for stride in array.strides],
    } | changes
    for name in ("shape", "strides"):
        fields[name] = fields[name] and (ctypes.c_int64 * len(fields[name]))(*fields[name])
    return Tensor(**fields)


class Failure(Exception):
    """Its arguments are the status and the message."""


class Library:
    def __init__(self, path):
        self.name = os.path.basename(path).removeprefix("lib").removesuffix(".so")
        self.handle = ctypes.CDLL(path)

    def __call__(self, kernel, *arguments, device=0, stream=0):
        given = [described(a, device=device) if isinstance(a, np.ndarray) else a for a in arguments]
        given = [ctypes.byref(a) if isinstance(a, Tensor) else a for a in given]
        if status := self.handle[f"{self.name}_{kernel}"](*given, ctypes.c_void_p(stream)):
            last_error = self.handle[f"{self.name}_last_error"]
            last_error.restype = ctypes.c_char_p
            raise Failure(status, last_error().decode())


def run_c(source, files, folder, *arguments, **environment):
    """Builds a strict C99 program with a library, and returns the lines that it prints."""
    strict = ["-std=c99", "-O1", "-Wall", "-Wextra", "-Werror"]
    include = ["-I", os.path.dirname(files.header)]
    link = [files.library, "-pthread", "-ldl", "-lm", "-o", folder / "program"]
    subprocess.run(["cc", *strict, *include, source, *link], check=True)
    folders = [environment.get("LD_LIBRARY_PATH", os.environ.get("LD_LIBRARY_PATH")), include[1]]
    environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    command = [folder / "program", *map(str, arguments)]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.splitlines()


def gemm():
    m, n, k = T.dynamic("m, n, k")

    @T.prim_func
    def gemm(
        A: T.Tensor((m, k), T.float16),
        B: T.Tensor((n, k), T.float16),
        C: T.Tensor((m, n), T.float32),
    ):
        with T.Kernel(T.ceildiv(n, 128), T.ceildiv(m, 128), threads=256) as (bx, by):
            a = T.alloc_shared((128, 64), T.float16)
            b = T.alloc_shared((128, 64), T.float16)
            c = T.alloc_fragment((128, 128), T.float32)
            T.clear(c)
            for step in T.Pipelined(T.ceildiv(k, 64), num_stages=3):
                T.copy(A[by * 128, step * 64], a)
                T.copy(B[bx * 128, step * 64], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C[by * 128, bx * 128])

    return tw.compile(gemm)


def rotation():
    """Its blocks wait for each other."""
    rows = T.dynamic("rows")

    @T.prim_func
    def rotate(X: T.Tensor((rows, 40), T.int32)):
        between = T.alloc_global((rows, 40), T.int32)
        with T.Kernel(rows, threads=64) as b:
            T.copy(X[(b + 1) % rows, :], between[b, :])
            T.sync_grid()
            T.copy(between[b, :], X[b, :])

    return rotate


def pass_on():
    """Each block sends squares to the next rank, and prints the last that has come."""
    rank, size = T.comm.rank(), T.comm.size()

    @T.prim_func
    def pass_on(Inbox: T.Tensor((64,), T.int32), Flags: T.Tensor((2,), T.int64)):
        with T.Kernel(2, threads=32) as b:
            tile = T.alloc_fragment((32,), T.int32)
            for i in T.Parallel(32):
                tile[i] = (32 * b + i) ** 2 + 10_000 * rank
            T.comm.put_signal(tile, Inbox[32 * b], Flags[b], 1, (rank + 1) % size)
            T.comm.wait(Flags[b], 1)
            for _ in T.Parallel(1):
                T.print(Inbox[32 * b + 31] + 100_000 * rank, msg="got")

    return pass_on
