"""The line tables of cubins, as binutils reads them."""

import inspect
import re
import runpy
import subprocess

import pytest
from host_kernels import matmul, through_scratch

import tilewright as tw


@pytest.fixture
def readelf(tmp_path):
    def read(kernel, option):
        (tmp_path / "kernel.cubin").write_bytes(kernel._binary())
        command = ["readelf", "--wide", option, tmp_path / "kernel.cubin"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    return read


def lines_in(table):
    return {int(line) for line in re.findall(r"\.py +(\d+) +(?:0x|0\b)", table)}


def lines_with(function, *texts):
    source, first = inspect.getsourcelines(function)
    return {n for n, line in enumerate(source, first) if any(text in line for text in texts)}


def hopper_gemm():
    return tw.compile(matmul.get_tir(M=256, N=256, K=256), target="cuda -arch=sm_90a")


def test_instructions_are_laid_at_the_users_lines(readelf):
    table = readelf(hopper_gemm(), "--debug-dump=decodedline")
    assert "kernel.cu " not in table
    wanted, possible = lines_with(matmul._func, "T.copy", "T.gemm"), lines_with(matmul._func, "")
    assert wanted <= lines_in(table) <= possible


def test_a_hit_has_the_lines_of_where_the_kernel_is_now(readelf, tmp_path, settings):
    settings(CACHE_DIR=tmp_path)
    text = "import tilewright.language as T\n" + inspect.getsource(through_scratch)
    far = tmp_path.joinpath(*["a long name" * 20] * 8)
    far.mkdir(parents=True)
    found = []
    for path, padding in [(tmp_path / "near.py", 0), (far / "far.py", 70000)]:
        path.write_text("\n" * padding + text)
        program = runpy.run_path(str(path))["through_scratch"](64)
        kernel = tw.compile(program, target="cuda -arch=sm_80")
        assert str(path) in readelf(kernel, "--debug-dump=rawline")
        lines = lines_in(readelf(kernel, "--debug-dump=decodedline"))
        found.append(({n - padding for n in lines}, readelf(kernel, "-x.text.reverse_kernel1")))
    assert found[0] == found[1] and {10, 12} <= found[0][0]
    assert len(tw._native.cache_entries()) == 1


def test_without_locations_there_is_no_table_and_the_code_is_the_same(readelf, settings):
    code = readelf(hopper_gemm(), "-x.text.matmul_kernel")
    settings(NO_SOURCE_LOCATION=1)
    bare = hopper_gemm()
    assert b"debug_line" not in bare._binary() and b"host_kernels" not in bare._binary()
    assert readelf(bare, "-x.text.matmul_kernel") == code and len(code) > 1000
