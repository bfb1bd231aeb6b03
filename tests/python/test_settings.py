import logging
import re
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest
from host_kernels import adding, check_adding, run_python, scale

import tilewright as tw
import tilewright.language as T
from tilewright import _native

SWITCHES = [
    "LOG_TO_CONSOLE",
    "LOG_TO_FILE",
    "PRINT_AFTER_PREPROCESSOR",
    "PRINT_IR",
    "KEEP_IR",
    "FILTER_STACKTRACE",
    "DRYRUN",
    "WARNINGS_AS_ERRORS",
    "WARNINGS_IGNORE",
    "JIT_TIME_PROFILING",
    "DISABLE_FILE_CACHING",
    "NO_SOURCE_LOCATION",
]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, "Maybe") for name in [*SWITCHES, "LOG_LEVEL", "ARCH", "LIBS"]),
        *(("FILE_CACHING_CAPACITY", value) for value in ("-1", "1.5", "1k", "9" * 30)),
        ("LOG_LEVEL", "51"),
        ("ARCH", "avx3"),
    ],
)
def test_a_bad_value_is_an_error_that_names_its_variable(settings, name, value):
    settings(**{name: value})
    with pytest.raises(ValueError, match=f"^TILEWRIGHT_{name}.*'{value}'"):
        tw.compile(scale(), target="sim")


def test_a_switch_has_the_usual_spellings(settings):
    spellings = {True: ["1", "true", "YES", "On"], False: ["0", "False", "no", "OFF", ""]}
    for meaning, words in spellings.items():
        for word in words:
            settings(DRYRUN=word)
            assert _native.settings().dry_run == meaning


def test_every_variable_is_documented():
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    assert set(re.findall(r"^\| `(TILEWRIGHT_\w+)`", page, re.MULTILINE)) == {*_native.variables()}


def test_by_default_nothing_is_printed_or_left_behind(capfd, tmp_path):
    check_adding(1)
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())


def test_the_log_goes_where_it_is_sent_and_at_its_level(settings, capsys, tmp_path):
    settings(LOG_TO_CONSOLE=1, CACHE_DIR=tmp_path)
    check_adding(1)
    printed = capsys.readouterr().err
    assert "INFO: compiling add for cpu" in printed and "not in the disk cache" in printed
    assert "DEBUG" not in printed

    settings(LOG_TO_CONSOLE=0, LOG_TO_FILE=1, LOG_LEVEL="debug")
    check_adding(1)
    check_adding(2)
    written = (tmp_path / "tilewright.log").read_text()
    assert "found in the disk cache" in written and "DEBUG: running" in written

    settings(LOG_TO_FILE="quiet.log", LOG_LEVEL=30)
    check_adding(1)
    assert (tmp_path / "quiet.log").read_text() == capsys.readouterr().err == ""

    settings(LOG_TO_FILE="", LOG_LEVEL="")
    check_adding(1)
    assert not logging.getLogger("tilewright").handlers


def test_a_level_set_by_the_program_outranks_the_variable():
    code = """
        import sys
        sys.stderr = sys.stdout
        tw.set_log_level("info")
        tw.compile(scale(), target="sim")
    """
    (line,) = run_python(code, TILEWRIGHT_LOG_LEVEL="error", TILEWRIGHT_LOG_TO_CONSOLE="1")
    assert "compiling scale for sim" in line


@pytest.mark.parametrize(("name", "kind"), [("LOG_TO_FILE", ValueError), ("KEEP_IR", RuntimeError)])
def test_a_place_that_cannot_be_written_is_named(settings, name, kind):
    settings(**{name: "/dev/null/place"})
    with pytest.raises(kind, match=f"TILEWRIGHT_{name}: .*'/dev/null/place'"):
        tw.compile(scale(), target="sim")


def test_the_rewritten_python_is_printed_once(settings, capsys):
    settings(PRINT_AFTER_PREPROCESSOR=1)
    adding(1), adding(2)
    heading, text = capsys.readouterr().err.split("\n", 1)
    assert re.fullmatch(r"== add, rewritten from .*host_kernels.py:\d+ ==", heading)
    assert text.count("def add(") == 1 and "_tw_." in text
    compile(text, "printed", "exec")


def test_the_ir_that_is_printed_is_also_kept(settings, capfd, tmp_path):
    settings(PRINT_IR=1, KEEP_IR=1)
    kernel = tw.compile(scale(), target="cpu -arch=generic")
    folder = tmp_path / "tilewright-ir/scale-generic-1"
    printed = re.split(r"^== .* ==\n", capfd.readouterr().err, flags=re.MULTILINE)[1:]
    assert [path.read_text() + "\n" for path in sorted(folder.glob("*.ir"))] == printed
    assert len(printed) > 3 and printed[-1] == kernel._lowered() + "\n"
    assert (folder / "kernel.c").read_text() == kernel.get_kernel_source()
    assert (folder / "kernel.so").read_bytes() == kernel._binary()

    tw.compile(scale("int32"), target="cpu -arch=generic")
    assert (tmp_path / "tilewright-ir/scale-generic-2/kernel.c").exists()


def test_each_phase_has_a_time(settings, capfd):
    settings(JIT_TIME_PROFILING=1)
    check_adding(1)
    lines = capfd.readouterr().err.splitlines()
    phases = [re.fullmatch(r" *\d+\.\d\d ms  add.*?: (\w+).*", line)[1] for line in lines]
    assert list(dict.fromkeys(phases)) == ["trace", "lower", "emit", "compile", "load"]


@pytest.mark.parametrize("where", ["cpu", "sim", "cuda"])
def test_a_dry_run_checks_and_compiles_but_runs_nothing(settings, tmp_path, where):
    settings(DRYRUN=1, CACHE_DIR=tmp_path)
    kernel, values = tw.compile(adding(1), target=where), np.zeros(8, "int32")
    kernel(values)
    assert not values.any()
    assert len(_native.cache_entries()) == (where != "sim")
    with pytest.raises(TypeError, match="'A'"):
        kernel(values.astype("float32"))


def test_a_kernel_runs_once_the_dry_run_is_over(settings):
    kernel, values = tw.compile(adding(1)), np.zeros(8, "int32")
    for dry in (1, 0):
        settings(DRYRUN=dry)
        kernel(values)
    np.testing.assert_array_equal(values, 1)


def test_a_dry_run_compiles_all_candidates_and_records_no_choice(settings, tmp_path):
    settings(DRYRUN=1, CACHE_DIR=tmp_path)
    tuned = tw.autotune(configs=[{"amount": 1}, {"amount": 2}])(tw.jit(adding, target="cpu"))
    assert tuned().config == {"amount": 1}
    assert len(_native.cache_entries()) == 2
    assert not list(tmp_path.glob("tuning*/*"))


@pytest.mark.parametrize(
    ("arch", "given", "meant"),
    [
        ("sm_80", "cuda", "cuda -arch=sm_80"),
        ("sm_89", "sim", "sim -arch=sm_89"),
        ("sm_80", "cuda -arch=sm_86", "cuda -arch=sm_86"),
        ("generic", "cpu", "cpu -arch=generic"),
        ("generic", "sim", "sim -arch=sm_90a"),
    ],
)
def test_the_architecture_applies_to_targets_of_its_kind(settings, capfd, arch, given, meant):
    settings(ARCH=arch, PRINT_IR=1)
    tw.compile(adding(1), target=given)
    assert capfd.readouterr().err.startswith(f"== traced, for {meant} ==")


def test_without_a_gpu_the_architecture_is_hoppers():
    code = "print(tw._native.resolve_target('cuda'))"
    assert run_python(code, CUDA_VISIBLE_DEVICES="") == ["cuda -arch=sm_90a"]


def doubtful():
    @T.prim_func
    def program(A: T.Tensor(8, "int32"), n: T.int32):
        assert n > 0
        with T.Kernel(1):
            A[0] = n

    return program


def slow():
    @T.prim_func
    def program(A: T.Tensor((16, 16), "int32")):
        with T.Kernel(1):
            a, c = T.alloc_shared((16, 16), "int32"), T.alloc_fragment((16, 16), "int32")
            T.copy(A, a)
            T.gemm(a, a, c, clear_accum=True)
            T.copy(c, A)

    return program


@pytest.mark.parametrize(("program", "line"), [(doubtful, "assert n > 0"), (slow, "T.gemm(")])
def test_warnings_can_be_errors_or_ignored(settings, program, line):
    with pytest.warns(UserWarning) as shown:
        tw.compile(program(), target="sim")
    settings(WARNINGS_AS_ERRORS=1)
    with pytest.raises(tw.CompileError, match="WARNINGS_AS_ERRORS is on") as caught:
        tw.compile(program(), target="sim")
    assert str(shown[0].message) in str(caught.value) and line in str(caught.value)

    settings(WARNINGS_IGNORE=1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        tw.compile(program(), target="sim")


def test_a_warning_that_is_an_error_stays_one(settings):
    settings(WARNINGS_AS_ERRORS=1)
    kernel = tw.JITKernel(slow(), target="sim")
    for _ in range(2):
        with pytest.raises(tw.CompileError, match="tensor cores"):
            kernel(np.zeros((16, 16), "int32"))


@pytest.mark.parametrize("kind", ["-c", "-shared"])
def test_libraries_are_linked_and_a_changed_one_misses(settings, tmp_path, capfd, kind):
    folder = tmp_path / "a, folder; $(here)"
    folder.mkdir()
    for word in ("first", "and second"):
        library = folder / (f"lib{len(word)}.so" if kind == "-shared" else "greet.o")
        source = f"""int dprintf(int, const char*, ...);
            __attribute__((constructor)) static void greet(void) {{ dprintf(1, "{word}"); }}"""
        command = ["cc", "-xc", "-", "-fPIC", kind, f"-Wl,-soname,{library.name}", "-o", library]
        subprocess.run(command, input=source, text=True, check=True)
        settings(LIBS=f":{library.relative_to(tmp_path)}")
        check_adding(1)
        assert capfd.readouterr().out == word


def test_nvrtc_is_looked_for_in_order(tmp_path):
    places = ["site/nvidia/cu13/lib", "a/lib64", "b/lib64", "c/lib", "d/lib64"]
    for place in places:
        (tmp_path / place).mkdir(parents=True)
        (tmp_path / place / "libnvrtc.so.13").write_text("")
    (tmp_path / "d/bin").mkdir()
    (tmp_path / "d/bin/nvcc").touch(mode=0o700)
    code = f"""
        import os
        tw._native.set_package_folders(["{tmp_path}/site"])
        for _ in range({len(places)}):
            try:
                tw._native.describe_nvrtc()
            except RuntimeError as error:
                print(path := str(error).partition(": ")[0])
                assert path.startswith("{tmp_path}")
                os.remove(path)
    """
    folders = {"CUDA_TOOLKIT_PATH": "a", "CUDA_HOME": "b", "CUDA_PATH": "c", "PATH": "d/bin"}
    tried = run_python(code, **{name: str(tmp_path / at) for name, at in folders.items()})
    assert tried == [f"{tmp_path}/{place}/libnvrtc.so.13" for place in places]
