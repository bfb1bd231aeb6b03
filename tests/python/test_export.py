"""Exported libraries on the CPU: their format, their checks, and the ways to build them."""

import ctypes
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from exported import (
    BAD_ARGUMENT,
    KERNEL_FAULT,
    NO_TARGET,
    OUT_OF_MEMORY,
    Failure,
    Library,
    described,
    gemm,
    rotation,
    run_c,
)
from gemms import poisoned, small_integers
from host_kernels import run_command, run_python, scale, through_scratch

import tilewright as tw
import tilewright.language as T

STORED = Path(__file__).parents[1] / "data" / "export_format_1"


def gather():
    n, step = T.dynamic("n, step")

    @T.prim_func
    def gather(
        X: T.StridedTensor((2 * n + 1,), (step,), "float32"),
        gain: T.float32,
        Unused: T.Tensor((n,), "int32"),
        Y: T.Tensor((n,), "float32"),
    ):
        with T.Kernel(T.ceildiv(n, 32), threads=32) as b:
            assert gain > 0, "the gain is not positive"
            for i in T.Parallel(32):
                Y[b * 32 + i] = X[(b * 32 + i) * 2 + 1] * gain

    return gather


@T.macro
def mark_blocks(Ran, row, count):
    with T.Kernel(count + 20) as block:
        Ran[row, block] = 1


def mark_each(Ran, counts):
    for row, count in enumerate(counts):
        mark_blocks(Ran, row, count)


@T.prim_func
def arithmetic(a: T.int32, b: T.int32, u: T.uint64, Ran: T.Tensor((12, 64), "int32")):
    divisions = [a // b, a % b, T.truncdiv(a, b), T.truncmod(a, b)]
    bits = [T.abs(a) ^ ~b, a << (b & 1), a >> 1, T.int8(a * 50) // 8]
    choices = [T.min(a, b), T.max(a, -b), T.min(u // 3, 9), T.Select(a < b and u > 5, 1, 2)]
    mark_each(Ran, divisions + bits + choices)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    @T.prim_func
    def hoard(count: T.int64, X: T.Tensor((1,), "int32")):
        scratch = T.alloc_global((count,), "int32")
        with T.Kernel(1):
            scratch[0] = 1
        with T.Kernel(1):
            X[0] = scratch[0]

    @T.prim_func
    def poke(address: T.ptr):
        with T.Kernel(1):
            T.make_tensor(address, (2,), "int32")[1] = 5

    kernels = [scale(), gather(), through_scratch(8), gemm(), arithmetic, hoard, poke]
    path = tmp_path_factory.mktemp("export") / "all"
    return Library(tw.build_library(path, kernels, targets="cpu").library)


def declarations(header):
    """Its words, but for the number of a dtype that came later."""
    text = re.sub(r"/\*.*?\*/", "", Path(header).read_text(), flags=re.DOTALL)
    return re.sub(r",\s*TILEWRIGHT_FLOAT8_E8M0FNU = 17", "", text).split()


@pytest.mark.parametrize("static", [False, True])
def test_a_c_program_for_the_stored_format_calls_a_new_library(static, tmp_path):
    files = tw.build_library(
        tmp_path / "kernels", scale(), targets="cpu -arch=generic", static=static
    )
    assert files.library == str(tmp_path / ("libkernels.a" if static else "libkernels.so"))
    assert sorted(map(str, tmp_path.iterdir())) == [files.header, files.library]
    assert declarations(files.header) == declarations(STORED / "kernels.h.txt")
    message = "kernels_scale: argument 'B' must have shape (3, 5), not (5, 3)"
    assert run_c(STORED / "main.c", files, tmp_path) == [message]


def test_a_program_links_two_static_libraries(tmp_path):
    first, second = (
        tw.build_library(tmp_path / name, scale(), targets="cpu -arch=generic", static=True)
        for name in ("first", "second")
    )
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "first.h"
        #include "second.h"
        int main(void) {
          first_scale(NULL, 1, NULL, NULL);
          second_scale(NULL, 1, NULL, NULL);
          printf("%s\\n%s\\n", first_last_error(), second_last_error());
        }
    """)
    libraries = [first.library, second.library, "-pthread", "-ldl", "-lm"]
    subprocess.run(["cc", "main.c", *libraries, "-o", "main"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "main"], text=True).splitlines() == [
        f"{name}_scale: argument 'A' is null, but the kernel uses it"
        for name in ("first", "second")
    ]


def test_a_library_needs_only_the_systems_and_shows_only_its_own(library):
    path = library.handle._name
    needed = re.findall(
        r"NEEDED.*\[([^.]+)", subprocess.check_output(["readelf", "-d", path], text=True)
    )
    assert "libc" in needed
    assert all(re.fullmatch(r"lib(c|m|dl|pthread)|ld-.*", name) for name in needed)
    symbols = subprocess.check_output(["nm", "-Dj", "--defined-only", path], text=True).split()
    assert "all_scale" in symbols
    assert all(symbol.startswith("all_") for symbol in symbols)


@pytest.mark.parametrize("shape", [(0, 4), (1, 1), (300, 64), (7, 131)])
@pytest.mark.parametrize("offset", [0, 1])
def test_any_size_and_alignment(library, shape, offset):
    a = small_integers(shape, "float32")
    b = poisoned((a.size + offset,), "float32")[offset:].reshape(shape)
    library("scale", a, 3, b)
    np.testing.assert_array_equal(b, a * 3)
    library("scale", b, 2, b)
    np.testing.assert_array_equal(b, a * 6)


@pytest.mark.parametrize(("m", "n", "k"), [(256, 128, 64), (131, 67, 45)])
def test_a_gemm(library, m, n, k):
    a, b = small_integers((m, k), "float16"), small_integers((n, k), "float16")
    c = poisoned((m, n), "float32")
    library("gemm", a, b, c)
    np.testing.assert_array_equal(c, a.astype(float) @ b.T)


@pytest.mark.parametrize("step", [1, 3])
def test_sizes_are_solved_for_and_an_unused_tensor_may_be_null(library, step):
    x, y = small_integers((101 * step,), "float32")[::step], poisoned((50,), "float32")
    library("gather", x, ctypes.c_float(0.5), None, y)
    np.testing.assert_array_equal(y, x[1::2] * 0.5)


def test_scratch_loops_and_addresses_on_the_host(library):
    ours, theirs = np.arange(8, dtype="int32"), np.arange(8, dtype="int32")
    library("reverse", ours, 4)
    tw.compile(through_scratch(8), target="cpu")(theirs, 4)
    np.testing.assert_array_equal(ours, theirs)
    library("poke", ctypes.c_void_p(ours.ctypes.data))
    assert ours[1] == 5 != theirs[1]


def test_the_hosts_arithmetic_is_that_of_other_calls(library):
    kernel = tw.compile(arithmetic, target="cpu")
    for a, b, u in [(7, 2, 4), (-7, 2, 2**64 - 1), (7, -2, 9), (-7, -2, 0), (5, -1, 2**63)]:
        ours, theirs = np.zeros((2, 12, 64), "int32")
        library("arithmetic", a, b, ctypes.c_uint64(u), ours)
        kernel(a, b, u, theirs)
        assert ours[0].sum() == a // b + 20
        np.testing.assert_array_equal(ours, theirs)


X = np.zeros((4, 8), "float32")
RAN = np.zeros((12, 64), "int32")


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"dtype": 4}, "must have dtype float32, not int32"),
        ({"dtype": -9}, "must have dtype float32, not an unknown one"),
        ({"rank": 99}, "must have rank 2, not 99"),
        ({"shape": None}, "has no shape"),
        ({"shape": (4, 7), "strides": None}, "must have shape (4, 8), not (4, 7)"),
        ({"shape": (4, -8)}, "has a negative size on axis 1"),
        ({"shape": (2**40, 2**40), "strides": None}, "is too large"),
        ({"strides": (16, 1)}, "must have strides (8, 1), not (16, 1)"),
        ({"strides": (-8, 1)}, "has a negative stride on axis 0"),
        ({"data": None}, "has no storage"),
        ({"data": X.ctypes.data + 2}, "is not aligned to the size of a float32"),
        ({"device": 2}, "is on cuda:1, but 'A' is on the CPU"),
        ({"device": -1}, "is on the unknown device -1"),
    ],
)
def test_a_bad_tensor_is_named(library, changes, text):
    with pytest.raises(Failure) as caught:
        library("scale", X, 1, described(X, **changes))
    assert caught.value.args == (BAD_ARGUMENT, f"all_scale: argument 'B' {text}")


@pytest.mark.parametrize(
    ("call", "status", "text"),
    [
        (("scale", None, 1, X), BAD_ARGUMENT, "'A' is null, but the kernel uses it"),
        (("scale", described(X, shape=(2**31, 8)), 1, X), BAD_ARGUMENT, "makes 'm' 2147483648"),
        (("arithmetic", 1, 0, 0, RAN), BAD_ARGUMENT, "is undefined: its right side is 0"),
        (("arithmetic", 2**31 - 1, 1, 0, RAN), BAD_ARGUMENT, "which does not fit int32"),
        (("hoard", ctypes.c_int64(2**62), RAN[0, :1]), BAD_ARGUMENT, "'scratch' is too large"),
        (("hoard", ctypes.c_int64(2**58), RAN[0, :1]), OUT_OF_MEMORY, "bytes of scratch"),
        (("gather", X[0, :3], ctypes.c_float(-1), None, X[1, :1]), KERNEL_FAULT, "not positive"),
        (("reverse", described(RAN[0, :8], device=1), 1), NO_TARGET, "no code that cuda:0 can run"),
    ],
)
def test_other_failures(library, call, status, text):
    with pytest.raises(Failure, match=re.escape(text)) as caught:
        library(*call)
    assert caught.value.args[0] == status


def test_threads_share_a_library_and_a_child_has_threads_of_its_own(library):
    def work(gain):
        a = np.ones((500, 70), "float32")
        for _ in range(20):
            b = poisoned(a.shape, "float32")
            library("scale", a, gain, b)
            np.testing.assert_array_equal(b, gain)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    code = f"""
        import exported
        library, a = exported.Library({library.handle._name!r}), np.ones((500, 70), "float32")
        library("scale", a, 2, a)
        if os.fork() == 0:
            before = len(os.listdir("/proc/self/task"))
            library("scale", a, 2, a)
            print(a.min(), len(os.listdir("/proc/self/task")) - before)
            os._exit(0)
        os.wait()
    """
    assert run_python(code, TILEWRIGHT_NUM_THREADS="3") == ["4.0 2"]


def test_each_processor_gets_code_that_it_can_run(tmp_path):
    archs = ["generic", "avx512bf16", "avx2", "avx512amx", "avx512", "avx2"]
    files = tw.build_library(tmp_path / "each", scale(), targets=[f"cpu -arch={a}" for a in archs])
    built = re.findall(r"-arch=(\w+)", Path(files.header).read_text())
    assert built == ["avx512amx", "avx512bf16", "avx512", "avx2", "generic"]
    a = np.ones((3, 100), "float32")
    Library(files.library)("scale", a, 7, a)
    np.testing.assert_array_equal(a, 7)


def test_names_and_paths_stay_text(tmp_path):
    n = T.dynamic('*/#error"??/%n%sé\\')

    @T.prim_func
    def odd(int32_t: T.Tensor((n,), "int32"), stream: T.int32, double: T.bool, INT8_MAX: T.float16):
        with T.Kernel(1):
            int32_t[0] = stream

    files = tw.build_library(tmp_path / "-a $(b) ;'c\"" / "library", {"f": odd}, targets="cpu")
    for language in ("c", "c++"):
        strict = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-trigraphs", "-fsyntax-only"]
        subprocess.run(
            ["cc", *strict, "-x", language, "-include", files.header, os.devnull], check=True
        )
    with pytest.raises(Failure) as caught:
        Library(files.library)("f", described(RAN[0], shape=(2**31,)), 1, True, 0)
    assert f"makes '{n}' 2147483648" in caught.value.args[1]


@pytest.mark.parametrize(
    ("path", "kernels", "target", "text"),
    [
        ("a-b", [scale()], "cpu", "the name of a library is part of C's names"),
        ("tw", [scale()], "cpu", "kept for Tilewright's own use"),
        ("k", {"f();": scale()}, "cpu", "the name of a kernel is part of C's names"),
        ("k", {"format": scale()}, "cpu", "already has a function 'k_format'"),
        ("k", [scale(), scale()], "cpu", "already has a function 'k_scale'"),
        ("k", [], "cpu", "at least one kernel"),
        ("k", [scale()], "sim", "but not for 'sim'"),
        ("k", [scale()], "cpu -arch=z80", "unknown CPU architecture"),
    ],
)
def test_a_bad_request_leaves_nothing(path, kernels, target, text, tmp_path):
    with pytest.raises(ValueError, match=text):
        tw.build_library(tmp_path / path, kernels, targets=target)
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_exported(tmp_path):
    with pytest.raises(tw.CompileError, match="cannot be exported for a CPU") as caught:
        tw.build_library(tmp_path / "k", rotation(), targets="cpu")
    assert "T.sync_grid()" in str(caught.value)
    with pytest.raises(TypeError, match="pass what its compile"):
        tw.build_library(tmp_path / "k", tw.jit(scale))


def test_the_command(tmp_path):
    shutil.copy(Path(__file__).with_name("host_kernels.py"), tmp_path)
    script = tmp_path / "some.py"
    script.write_text(
        "import tilewright as tw, host_kernels as h\n"
        "one, _two, three, matmul = h.adding(1), h.adding(2), tw.compile(h.adding(3)), h.matmul\n"
        "assert __name__ != '__main__'\n"
    )

    def build(*words):
        return run_command("build", script, *words, "--target", "cpu", "-o", tmp_path / "out/k")

    library, header = build().stdout.splitlines()
    assert re.findall(r"int k_(\w+)", Path(header).read_text()) == ["format", "one", "three"]
    x = np.zeros(8, "int32")
    Library(library)("three", x)
    np.testing.assert_array_equal(x, 3)
    assert build("one", "--static").stdout.splitlines()[0] == str(tmp_path / "out/libk.a")
    for name, text in [
        ("four", "no global name"),
        ("h", "is a module"),
        ("matmul", "needs arguments"),
    ]:
        refused = build(name)
        assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
        assert text in refused.stderr
