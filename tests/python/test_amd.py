"""AMD's GPUs, short of running on one: code objects, the runtime's interface, and refusals."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import exported
import numpy as np
import pytest
from test_docs import run_page

import tilewright as tw
import tilewright.language as T

needs_clang = pytest.mark.skipif(
    not shutil.which("ld.lld-19"), reason="`scripts/setup cross` has not been run"
)


def output_of(*command):
    return subprocess.check_output(command, text=True)


@needs_clang
@pytest.mark.parametrize("arch", ["gfx90a", "gfx942"])
def test_the_gemm_and_attention_use_mfma_and_do_not_spill(arch, tmp_path, settings):
    settings(TARGET="cpu")
    attention = run_page("tutorial", tmp_path)["attention"].compile(S=1024, D=128)
    for program in exported.gemm().prim_func, attention.prim_func:
        path = tmp_path / "kernel.hsaco"
        path.write_bytes(tw.compile(program, target=f"hip -arch={arch}")._binary())
        assert re.search(r"v_mfma_f32_16x16x16_?f16", output_of("llvm-objdump-19", "-d", path))
        notes = dict(
            re.findall(r"\.(\w+): +(\d+)$", output_of("llvm-readelf-19", "--notes", path), re.M)
        )
        assert [
            notes[key]
            for key in ("private_segment_fixed_size", "vgpr_spill_count", "wavefront_size")
        ] == ["0", "0", "64"]


@pytest.fixture
def on_mock(tmp_path):
    (tmp_path / "lib").mkdir()
    mock = [Path(__file__).with_name("mock_libamdhip.cpp"), "-o", tmp_path / "lib/libamdhip64.so.7"]
    subprocess.run(["c++", "-shared", "-fPIC", "-D__HIP_PLATFORM_AMD__", *mock], check=True)

    def run(code, **more):
        start = "import numpy as np, tilewright as tw, tilewright.language as T\n"
        (tmp_path / "run.py").write_text(start + textwrap.dedent(code))
        environment = os.environ | {"ROCM_PATH": str(tmp_path)} | more
        return subprocess.run(
            [sys.executable, tmp_path / "run.py"], env=environment, capture_output=True, text=True
        )

    return run


@needs_clang
def test_a_launch_goes_through_the_runtime(on_mock):
    code = """
        @T.prim_func
        def copy(X: T.Tensor((3, 8), T.int32), Y: T.Tensor((3, 8), T.int32)):
            with T.Kernel(3, threads=64) as b:
                T.copy(X[b, :], Y[b, :])

        x, y = np.zeros((3, 8), "int32"), np.full((3, 8), 40, "int32")
        tw.compile(copy, target="hip")(x, y)
        print(y[0, :2])
    """
    assert on_mock(code, MOCK_POINTERS="01").stdout == "copy_kernel 3 1 1 64 1 1 0\n[41 40]\n"
    assert "RuntimeError: hipInit failed: no device" in on_mock(code, NO_GPU="1").stderr


@needs_clang
def test_the_counter_of_a_reduction_is_on_the_gpu(on_mock):
    code = 'tw.primitives.reduce(np.ones(1 << 20, "float32"), target="hip")'
    job = on_mock(code, MOCK_POINTERS="2457")
    assert job.returncode == 0, job.stderr


@needs_clang
def test_the_doctor_tries_hip_where_rocm_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    report = output_of(sys.executable, "-m", "tilewright", "doctor")
    assert re.search(r"ok +HIP +a kernel for 'hip -arch=gfx\w+' compiles", report)


def test_a_programs_warps_have_32_lanes():
    @T.prim_func
    def rotate(Y: T.Tensor((128,), T.int32)):
        with T.Kernel(1, threads=128):
            t = T.get_thread_binding()
            Y[t] = T.shfl_sync(t, (t + 1) % 32)

    y = np.full(128, -1, "int32")
    tw.compile(rotate, target="sim -arch=gfx942")(y)
    np.testing.assert_array_equal(y, np.roll(np.arange(128).reshape(4, 32), -1, 1).ravel())


@pytest.mark.parametrize(
    ("body", "what"),
    [
        (T.sync_grid, "use T.sync_grid"),
        (T.comm.barrier, "communicate"),
        (lambda: T.print(1), "print"),
    ],
)
def test_what_a_kernel_cannot_do(body, what):
    @T.prim_func
    def kernel():
        with T.Kernel(1):
            body()

    with pytest.raises(tw.CompileError, match=f"a kernel for gfx90a cannot {what}"):
        tw.compile(kernel, target="sim -arch=gfx90a")


def test_scans_cross_blocks():
    x = np.random.default_rng(0).integers(-99, 99, 70_001, "int32")
    y = tw.primitives.inclusive_scan(x, out=np.full_like(x, 7777777), target="sim -arch=gfx942")
    np.testing.assert_array_equal(y, np.cumsum(x))


def test_half_a_wave_cannot_exchange_values_as_a_team():
    @T.prim_func
    def reverse(Y: T.Tensor((32,), T.int32)):
        with T.Kernel(1, threads=128):
            t, shared = T.get_thread_binding(), T.alloc_shared((32,), T.int32)
            if t < 32:
                shared[t] = t
                Y[t] = shared[31 - t]

    with pytest.raises(tw.CompileError, match="part of a wave"):
        tw.compile(reverse, target="sim -arch=gfx90a")


def test_an_architecture_must_suit_its_target():
    with pytest.raises(ValueError, match="write 'hip -arch=gfx942'"):
        tw.compile(exported.rotation(), target="cuda -arch=gfx942")


@pytest.mark.parametrize("alone", [False, True])
def test_only_a_lone_thread_may_spin_on_a_lock(alone):
    @T.prim_func
    def program(Lock: T.Tensor((2,), T.int32)):
        with T.Kernel(3, threads=64):
            if (T.get_thread_binding() == 0) if alone else True:
                while T.atomic_cas(Lock[0], 0, 1) != 0:
                    pass
                T.atomic_add(Lock[1], 1)
                T.atomic_store(Lock[0], 0)

    if not alone:
        with pytest.raises(tw.CompileError, match="cannot have the threads of a block wait"):
            tw.compile(program, target="sim -arch=gfx90a")
        return
    tw.compile(program, target="sim -arch=gfx90a")(lock := np.zeros(2, "int32"))
    assert lock.tolist() == [0, 3]
