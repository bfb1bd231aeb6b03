import os
import subprocess
import sys
from pathlib import Path

import pytest

import tilewright
import tilewright.compat
from tilewright import _native, _options

_options.verify = True

# These change no result, and help in looking into a test.
_KEPT = {f"TILEWRIGHT_{name}" for name in ("PRINT_IR", "KEEP_IR", "NUM_THREADS")}


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a CUDA GPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not _native.has_gpu():
        pytest.skip("there is no GPU")


@pytest.fixture(scope="session", autouse=True)
def _own_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in set(_native.variables()) - _KEPT:
            patch.delenv(name, raising=False)
        # The workers of one run share a cache, above their own folders.
        own = tmp_path_factory.getbasetemp()
        shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
        patch.setenv("TILEWRIGHT_CACHE_DIR", str(shared / "cache"))
        # So that new processes find this same package, in whichever folder they start.
        patch.setenv("PYTHONPATH", os.path.dirname(tilewright.__path__[0]), prepend=os.pathsep)
        yield


@pytest.fixture
def settings(monkeypatch):
    """Sets variables, named without `TILEWRIGHT_`, for the rest of the test."""

    def assign(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"TILEWRIGHT_{name}", str(value))

    return assign


@pytest.fixture
def tilelang(monkeypatch):
    """What `import tilelang` gives after `compat.install()`, for the length of the test."""
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    tilewright.compat.install()
    yield __import__("tilelang")
    for name in list(sys.modules):
        if name.partition(".")[0] in ("tilelang", "tvm"):
            del sys.modules[name]


@pytest.fixture(scope="session")
def mock_driver(tmp_path_factory):
    """The environment in which a new process finds a stand-in for the CUDA driver."""
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).with_name("mock_libcuda.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", folder / "libcuda.so.1"], check=True)
    return {"LD_LIBRARY_PATH": str(folder)}


def pytest_addoption(parser):
    parser.addoption("--target", action="append", help="for the fixture `target`, not the usual")


def pytest_generate_tests(metafunc):
    """`target` is each that can run here. All of them take NumPy arrays."""
    own = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")]
    if "target" in metafunc.fixturenames and not any("target" in names for names in own):
        usual = [
            "cpu",
            pytest.param("sim -arch=sm_90a", id="sim90"),
            pytest.param("sim -arch=sm_80", id="sim80"),
            pytest.param("cuda", marks=pytest.mark.gpu),
        ]
        metafunc.parametrize("target", metafunc.config.getoption("target") or usual)
