"""`tilewright cache` and `tilewright doctor`."""

import re

import pytest
from host_kernels import adding, check_adding, run_command

import tilewright as tw


@pytest.fixture(autouse=True)
def cache(tmp_path, settings):
    settings(CACHE_DIR=tmp_path / "cache")
    return tmp_path / "cache"


def printed(*words, **environment):
    done = run_command(*words, **environment)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_cache_that_is_not_there_is_empty(cache):
    assert (
        printed("cache") == f"{cache}: 0 binaries of at most 1000 (0 KiB), and 0 tuning records\n"
    )
    assert printed("cache", "clear") == "Removed 0 binaries.\n"
    assert not cache.exists()


def test_the_list_names_kernels_and_damage(cache):
    check_adding(1)
    (entry,) = cache.glob("v1/*")
    entry.write_text("")
    tw.compile(adding(1), target="cpu -arch=generic")
    _, whole, damaged, summary = printed("cache", "list").splitlines()
    assert re.fullmatch(r"[0-9a-f]{12} +\d+ KiB +.* add generic", whole)
    assert damaged.startswith(entry.name[:12]) and damaged.endswith("(damaged)")
    assert "2 binaries" in summary


def test_clearing_keeps_tuning_records_unless_asked(cache):
    def tune():
        function = tw.jit(adding, target="cpu")
        return tw.autotune(configs=[{"amount": 1}], warmup=0, rep=0)(function)().latency

    latency = tune()
    (cache / "v1/mine.txt").write_text("")
    cleared = printed("cache", "clear", TILEWRIGHT_DISABLE_FILE_CACHING="1")
    assert cleared.startswith("Removed 1 binary, and kept 1 tuning record;")
    assert tune() == latency
    assert printed("cache", "clear", "--tuning") == "Removed 1 binary and 1 tuning record.\n"
    assert [path.name for path in cache.glob("*/*")] == ["mine.txt"]


def test_a_bad_setting_ends_a_command_with_one_line():
    done = run_command("cache", TILEWRIGHT_FILE_CACHING_CAPACITY="many")
    assert done.returncode == 1
    assert re.fullmatch(
        "tilewright cache: TILEWRIGHT_FILE_CACHING_CAPACITY .*'many'\n", done.stderr
    )


def test_a_machine_without_a_gpu_is_healthy(cache):
    report = printed("doctor", CUDA_VISIBLE_DEVICES="")
    for line in (
        "note +Driver .*\n +To mend: ",
        "note +GPU +none",
        r"ok +NVRTC +\d+\.\d+, at .*libnvrtc",
        "ok +C compiler +a kernel for 'cpu -arch=.*' compiles and runs",
        f"ok +Cache +{re.escape(str(cache))}: 0 binaries",
    ):
        assert re.search(f"^{line}", report, re.MULTILINE), report


def test_the_doctor_reports_every_fault_with_its_remedy(tmp_path):
    done = run_command(
        "doctor",
        PATH=str(tmp_path),
        CC="",
        TILEWRIGHT_DRYRUN="maybe",
        TILEWRIGHT_ARCH="sm_1",
        TILEWRIGHT_PRINTIR="1",
        TILEWRIGHT_CACHE_DIR="/dev/null/cache",
    )
    assert (done.returncode, done.stderr) == (1, "")
    for text in (
        "correct or unset TILEWRIGHT_DRYRUN",
        "correct or unset TILEWRIGHT_ARCH",
        "or write TILEWRIGHT_PRINT_IR",
        "install one or set CC",
        "cannot make /dev/null/cache/v1: Not a directory",
    ):
        assert text in done.stdout


def test_the_doctor_tries_the_gpu(mock_driver):
    report = run_command("doctor", MOCK_QUIET="1", **mock_driver).stdout
    assert re.search("ok +Driver +for CUDA 13.0\nok +GPU +cuda:0 is Mock, capability 9.0", report)
    # The stand-in runs nothing.
    assert re.search("FAULT +NVRTC +a kernel for 'cuda -arch=sm_90a' gives wrong results", report)
