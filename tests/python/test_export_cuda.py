"""Exported libraries for GPUs, on a mock of the driver and on a GPU."""

import ctypes
import re
from pathlib import Path

import numpy as np
import pytest
from exported import DEVICE_ERROR, Failure, Library, described, gemm, rotation, run_c
from gemms import poisoned, small_integers
from host_kernels import matmul, run_python, scale, through_scratch
from test_overlap import chain

import tilewright as tw
import tilewright.language as T
from tilewright import _native

HOPPER = "cuda -arch=sm_90a"
GEMM = Path(__file__).with_name("exported_gemm.c")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    pairs = matmul.get_tir(M=4096, N=4096, K=256)
    kernels = {"gemm": gemm(), "pairs": pairs, "chain": chain(), "rotate": rotation()}
    kernels["reverse"] = through_scratch(8)
    return tw.build_library(tmp_path_factory.mktemp("export") / "kernels", kernels, targets=HOPPER)


@pytest.fixture
def on_mock(mock_driver, files):
    def run(code, path=files.library, **environment):
        prelude = f"""
        from exported import *
        library = Library({path!r})
        def attempt(*arguments, device=1):
            try:
                library(*arguments, device=device, stream=7)
            except Failure as failure:
                print(*failure.args)
        """
        return run_python(prelude + code, **mock_driver, **environment)

    return run


@pytest.mark.parametrize(
    ("name", "kernel", "tensors", "feature"),
    [
        ("gemm", "gemm()", "h(300, 72), h(200, 72), f(300, 200)", "wgmma"),
        ("pairs", "matmul", "h(4096, 256), h(4096, 256), h(4096, 4096)", "multicast"),
    ],
)
def test_a_launch_is_that_of_other_calls(on_mock, name, kernel, tensors, feature):
    lines = on_mock(f"""
        h, f = (lambda *shape, t=t: np.zeros(shape, t) for t in ("float16", "float32"))
        kernel, tensors = {kernel}, [{tensors}]
        if kernel is matmul:
            kernel = matmul.compile(*tensors)
        source = kernel.get_kernel_source()
        assert "{feature}" in source
        parameters = source.partition("_kernel(")[2].partition(")")[0]
        os.environ["MOCK_ARGUMENTS"] = str(parameters.count(",") + 1)
        kernel(*(Foreign(tensor, True) for tensor in tensors))
        library("{name}", *tensors, device=1)
    """)
    lines.remove("synchronize")  # That call does not know the stream of its tensors.
    theirs, ours = lines[: len(lines) // 2], lines[len(lines) // 2 :]
    assert theirs.pop(0) == ours.pop(ours.index("load")) == "load"
    assert sum(line.startswith("map type") for line in ours) >= 2
    assert ours == theirs


def test_maps_are_encoded_again_only_when_a_tensor_moves(on_mock):
    lines = on_mock("""
        a, b, moved = np.zeros((3, 256, 64), "float16")
        c = np.zeros((256, 256), "float32")
        for first in (a, a, moved):
            attempt("gemm", first, b, c)
            print("|", flush=True)
    """)
    first, second, third, _ = (part.count("map type") for part in "".join(lines).split("|"))
    assert first >= 2
    assert (second, third) == (0, 1)


def test_odd_sizes_take_the_general_variant(on_mock):
    lines = on_mock("""
        a = np.zeros((300, 71), "float16")
        for _ in range(2):
            attempt("gemm", a, a, np.zeros((300, 300), "float32"))
    """)
    assert lines == ["load", "launch 9 stream 7", "launch 9 stream 7"]


def test_scratch_and_blocks_that_wait_for_each_other(on_mock):
    lines = on_mock("""
        for rows in (6, 7, 0):
            attempt("rotate", np.zeros((rows, 40), "int32"))
    """)
    assert lines == [
        *("scratch 960 stream 7", "load", "launch together 6 of 64 stream 7", "free"),
        *("scratch 1120 stream 7", "free"),
        "1 kernels_rotate: the 7 blocks of rotate_kernel wait for each other, "
        "but this GPU holds only 6 of them at once",
    ]


def test_each_stream_keeps_a_counter(on_mock):
    lines = on_mock("""
        from test_overlap import chain
        source = tw.compile(chain(), target="sim").get_kernel_source()
        parameters = source.partition("_kernel(")[2].partition("tiles_taken")[0]
        os.environ["MOCK_ARGUMENTS"] = str(parameters.count(",") + 1)
        q, k = np.zeros((9, 128, 32), "float16"), np.zeros((320, 32), "float16")
        for stream in (7, 8, 7):
            library("chain", q, k, k, np.zeros(9, "int32"), q.astype("f"), device=1, stream=stream)
    """)
    first, second, third = (lines[i - 1] for i, line in enumerate(lines) if "launch" in line)
    assert first == third != second
    assert lines.count("synchronize") == 1


@pytest.mark.parametrize(
    ("major", "device", "expected"),
    [
        (12, 1, "load PTX"),
        (8, 1, "2 kernels_reverse: there is no code that cuda:0 can run; the library was built"),
        (9, 0, "2 kernels_reverse: there is no code that the CPU can run"),
        (9, 2, "4 kernels_reverse: cuDeviceGet failed: MOCK_ERROR"),
    ],
)
def test_other_devices(on_mock, major, device, expected):
    code = f'attempt("reverse", np.zeros(8, "int32"), 1, device={device})'
    assert any(line.startswith(expected) for line in on_mock(code, MOCK_MAJOR=str(major)))


def test_one_library_serves_the_cpu_and_several_gpus(on_mock, tmp_path):
    targets = ["cuda -arch=sm_80", "cpu", HOPPER]
    path = tw.build_library(tmp_path / "both", scale(), targets=targets).library
    assert set(re.findall(rb"-arch (sm_\d+a?)", Path(path).read_bytes())) == {b"sm_80", b"sm_90a"}
    code = """
        x = np.ones((2, 8), "float32")
        attempt("scale", x, 3, x, device=0)
        attempt("scale", x, 3, x)
        print(x.max())
    """
    for major in "89":
        assert on_mock(code, path, MOCK_MAJOR=major) == ["load", "launch 2 stream 7", "3.0"]


def test_tiles_too_large_for_later_gpus_get_no_ptx(tmp_path):
    @T.prim_func
    def large(X: T.Tensor((2, 40000), "float32")):
        with T.Kernel(1, threads=1024):
            tile = T.alloc_shared((40000,), "float32")
            T.copy(X[0, :], tile)
            T.copy(tile, X[1, :])

    with pytest.warns(tw.PerformanceWarning, match="'large' has no PTX for later GPUs"):
        header = tw.build_library(tmp_path / "k", large, targets=HOPPER).header
    assert f"Built for {HOPPER}." in Path(header).read_text()


@pytest.mark.skipif(_native.has_gpu(), reason="there is a GPU")
def test_a_missing_driver_is_an_error_code(files):
    with pytest.raises(Failure, match="there is no usable GPU") as caught:
        Library(files.library)("reverse", np.zeros(8, "int32"), 1, device=1)
    assert caught.value.args[0] == DEVICE_ERROR


def test_the_c_program_builds_and_sees_that_the_mock_computes_nothing(files, mock_driver, tmp_path):
    lines = run_c(GEMM, files, tmp_path, 16, 8, 64, MOCK_QUIET="1", **mock_driver)
    assert lines == ["128 wrong"]


def is_on_hopper():
    return _native.resolve_target("cuda") == HOPPER


@pytest.mark.gpu
@pytest.mark.parametrize(("target", "static"), [("cuda", False), ("cuda -arch=sm_80", True)])
def test_a_c_program_runs_a_gemm_on_the_gpu(target, static, tmp_path):
    """From Hopper on, the second library runs by its PTX."""
    files = tw.build_library(tmp_path / "kernels", gemm(), targets=target, static=static)
    if target == "cuda" and is_on_hopper():
        source = gemm().get_kernel_source()
        assert "wgmma" in source
        assert "cp.async.bulk.tensor" in source
    for sizes in [(2000, 1800, 200), (128, 128, 64), (131, 67, 45)]:
        assert run_c(GEMM, files, tmp_path, *sizes) == ["0 wrong"]


def run_on_gpu(library, name, *arguments):
    """Calls a kernel on copies of the arrays, and copies them back."""
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    given, copies = list(arguments), []
    for i, array in enumerate(arguments):
        if isinstance(array, np.ndarray):
            copy, size = ctypes.c_void_p(), ctypes.c_size_t(array.nbytes)
            assert driver.cuMemAlloc_v2(ctypes.byref(copy), size) == 0
            assert driver.cuMemcpyHtoD_v2(copy, array.ctypes, size) == 0
            given[i] = described(array, data=copy.value, device=1)
            copies.append((array.ctypes, copy, size))
    library(name, *given)
    for host, copy, size in copies:
        assert driver.cuMemcpyDtoH_v2(host, copy, size) == driver.cuMemFree_v2(copy) == 0
    assert driver.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0


@pytest.mark.gpu
def test_clusters_counters_scratch_and_grid_barriers_on_the_gpu(files):
    if not is_on_hopper():
        pytest.skip("the library is for Hopper")
    library = Library(files.library)
    a, b = small_integers((2, 4096, 256), "float16")
    c = poisoned((4096, 4096), "float16")
    run_on_gpu(library, "pairs", a, b, c)
    np.testing.assert_array_equal(c, (a.astype("f") @ b.astype("f").T).astype("float16"))

    q, (k, v) = small_integers((999, 128, 32), "float16"), small_integers((2, 320, 32), "float16")
    counts = np.arange(999, dtype="int32") % 6
    expected = tw.compile(chain(), out_idx=-1, target="cuda")(q, k, v, counts)
    for _ in range(2):
        out = poisoned(q.shape, "float32")
        run_on_gpu(library, "chain", q, k, v, counts, out)
        np.testing.assert_array_equal(out, expected)

    x = small_integers((50, 40), "int32")
    expected = np.roll(x, -1, 0)
    run_on_gpu(library, "rotate", x)
    np.testing.assert_array_equal(x, expected)
