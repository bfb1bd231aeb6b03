import os

import pytest

import tilewright
from tilewright import _native, _options

_options.verify = True


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a CUDA GPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not _native.has_gpu():
        pytest.skip("there is no GPU")


@pytest.fixture(scope="session", autouse=True)
def _own_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("TILEWRIGHT_TARGET", raising=False)
        patch.delenv("TILEWRIGHT_DISABLE_FILE_CACHING", raising=False)
        # So that new processes find this same package, in whichever folder they start.
        patch.setenv("PYTHONPATH", os.path.dirname(tilewright.__path__[0]), prepend=os.pathsep)
        yield


@pytest.fixture(
    params=[
        "cpu",
        pytest.param("sim -arch=sm_90a", id="sim90"),
        pytest.param("sim -arch=sm_80", id="sim80"),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ]
)
def target(request):
    """Each target that can run here. All of them take NumPy arrays."""
    return request.param
