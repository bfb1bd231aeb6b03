"""Code for aarch64, exported by a cross compiler and run under qemu."""

import shutil
import subprocess

import exported
import numpy as np
import pytest
from test_docs import run_page
from test_targets import DTYPES, check_product, product

import tilewright as tw

CC = "aarch64-linux-gnu-gcc"
pytestmark = pytest.mark.skipif(
    not (shutil.which(CC) and shutil.which("qemu-aarch64")),
    reason="`scripts/setup cross` has not been run",
)

MAIN = """
#include <stdio.h>
#include "kernels.h"
static _Alignas(64) char memory[{size}];
int main(void) {{
  if (fread(memory, sizeof memory, 1, stdin) != 1) return 1;
  return kernels_run({arguments}, NULL) || fwrite(memory, sizeof memory, 1, stdout) != 1;
}}
"""


def describe(array, start):
    dtype, shape = array.dtype.name.upper(), ", ".join(map(str, array.shape))
    fields = f"TILEWRIGHT_{dtype}, TILEWRIGHT_HOST, {array.ndim}, (int64_t[]){{{shape}}}, NULL"
    return f"&(tilewright_tensor){{memory + {start}, {fields}}}"


@pytest.fixture
def on_arm(tmp_path, monkeypatch):
    """Makes a program into a function that runs it on arrays."""

    def run(program, arrays):
        with monkeypatch.context() as patch:
            patch.setenv("CC", CC)
            files = tw.build_library(
                tmp_path / "kernels", {"run": program}, targets=["cpu -arch=neon"], static=True
            )
        starts = np.cumsum([0, *(a.nbytes + -a.nbytes % 64 for a in arrays)])
        arguments = map(describe, arrays, starts)
        (tmp_path / "main.c").write_text(
            MAIN.format(size=starts[-1], arguments=", ".join(arguments))
        )
        subprocess.run(
            [CC, "-static", "main.c", files.library, "-lm", "-o", "main"], cwd=tmp_path, check=True
        )
        given = b"".join(a.tobytes() + bytes(-a.nbytes % 64) for a in arrays)
        memory = subprocess.check_output(["qemu-aarch64", tmp_path / "main"], input=given)
        for a, start in zip(arrays, starts, strict=False):
            a[...] = np.frombuffer(memory, a.dtype, a.size, start).reshape(a.shape)

    return lambda program: lambda *arrays: run(program, arrays)


@pytest.mark.parametrize(("dtype", "sums"), DTYPES)
def test_products(on_arm, dtype, sums):
    check_product(on_arm(product(dtype, sums)), dtype, sums)


def test_the_gemm_uses_vectors(on_arm, tmp_path):
    a, b = (
        np.random.default_rng(n).integers(-4, 5, (n, 100)).astype("float16") for n in (130, 200)
    )
    c = np.full((130, 200), np.nan, "float32")
    on_arm(exported.gemm())(a, b, c)
    np.testing.assert_array_equal(c, a.astype("float32") @ b.T)
    assert b"fmla\tv" in subprocess.check_output(
        ["aarch64-linux-gnu-objdump", "-d", tmp_path / "libkernels.a"]
    )


def test_attention(on_arm, tmp_path):
    page = run_page("tutorial", tmp_path)
    y = np.full((150, 64), np.nan, "float32")
    on_arm(page["attention"].compile(S=150, D=64))(page["q"], page["k"], page["v"], y)
    np.testing.assert_allclose(y, page["expected"], atol=2e-3)
