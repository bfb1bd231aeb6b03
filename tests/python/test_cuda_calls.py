"""What the runtime asks of the CUDA driver, as a mock of it sees."""

import pytest
from host_kernels import matmul, run_python, scale

import tilewright as tw
from tilewright import _native, _settings


@pytest.fixture
def on_mock(mock_driver):
    return lambda code: run_python(code, **mock_driver)


def test_naming_an_architecture_compiles_without_a_gpu():
    kernel = tw.compile(scale(), target="cuda -arch=sm_80")
    assert kernel._binary().startswith(b"\x7fELF")
    assert "__global__" in kernel.get_kernel_source()


def test_maps_are_encoded_again_only_when_a_tensor_moves(on_mock):
    lines = on_mock("""
        a, b, c, d = (Foreign(np.zeros(shape, "float16"), True)
                      for shape in [(1024, 256), (512, 256), (1024, 512), (1024, 256)])
        for first in (a, a, d):
            matmul(first, b, c)
            print("|")
    """)
    first, second, third, _ = (part.strip().splitlines() for part in "\n".join(lines).split("|"))
    map_of_a = "map type 6 extents 256 1024 pitch 512"
    assert first[0] == "load"
    assert map_of_a in first
    assert "map type 6 extents 256 512 pitch 512" in first
    assert second[1:] == ["synchronize"]
    assert third == [map_of_a, *second]


def test_a_persistent_grid_is_what_the_device_holds(on_mock, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TARGET", "cuda -arch=sm_90a")
    assert "persistent" in matmul.compile(M=4096, N=4096, K=256)._lowered()
    lines = on_mock("""
        a, c = Foreign(np.zeros((4096, 256), "float16"), True), np.empty((4096, 4096), "float16")
        matmul(a, a, Foreign(c, True))
    """)
    assert lines[-2] == "launch 6 stream 0"


def test_numpy_arrays_are_staged_and_keep_their_overlap(on_mock):
    lines = on_mock("""
        kernel = tw.compile(scale(), target="cuda")
        x = np.zeros((3, 8), "float32")
        kernel(x[:2], 2, x[1:])
    """)
    on_a_copy = ["scratch 320 stream 0", "copy 64", "launch 2 stream 0", "free"]
    assert lines == ["load", "upload 96", *on_a_copy, "synchronize", "download 64", "free"]


def test_scratch_is_ordered_on_the_stream_and_an_empty_grid_is_skipped(on_mock):
    lines = on_mock("""
        tw.compile(through_scratch(8))(Foreign(np.zeros(8, "int32"), True), 1)
        empty = Foreign(np.zeros((0, 4), "float32"), True)
        tw.compile(scale())(empty, 1, empty)
    """)
    launch = "launch 1 stream 0"
    assert lines == [
        "load",
        "scratch 32 stream 0",
        launch,
        launch,
        "free",
        "synchronize",
        "load",
        "synchronize",
    ]


def test_code_for_another_gpu_is_refused_before_it_is_loaded(on_mock, settings):
    settings(ARCH="sm_100")
    (line,) = on_mock("""
        try:
            tw.compile(scale(), out_idx=-1, target="cuda")(np.ones((2, 8), "float32"), 2)
        except RuntimeError as error:
            print(error)
    """)
    assert "has compute capability 9.0, and cannot run code for 'cuda -arch=sm_100'" in line


def test_a_dry_run_asks_nothing_of_the_gpu(on_mock, settings):
    settings(DRYRUN=1)
    code = 'print(tw.compile(scale(), out_idx=-1, target="cuda")(np.ones((2, 8), "f"), 2).shape)'
    assert on_mock(code) == ["(2, 8)"]


def test_nvrtc_is_chosen_to_suit_the_driver(mock_driver, tmp_path):
    _settings.share_package_folders()
    if not _native.describe_nvrtc()[1].startswith("13"):
        pytest.skip("needs NVRTC 13")
    older = tmp_path / "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"
    code = f"""
        import pathlib, shutil, sys
        x = np.ones((4, 4), "float32")
        try:
            tw.compile(scale(), target="cuda")(x, 2, x.copy())
        except RuntimeError as error:
            print(error)
        (older := pathlib.Path({str(older)!r})).parent.mkdir(parents=True)
        older.symlink_to(tw._native.describe_nvrtc()[0])
        sys.path.append({str(tmp_path)!r})
        tw._settings.share_package_folders()
        print(tw._native.describe_nvrtc()[0])
    """
    error, chosen = run_python(code, **mock_driver, MOCK_VERSION="12040", MOCK_QUIET="1")
    assert "the driver is for CUDA 12" in error and "nvidia-cuda-nvrtc-cu12" in error
    assert chosen == str(older)


def test_a_captured_launch_has_no_counter(on_mock):
    lines = on_mock("""
        from test_overlap import chain
        kernel = tw.compile(chain(), target="cuda")
        parameters = kernel.get_kernel_source().partition("_kernel(")[2].partition("tiles_taken")[0]
        os.environ["MOCK_ARGUMENTS"] = str(parameters.count(",") + 1)
        q, k = np.zeros((9, 128, 32), "float16"), np.zeros((320, 32), "float16")
        for os.environ["MOCK_CAPTURING"] in "01":
            kernel(q, k, k, np.zeros(9, "int32"), q.astype("f"))
    """)
    plain, captured = (lines[i - 1] for i, line in enumerate(lines) if "launch" in line)
    assert plain != captured == "argument 0"
    assert [line.split()[1] for line in lines if "launch" in line] == ["6", "9"]
