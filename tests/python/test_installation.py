"""Tilewright asks little of the packages around it, and puts nothing in their way."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from host_kernels import run_python

from tilewright import _native


def test_a_copy_runs_beside_nothing_but_numpy_and_packages_that_abort(tmp_path):
    shutil.copytree(Path(_native.__file__).parent, tmp_path / "tilewright")
    for path in Path(np.__file__).parents[1].glob("numpy*"):
        (tmp_path / path.name).symlink_to(path)
    for name in ("tvm", "tvm_ffi", "tilelang", "torch", "triton", "cuda", "nvidia"):
        (tmp_path / f"{name}.py").write_text("import os; os.abort()")
    shutil.copy(Path(__file__).with_name("host_kernels.py"), tmp_path)
    code = "import host_kernels as h; h.check_adding(1); print(h.tw.__path__[0])"
    printed = subprocess.check_output([sys.executable, "-ES", "-c", code], cwd=tmp_path, text=True)
    assert printed == f"{tmp_path / 'tilewright'}\n"


def test_the_module_needs_only_isl_and_the_systems_libraries():
    dynamic = subprocess.check_output(["readelf", "-d", _native.__file__], text=True)
    needed = set(re.findall(r"NEEDED.*\[(?:lib)?([^.]+)", dynamic))
    assert "c" in needed
    assert all(re.fullmatch(r"isl|c|m|dl|pthread|gcc_s|stdc\+\+|c\+\+.*|ld-.*", n) for n in needed)


def test_nothing_is_loaded_that_could_pass_for_cudas_runtime():
    code = """
        import ctypes, re
        tw.compile(scale(), target="cuda -arch=sm_80")
        check_adding(1)
        print(sorted(set(re.findall(r"lib(cudart|nvrtc)\\.", open("/proc/self/maps").read()))))
        names = ["cudaMalloc", "cuInit", "nvrtcVersion", "add_kernel"]
        print([name for name in names if hasattr(ctypes.CDLL(None), name)])
    """
    assert run_python(code, TILEWRIGHT_DISABLE_FILE_CACHING="1") == ["['nvrtc']", "[]"]
    shipped = Path(_native.__file__).parent.rglob("*.so*")
    assert all(path.name.startswith("_native.") for path in shipped)
