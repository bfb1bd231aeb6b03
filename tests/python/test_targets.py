"""The less usual targets. `pytest --target` runs all tests on one of them."""

import runpy

import ml_dtypes
import numpy as np
import pytest
from gemms import gemm
from test_examples import EXAMPLES, ROOT

import tilewright as tw
import tilewright.language as T
from tilewright import _native

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")


def run_example(name):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")


@pytest.mark.parametrize("arch", ["sm_70", "sm_75", "sm_100", "sm_120", "gfx90a"])
@pytest.mark.parametrize("name", [name for name in EXAMPLES if name != "ranks"])
def test_example(name, arch, settings, capsys):
    settings(TARGET=f"sim -arch={arch}")
    run_example(name)
    assert "agrees with NumPy" in capsys.readouterr().out


def product(dtype, sums):
    @T.prim_func
    def product(
        A: T.Tensor((48, 96), dtype), B: T.Tensor((40, 96), dtype), C: T.Tensor((48, 40), sums)
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((48, 96), dtype), T.alloc_shared((40, 96), dtype)
            c = T.alloc_fragment((48, 40), sums)
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, transpose_B=True, clear_accum=True)
            T.copy(c, C)

    return product


DTYPES = [
    ("float16", "float32"),
    ("bfloat16", "float32"),
    ("float32", "float32"),
    ("int8", "int32"),
    ("float8_e4m3fn", "float32"),
]


def check_product(kernel, dtype, sums):
    a, b = (np.random.default_rng(n).integers(-8, 9, (n, 96)) for n in (48, 40))
    c = np.full((48, 40), 77777, sums)
    kind = getattr(ml_dtypes, dtype, dtype)
    kernel(a.astype(kind), b.astype(kind), c)
    np.testing.assert_array_equal(c, a @ b.T)


@pytest.mark.parametrize(("dtype", "sums"), DTYPES)
@pytest.mark.parametrize(
    "arch", ["sm_75", "sm_86", "sm_89", "sm_100", "sm_120", "gfx90a", "gfx942"]
)
def test_products_are_right_in_the_simulator_and_compile(arch, dtype, sums):
    check_product(tw.compile(product(dtype, sums), target=f"sim -arch={arch}"), dtype, sums)
    kind = "hip" if "gfx" in arch else "cuda"
    try:
        kernel = tw.compile(product(dtype, sums), target=f"{kind} -arch={arch}")
    except RuntimeError as error:
        if "not found" not in str(error) and "none was found" not in str(error):
            raise
        pytest.skip(str(error))
    has_unit = arch != "sm_75" or dtype not in ("bfloat16", "float32")
    assert (
        "mma." in kernel.get_kernel_source() or "mfma" in kernel.get_kernel_source()
    ) == has_unit


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "sums"), DTYPES)
@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_86", "sm_89"])
def test_older_code_runs_through_ptx(arch, dtype, sums):
    check_product(tw.compile(product(dtype, sums), target=f"cuda -arch={arch}"), dtype, sums)


def test_volta_compiles_or_says_which_nvrtc_it_needs():
    try:
        version = _native.describe_nvrtc()[1]
    except RuntimeError as error:
        pytest.skip(str(error))
    if version.startswith("12."):
        assert (
            tw.compile(product(*DTYPES[0]), target="cuda -arch=sm_70")._binary()[:4] == b"\x7fELF"
        )
    else:
        with pytest.raises(
            RuntimeError, match="cannot compile for sm_70; put `nvidia-cuda-nvrtc-cu12`"
        ):
            tw.compile(product(*DTYPES[0]), target="cuda -arch=sm_70")


def test_a_tensor_load_on_sm_120_makes_no_system_call():
    kernel = tw.compile(gemm((512, 512, 512), (128, 128, 32)), target="cuda -arch=sm_120")
    assert "tma_load" in kernel.get_kernel_source()
    assert b"__cuda_syscall" not in kernel._binary()
