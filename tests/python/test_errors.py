"""Wrong programs. In each, `!` marks the line at which the error must be laid."""

import runpy
import textwrap

import numpy as np
import pytest

import tilewright as tw

HEAD = """\
import tilewright.language as T
@T.prim_func
def main(A: T.Tensor((64, 64)), n: T.int32):
    with T.Kernel(2) as b:
        S = T.alloc_shared((16, 32), "float32")
        F = T.alloc_fragment((16, 16), "float32")
"""

ERRORS = {
    "x = A[0, 0]\nif x > 1:\n  x = 1\n!A[0, 0] = x": "'x' is read here, but was rebound on line 9",
    "if n:\n  x = 1\nelse:\n  x = 2\n!A[0, 0] = x": "rebound on line 10 inside a run-time branch",
    "s = 0\nfor i in range(4):\n!  s += A[0, i]": "'s' is rebound in a run-time loop that has read",
    "m = A[0, 0]\nfor i in range(4):\n  if A[0, i] > m:\n!    m = A[0, i]": "'m' is rebound in a",
    "i = 0\nwhile i < n:\n!  i += 1": "'i' is rebound in a run-time loop",
    "for i in range(4):\n  pass\n!A[0, i] = 0": "'i' was bound on line 7, and ended with",
    "v = []\nfor i in range(4):\n  v.append(i)\n!A[0, v[0]] = 0": "a list (by 'v') is read here",
    "if n:\n  L = T.alloc_local(2, 'int32')\n!L[0] = 0": "'L' is used outside the loop, branch",
    "x = 0\n@T.macro\ndef f():\n  nonlocal x\n  x = 1\nif n:\n  f()\n!A[0, 0] = x": "on line 11",
    "if n:\n!  return": "'return' ends tracing",
    "!for i in n:\n  pass": "a loop cannot run over n",
    "for i in [1, 2]:\n  if n:\n!    break": "its 'break' cannot be in a run-time branch",
    "for i in range(4):\n  T.clear(S)\n!  S = F": "'S' is rebound in a run-time loop",
    "if n:\n  S = 1\nfor i in range(4):\n  T.clear(S)\n!  S = F": "'S' is rebound in a run-time",
    "!for i, j in T.Parallel(4):\n  pass": "has 1 indices, but 2 are named",
    "!while True:\n  pass": "always true",
    "for i in T.Parallel(4):\n!  break": "'break' cannot leave a Parallel loop",
    "for i in T.Parallel(4):\n!  T.clear(F)": "T.fill is shared by the whole block",
    "!with T.Kernel(1):\n  pass": "a kernel cannot be launched inside another",
    "!A[0, 0] = max(n, 1)": "is known only at run time, so Python cannot branch",
    "!A[0, 0] = n / 2": "'/' needs a float on one side, but got int32 and int32",
    "!A[0, 0] = A[0, 1] // 2": "'//' takes integers, but got float32 and int32",
    "!T.cumsum(F, dim=1.0)": "dim must be a constant integer, not 1.0",
    "!T.reduce_sum(S, F, dim=None)": "dim must be a constant integer, not None",
    "!A[0, 0] = n % 0": "division of n by zero",
    "!A[0, 0] = n << 32": "cannot be shifted by 32 bits",
    "!A[0, 0] = n or 1": "'or' takes bools at run time",
    "!A[0] = 1": "'A' has the shape (64, 64), so it needs 2 indices, not 1",
    "!A[0.5, 0] = 1": "an index of 'A' must be an integer",
    "!S[0, 32] = 1": "the index 32 is outside axis 1 of 'S', whose shape is (16, 32)",
    "!F += 1": "the buffer 'F' is not a scalar",
    "!G = T.alloc_shared((n, 4), 'float32')": "buffer 'G' must be positive constants, but one is n",
    "!G = T.alloc_shared(4, 'float7')": "unknown dtype 'float7'",
    "!T.copy(S, F)": "T.copy from 'S' (16, 32) to 'F' (16, 16): their shapes differ",
    "!T.copy(A[0, :16], F)": "their axes do not pair up",
    "!T.copy(A[:16, :32], F)": "the destination is too small",
    "!T.copy(F, S[0, 20])": "16 elements from index 20 overrun axis 1 of 'S'",
    "!T.copy(A[::2, :], F)": "the step of a slice must be 1, not 2",
    "!T.gemm(S, S, F)": "the inner sizes 32 and 16 differ",
    "!T.gemm(S, S, F, transpose_A=True)": "shape (32, 32), which does not fit 'F' (16, 16)",
    "!T.gemm(A, S, F)": "operand A of T.gemm must be a shared tile or a fragment, but 'A' is",
}

WARNINGS = {
    "!T.copy(A[:8, :16], F)": "the source is read past its end",
    "!T.copy(F, A[:8, :16])": "only the common part is copied",
}


def write(folder, body):
    """The program's file, and its marked line."""
    marked = next(i for i, line in enumerate(body.splitlines(), 7) if line.startswith("!"))
    path = folder / "program.py"
    path.write_text(HEAD + textwrap.indent(body.replace("!", ""), " " * 8) + "\n")
    return str(path), marked


@pytest.mark.parametrize("body", ERRORS)
def test_an_error_names_its_cause_and_line(tmp_path, body):
    path, line = write(tmp_path, body)
    with pytest.raises(tw.CompileError) as caught:
        runpy.run_path(path)
    assert str(caught.value).startswith(f"{path}:{line}: ")
    assert ERRORS[body] in str(caught.value)


@pytest.mark.parametrize("body", WARNINGS)
def test_a_warning_names_its_cause_and_line(tmp_path, body):
    path, line = write(tmp_path, body)
    with pytest.warns(UserWarning, match=WARNINGS[body]) as caught:
        runpy.run_path(path)
    assert [(w.filename, w.lineno) for w in caught] == [(path, line)]


def test_plain_shadowing_is_allowed(tmp_path):
    body = "!x = 1\nfor i in range(4):\n  x = i\n  A[0, x] = 0\n"
    body += "for i in range(2):\n  x = 7\n  A[x, i] = 1"
    assert "A[7, i.1] = float32(1)" in str(runpy.run_path(write(tmp_path, body)[0])["main"])


def test_the_simulator_lays_a_fault_at_its_line(tmp_path):
    path, line = write(tmp_path, "!S[n, 0] = 1\nT.copy(S, A[b * 16, 0])")
    kernel = tw.compile(runpy.run_path(path)["main"], target="sim")
    with pytest.raises(tw.KernelFault, match="out of bounds: S") as caught:
        kernel(np.zeros((64, 64), "float32"), 1000)
    assert (caught.value.filename, caught.value.lineno) == (path, line)
