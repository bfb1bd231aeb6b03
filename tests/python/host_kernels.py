"""Small programs for the tests of the runtime, and a way to run them in a new process."""

import ctypes
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

import tilewright as tw
import tilewright.language as T


def scale(dtype="float32"):
    m, n = T.dynamic("m, n")

    @T.prim_func
    def scale(A: T.Tensor((m, n), dtype), gain: T.int32, B: T.Tensor((m, n), dtype)):
        with T.Kernel(m, T.ceildiv(n, 64), threads=32) as (row, b):
            for j in T.Parallel(64):
                B[row, b * 64 + j] = A[row, b * 64 + j] * gain

    return scale


def adding(amount):
    """A kernel that differs with the amount."""

    @T.prim_func
    def add(A: T.Tensor(8, "int32")):
        with T.Kernel(1):
            for i in T.Parallel(8):
                A[i] += amount

    return add


def check_adding(amount):
    values = np.arange(8, dtype="int32")
    tw.compile(adding(amount), target="cpu")(values)
    np.testing.assert_array_equal(values, np.arange(8) + amount)


def through_scratch(n):
    @T.prim_func
    def reverse(A: T.Tensor(n, "int32"), turns: T.int32):
        scratch = T.alloc_global(n, "int32")
        for turn in range(turns):
            if turn != 1:
                with T.Kernel(1):
                    for i in T.Parallel(n):
                        scratch[i] = A[n - 1 - i] + turn
                with T.Kernel(1):
                    T.copy(scratch, A)

    return reverse


@tw.jit
def matmul(A, B, C, tile=128):
    M, N, K = T.const("M, N, K")
    A: T.Tensor((M, K), T.float16)
    B: T.Tensor((N, K), T.float16)
    C: T.Tensor((M, N), T.float16)
    with T.Kernel(T.ceildiv(N, tile), T.ceildiv(M, tile), threads=256) as (bx, by):
        a = T.alloc_shared((tile, 64), T.float16)
        b = T.alloc_shared((tile, 64), T.float16)
        c = T.alloc_fragment((tile, tile), T.float32)
        T.clear(c)
        for k in T.Pipelined(T.ceildiv(K, 64), num_stages=3):
            T.copy(A[by * tile, k * 64], a)
            T.copy(B[bx * tile, k * 64], b)
            T.gemm(a, b, c, transpose_B=True)
        T.copy(c, C[by * tile, bx * tile])


class Foreign:
    """A NumPy array that is known only through DLPack, and may claim to be on a GPU."""

    def __init__(self, array, on_gpu=False):
        self.array, self.shape, self.on_gpu = array, array.shape, on_gpu

    def __dlpack_device__(self):
        return (2 if self.on_gpu else 1), 0

    def __dlpack__(self, stream=None):
        capsule = self.array.__dlpack__()
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_int32.from_address(tensor + 8).value = self.__dlpack_device__()[0]
        return capsule


def run_python(code, **environment):
    """Runs `code` in a new interpreter, and returns the lines that it printed."""
    path = os.pathsep.join(str(p) for p in (Path(__file__).parent, Path(tw.__file__).parents[1]))
    prelude = "import numpy as np, tilewright as tw\nfrom host_kernels import *\n"
    result = subprocess.run(
        [sys.executable, "-u", "-c", prelude + textwrap.dedent(code)],
        env={**os.environ, "PYTHONPATH": path, **environment},
        capture_output=True,
        text=True,
        timeout=600,  # Only so that a deadlock ends.
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def run_command(*words, **environment):
    """The finished process of `tilewright`, with these arguments."""
    command = [sys.executable, "-m", "tilewright", *map(str, words)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
