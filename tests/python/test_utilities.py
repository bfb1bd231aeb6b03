import logging
import random
import subprocess
import sys

import numpy as np
import pytest

import tilewright as tw
from tilewright import _devices, _native
from tilewright.utils import device, target


def test_targets(monkeypatch):
    assert target.determine_target() == ("cuda" if _native.has_gpu() else "cpu")
    assert target.get_target_compute_version("cuda -arch=sm_86") == "8.6"
    monkeypatch.setenv("TILEWRIGHT_TARGET", "sim")
    assert target.get_target_compute_version(target.determine_target("auto", True)) == "9.0"
    assert device.get_current_device() == "cpu"
    assert target.parse_compute_version("10.3") == (10, 3)


def test_bad_targets():
    with pytest.raises(ValueError, match="unknown target 'metal'"):
        target.determine_target("metal")
    with pytest.raises(ValueError, match="'cpu' is not a GPU"):
        target.get_target_compute_version("cpu")
    with pytest.raises(ValueError, match="not 'sm_90'"):
        target.parse_compute_version("sm_90")


def test_without_a_gpu_threads_stand_for_multiprocessors(monkeypatch):
    monkeypatch.setattr(_native, "has_gpu", lambda: False)
    monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", "7")
    assert device.get_num_sms() == 7


@pytest.mark.gpu
def test_the_gpu_is_described_as_torch_does():
    properties = pytest.importorskip("torch").cuda.get_device_properties(0)
    assert device.get_current_device() == "cuda:0"
    assert device.get_num_sms() == properties.multi_processor_count
    assert target.get_target_compute_version() == f"{properties.major}.{properties.minor}"
    assert properties.name in _devices.describe("cuda:0")


def test_settings(monkeypatch, caplog):
    monkeypatch.setenv("TILEWRIGHT_DISABLE_FILE_CACHING", "0")
    assert _native.cache_folder()
    tw.disable_cache()
    assert not _native.cache_folder()
    with caplog.at_level(logging.WARNING, "tilewright"):
        tw.set_log_level("debug")
        assert logging.getLogger("tilewright").level == logging.DEBUG


def test_seeding_repeats_the_draws():
    def draws(seed):
        tw.testing.set_random_seed(seed)
        return random.random(), np.random.rand()

    assert draws(1) == draws(1) != draws(2)


@pytest.mark.parametrize(("mode", "skips"), [("ge", 0), ("gt", 1), ("eq", 0), ("le", 0), ("lt", 1)])
def test_marks_compare_capabilities(monkeypatch, mode, skips):
    mark = getattr(tw.testing, f"requires_cuda_compute_version_{mode}")
    monkeypatch.setattr(_devices, "gpu", lambda: _devices.Gpu("H100", 9, 0, 132))
    monkeypatch.setattr(_native, "has_gpu", lambda: True)
    assert mark(9).args == (skips,)
    monkeypatch.setattr(_native, "has_gpu", lambda: False)
    assert mark(9).args == (True,)


def test_main_runs_the_calling_file(tmp_path):
    (tmp_path / "checks.py").write_text(
        "import tilewright.testing as testing\n"
        "def test_good(): pass\n"
        "def test_bad(): assert False\n"
        "@testing.requires_cuda_compute_version(99)\n"
        "def test_later(): pass\n"
        "if __name__ == '__main__': testing.main()\n"
    )
    done = subprocess.run([sys.executable, "checks.py"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 1
    assert b"1 failed, 1 passed, 1 skipped" in done.stdout
