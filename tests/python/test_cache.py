import numpy as np
import pytest
from host_kernels import run_python, scale

import tilewright as tw


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """Compiles and checks a kernel, and says how often the C compiler has run in all."""
    compiler = tmp_path / "counting-cc"
    compiler.write_text('#!/bin/sh\necho >> "$0.runs"\nexec cc "$@"\n')
    compiler.chmod(0o700)
    monkeypatch.setenv("CC", str(compiler))
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "a cache; $(of ours)"))

    def run(dtype="float32"):
        kernel = tw.compile(scale(dtype), out_idx=-1, target="cpu")
        np.testing.assert_array_equal(kernel(np.ones((2, 8), dtype), 3), np.full((2, 8), 3))
        return len(compiler.with_suffix(".runs").read_text())

    return run


def entries(tmp_path):
    return list(tmp_path.glob("a cache*/v1/*"))


def test_a_hit_depends_on_the_kernel_and_not_on_what_came_before(compilations):
    assert [compilations("int32"), compilations(), compilations()] == [1, 2, 2]
    run_python("tw.compile(scale(), out_idx=-1, target='cpu')")
    assert compilations() == 2


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-100], lambda b: b[:900] + bytes([b[900] ^ 1]) + b[901:]]
)
def test_a_damaged_entry_is_made_again(compilations, tmp_path, damage):
    compilations()
    (entry,) = entries(tmp_path)
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compilations(), compilations()] == [2, 2]


def test_an_entry_under_another_name_is_not_trusted(compilations, tmp_path):
    compilations()
    (first,) = entries(tmp_path)
    compilations("int32")
    (second,) = set(entries(tmp_path)) - {first}
    second.replace(first)
    assert compilations() == 3


def test_a_changed_compiler_misses(compilations, tmp_path):
    compilations()
    with (tmp_path / "counting-cc").open("a") as script:
        script.write("\n")
    assert compilations() == 2


def test_a_folder_that_others_can_write_is_not_used(compilations, tmp_path):
    compilations()
    folder = entries(tmp_path)[0].parent
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    assert compilations() == 2


@pytest.mark.parametrize(
    ("name", "value"), [("CACHE_DIR", "/dev/null/cache"), ("DISABLE_FILE_CACHING", "yes")]
)
def test_without_a_cache_only_time_is_lost(compilations, monkeypatch, name, value):
    monkeypatch.setenv(f"TILEWRIGHT_{name}", value)
    assert [compilations(), compilations()] == [1, 2]


def test_a_hit_does_not_load_nvrtc(tmp_path):
    code = """
        tw.compile(scale(), target="cuda -arch=sm_80")
        print("libnvrtc" in open("/proc/self/maps").read())
    """
    runs = [run_python(code, TILEWRIGHT_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert runs == [["True"], ["False"]]


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(RuntimeError, match="CC names 'no-such-compiler'"):
        tw.compile(scale(), target="cpu")
