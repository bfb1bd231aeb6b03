import inspect
import os
import runpy

import numpy as np
import pytest
from host_kernels import adding, check_adding, run_python, scale

import tilewright as tw
from tilewright import _native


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


def test_an_entry_that_others_can_write_is_replaced_by_a_private_one(compilations, tmp_path):
    compilations()
    (entry,) = entries(tmp_path)
    entry.chmod(0o666)
    assert [compilations(), compilations()] == [2, 2]
    assert entry.stat().st_mode & 0o777 == 0o600
    assert entry.parents[1].stat().st_mode & 0o777 == 0o700


def test_a_kernel_hits_wherever_it_is_written(tmp_path, settings):
    settings(CACHE_DIR=tmp_path)
    text = "import tilewright.language as T\n" + inspect.getsource(adding)
    for name, moved in {"here.py": text, "there.py": text.replace("\n", "\n\n")}.items():
        (tmp_path / name).write_text(moved)
        for target in ("cpu -arch=generic", "cuda -arch=sm_80"):
            tw.compile(runpy.run_path(str(tmp_path / name))["adding"](1), target=target)
    assert [label for _, label, _, _ in _native.cache_entries()] == ["add sm_80", "add generic"]


def test_variants_that_were_built_ahead_cost_no_compilation_when_serving(compilations, tmp_path):
    serve = """
        kernel = tw.compile(scale(), out_idx=-1)
        print([int(kernel(np.ones((rows, n), "float32"), 1).sum()) for rows, n in {}])
    """
    run_python(serve.format([(1, 8), (1, 7)]), TILEWRIGHT_DRYRUN="1")
    built = len(entries(tmp_path))
    assert run_python(serve.format([(786, 64), (896, 3)])) == [str([786 * 64, 896 * 3])]
    assert compilations() == built


def test_those_longest_unused_are_evicted(compilations, settings, tmp_path):
    settings(FILE_CACHING_CAPACITY=2)
    used = ["int32", "int64", "int32", "float32", "int32", "float32", "int64"]
    assert list(map(compilations, used)) == [1, 2, 2, 3, 3, 3, 4]
    assert len(entries(tmp_path)) == 2


def test_eviction_takes_only_entries_and_abandoned_drafts(tmp_path, settings):
    settings(CACHE_DIR=tmp_path, FILE_CACHING_CAPACITY=0)
    kept = [f"tuning-v1/{'a' * 64}.json", "v1/notes.txt", "v1/tilewright-recent/entry"]
    for name in [*kept, "v1/tilewright-killed/entry"]:
        (tmp_path / name).parent.mkdir(mode=0o700, exist_ok=True)
        (tmp_path / name).write_text("")
    os.utime(tmp_path / "v1/tilewright-killed", (0, 0))
    check_adding(1)
    assert sorted(str(p.relative_to(tmp_path)) for p in tmp_path.rglob("*") if p.is_file()) == kept


def test_a_full_disk_leaves_nothing_behind(tmp_path):
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        print(tw.compile(scale(), target="cuda -arch=sm_80")._binary()[1:4])
    """
    assert run_python(code, TILEWRIGHT_CACHE_DIR=str(tmp_path)) == ["b'ELF'"]
    assert not list(tmp_path.glob("v1/*"))


def test_a_read_only_cache_still_hits(compilations, tmp_path):
    compilations()
    (entry,) = entries(tmp_path)
    entry.chmod(0o400)
    entry.parent.chmod(0o500)
    assert [compilations(), compilations("int32")] == [1, 2]


def test_an_unusable_temporary_folder_is_passed_over(monkeypatch, settings):
    monkeypatch.setenv("TMPDIR", "/dev/null")
    settings(DISABLE_FILE_CACHING=1)
    check_adding(1)


def test_kernels_load_where_no_file_can_be_run(tmp_path, monkeypatch):
    # The loader expands this name, and so fails as it would on a disk that is mounted noexec.
    (tmp_path / "$ORIGIN").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "$ORIGIN"))
    kernels, values = [tw.compile(adding(10**i), target="cpu") for i in range(3)], np.zeros(8, "i")
    for kernel in kernels:
        kernel(values)
    np.testing.assert_array_equal(values, 111)
