import os
import subprocess
import sys
import textwrap
import types

import numpy as np
import pytest

import tilewright as tw
import tilewright.compat
import tilewright.language
from tilewright.compat._names import MODULES

PROGRAM = """
    import sys
    import numpy as np
    import tilelang
    import tilelang.language as T
    from tilelang.autotuner import *
    from tilelang.carver.template import MatmulTemplate
    from neighbour import SIZE

    @autotune(configs=[{"block": 32}], warmup=0, rep=0)
    @tilelang.jit(out_idx=[-1], pass_configs={tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True})
    def twice(n, block=None):
        @T.prim_func
        def main(x: T.Tensor((n,), T.float32), y: T.Tensor((n,), T.float32)):
            with T.Kernel(tilelang.cdiv(n, block)) as b:
                for i in T.Parallel(block):
                    y[b * block + i] = 2 * x[b * block + i]
        return main

    if __name__ == "__main__":
        print(twice(SIZE)(np.ones(SIZE, "float32")).sum(), sys.argv[1:])
        sys.exit(3)
"""


def command(folder, *words):
    return subprocess.run(
        [sys.executable, "-m", "tilewright", *words], cwd=folder, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("folder", "program"), [(".", ["code/program.py"]), ("code", ["-m", "program"])]
)
def test_a_program_runs_unedited(tmp_path, folder, program):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/program.py").write_text(textwrap.dedent(PROGRAM))
    (tmp_path / "code/neighbour.py").write_text("SIZE = 50")
    arguments = ["-m", "1", "--h", "2", "--help", "--", "--version"]
    done = command(tmp_path / folder, "run", *program, *arguments)
    assert (done.returncode, done.stdout) == (3, f"100.0 {arguments}\n"), done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run"], "a script, or -m and a module, is needed"),
        (["run", "absent.py"], "there is no file 'absent.py'"),
        (["run", "-m", "absent.module"], "there is no module 'absent.module'"),
        ([], "required: command"),
    ],
)
def test_bad_commands(tmp_path, words, message):
    done = command(tmp_path, *words)
    assert done.returncode == 2 and message in done.stderr


def test_nothing_is_called_tilelang_unasked():
    with pytest.raises(ModuleNotFoundError):
        __import__("tilelang")


def test_installing_twice_is_harmless_but_too_late_is_an_error(tilelang):
    finders = list(sys.meta_path)
    tilewright.compat.install()
    assert sys.meta_path == finders
    sys.modules["tilelang"] = types.ModuleType("tilelang")
    with pytest.raises(RuntimeError, match="'tilelang' has been imported already"):
        tilewright.compat.install()


@pytest.mark.parametrize("module", MODULES)
def test_every_listed_name_is_there(tilelang, module):
    found = {}
    exec(f"from {module} import *", found)
    assert found.keys() - {"__builtins__"} == set(sys.modules[module].__all__) != set()


def test_modules_are_reached_as_attributes(tilelang):
    assert tilelang.math.next_power_of_2(5) == 8
    assert tilelang.carver.arch.driver.get_num_sms is tw.utils.device.get_num_sms
    assert tilelang.language.fp8.determine_fp8_type("e5m2") == "float8_e5m2"
    assert tilelang.tvm.DataType("bfloat16").bits == 16
    assert tilelang.__version__ == "0.1.16" and tilelang.__file__.startswith(tilelang.__path__[0])


def test_the_language_has_several_addresses(tilelang, target, capfd):
    import tilelang.cuda.language as T
    from tilelang.backend.target import determine_target
    from tilelang.language.allocate import alloc_local

    @T.macro
    def square(pair: T.LocalBuffer[(2,), T.int32], out: T.SharedBuffer[2, 1]):
        for i in T.serial(2):
            out[i] = pair[i] * pair[i]

    @tilelang.jit(target=determine_target(target))
    def squares():
        y = T.empty((2,), T.int32)
        with T.Kernel(1, threads=1):
            pair = alloc_local((2,), T.int32)
            pair[0], pair[1] = 3, 4
            square(pair, y)
            T.print(pair[1], "last")
        return y

    assert squares().tolist() == [9, 16]
    assert target == "cuda" or capfd.readouterr().out == "last: 4\n"


def test_jit_is_a_module_and_a_decorator(tilelang):
    from tilelang.jit import JITImpl

    assert isinstance(tilelang.jit(lambda: None), JITImpl)


def test_the_language_follows_tilewrights_and_is_writable(tilelang, monkeypatch):
    from tilelang import language as T

    monkeypatch.setattr(tilewright.language, "novelty", 1, raising=False)
    monkeypatch.setattr(tilewright.language, "__all__", [*tilewright.language.__all__, "novelty"])
    T.gemm_v1 = T.gemm
    assert T.novelty == 1 and T.gemm_v1 is tilewright.language.gemm
    assert not hasattr(tilewright.language, "gemm_v1")


def test_unsupported_names_fail_only_when_used(tilelang):
    message = r"does not support 'tilelang\.{}'; see docs/compatibility\.md".format
    assert not hasattr(tilelang.language, "alloc_tmem")
    with pytest.raises(AttributeError, match=message("language.alloc_tmem")):
        tilelang.language.alloc_tmem()

    from tilelang.tools import Analyzer

    def annotated(analyzer: Analyzer | None = None): ...

    for use in (Analyzer, lambda: Analyzer[0], lambda: types.new_class("Mine", (Analyzer,))):
        with pytest.raises(NotImplementedError, match=message("tools.Analyzer")):
            use()
    with pytest.raises(NotImplementedError, match=message("tools.Analyzer.analysis")):
        Analyzer.analysis()


def test_env_follows_the_settings(tilelang, monkeypatch, tmp_path):
    from tilelang.env import env

    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("CUDA_TOOLKIT_PATH", str(tmp_path))
    assert env.TILELANG_CACHE_DIR == tilelang.env.CUDA_HOME == str(tmp_path)
    monkeypatch.setenv("TILEWRIGHT_DISABLE_FILE_CACHING", "1")
    assert env.TILELANG_DISABLE_CACHE == "1" and str(tmp_path) != env.TILELANG_CACHE_DIR


def test_tvm_expressions(tilelang, target):
    import tilelang.language as T
    from tvm import tirx

    def magnitude(x: tirx.PrimExpr):
        bits = tirx.reinterpret("uint32", x) & tirx.const(0x7FFFFFFF, "uint32")
        return tirx.Min(tirx.reinterpret("float32", bits), tirx.Cast("float32", tirx.const(2)))

    @tilelang.jit(target=target)
    def limited(x):
        x: T.Tensor((4,), T.float32)
        with T.Kernel(1):
            for i in T.Parallel(4):
                x[i] = magnitude(x[i])

    x = np.array([-3, -1, 0.5, 7], "float32")
    limited(x)
    assert x.tolist() == [2, 1, 0.5, 2]


def test_swizzled_layouts_leave_indexing_alone(tilelang, target):
    import tilelang.language as T

    @tilelang.jit(target=target)
    def transposed(x):
        x: T.Tensor((16, 64), T.float16)
        y = T.empty((64, 16), T.float16)
        with T.Kernel(1):
            tile = T.alloc_shared((16, 64), T.float16)
            T.annotate_layout({tile: tilelang.layout.make_swizzled_layout(tile)})
            T.copy(x, tile)
            for i, j in T.Parallel(64, 16):
                y[i, j] = tile[j, i]
        return y

    x = np.arange(1024, dtype="float16").reshape(16, 64)
    np.testing.assert_array_equal(transposed(x), x.T)
    with pytest.raises(TypeError, match="made for a buffer, not for 8"):
        tilelang.layout.make_swizzled_layout(8)


def test_regression_helpers(tilelang, capsys):
    scope = {"testing": tilelang.testing}
    exec("def regression_a(): testing.process_func(lambda n: n / 2, 'a', n=3)", scope)
    exec("testing.regression()", scope)
    assert capsys.readouterr().out == "a: 1.5 ms\n"
    assert tilelang.testing.requires_package("numpy", "no_such").kwargs["reason"] == "needs no_such"


def test_the_cache_can_be_switched(tilelang, settings):
    settings(DISABLE_FILE_CACHING=0)
    tilelang.disable_cache()
    assert not tilelang.is_cache_enabled() and tilelang.env.TILELANG_DISABLE_CACHE == "1"
    tilelang.env.enable_cache()
    with tilelang.testing.without_kernel_cache():
        assert not tilelang.env.CacheState.is_enabled()
    assert tilelang.is_cache_enabled() and tilelang.env.TILELANG_DISABLE_CACHE == "0"


def test_questions_about_targets(tilelang, settings):
    nvcc, cuda = tilelang.contrib.nvcc, tilelang.cuda.target
    ampere = tilelang.backend.target.determine_target({"kind": "cuda", "arch": "sm_86"}, True)
    assert (ampere, ampere.kind.name, ampere.attrs["arch"]) == ("cuda -arch=sm_86", "cuda", "sm_86")
    assert cuda.target_is_ampere(ampere) and not nvcc.have_tma(ampere)
    assert nvcc.is_hopper("sim -arch=sm_90a") and not cuda.target_is_cuda("llvm")
    assert [nvcc.have_fp8(each) for each in ("8.6", "8.9", "10.0")] == [False, True, True]
    assert [nvcc.get_target_arch(each) for each in ("8.0", (9, 0))] == ["80", "90a"]
    settings(ARCH="sm_90a")
    assert tilelang.carver.arch.driver.get_max_dynamic_shared_size_bytes(format="kb") == 228
    with pytest.raises(ValueError, match="a target has a 'kind' and perhaps an 'arch'"):
        tilelang.tvm.target.Target({"kind": "cuda", "mcpu": "x"})


def test_output_can_be_suppressed(tilelang, capfd):
    with tilelang.profiler.bench.suppress_stdout_stderr():
        print("from Python")
        os.write(2, b"from C")
    os.write(1, b"after")
    assert tuple(capfd.readouterr()) == ("after", "")


def test_layouts_compose(tilelang):
    atom = tilelang.layout.make_gemm_fragment_8x8()
    wide = atom.repeat([2, 3], repeat_on_thread=True, lower_dim_first=False)
    deep = atom.repeat([2, 3])
    for i, j in np.ndindex(16, 24):
        lane = i % 8 * 4 + j % 8 // 2
        assert wide.map_forward_thread([i, j]) == [(j // 8 * 2 + i // 8) * 32 + lane]
        assert deep.map_forward_thread([i, j]) == [lane]
        assert deep(i, j) == [(i // 8 * 3 + j // 8) * 2 + j % 2]
    assert (wide.get_thread_size(), deep.replicate(2).replicate(3).get_thread_size()) == (192, 192)
    assert atom.is_equal(atom.repeat([1, 1]))
    assert not atom.is_equal(tilelang.layout.make_gemm_fragment_8x8_transposed())

    turned = tilelang.Layout((2, 4), lambda i, j: [j, i])
    assert turned.map_linearized_forward_index([1, 2]) == 5
    assert turned.repeat(1, 3).get_output_shape() == [3, 4, 2]
    assert turned.expand([5])(4, 1, 3) == [4, 3, 1]


def marked(T, table):
    @T.prim_func
    def program(X: T.Tensor((4,), "int32")):
        with T.Kernel(1, threads=1):
            for i in range(4):
                T.evaluate(T.call_extern("handle", "mark", 7, i))
                X[i] += table[0]
            T.call_extern("mark", 8, dtype="handle")

    return program.with_attr("note", 1)


def test_foreign_calls_can_be_stripped(tilelang, target):
    from tvm import tirx
    from tvm.tirx.stmt_functor import ir_transform

    def without(program, number):
        def strip(node):
            if isinstance(node, tirx.Evaluate) and isinstance(node.value, tirx.Call):
                args = node.value.args
                if args and args[0] == tirx.StringImm("mark") and int(args[1]) == number:
                    return tirx.Evaluate(tirx.IntImm("int32", 0))
            return node

        body = ir_transform(program.body, None, strip)
        return tirx.PrimFunc(program.params, body, None, program.buffer_map, program.attrs)

    table = [3]
    program = marked(tilelang.language, table)
    half = without(program, 7)
    bare = without(half, 8)
    assert [str(each).count("mark(") for each in (program, half, bare)] == [2, 1, 0]
    assert isinstance(bare, tirx.PrimFunc) and bare.attrs["note"] == 1
    x = np.arange(4, dtype="int32")
    tilelang.compile(bare, target=target)(x)
    assert x.tolist() == [3, 4, 5, 6]

    table[0] = 4
    with pytest.raises(ValueError, match="has changed since it was traced"):
        without(program, 7)


def test_no_other_rewriting_passes_unnoticed(tilelang):
    from tvm import tirx
    from tvm.tirx.stmt_functor import ir_transform

    program = marked(tilelang.language, [1])
    visitors = {
        "tirx.For": lambda node: isinstance(node, tirx.For) or None,
        "ir_transform of BufferLoad": lambda node: isinstance(node, tirx.BufferLoad) or None,
        "Call.op": lambda node: node.op if isinstance(node, tirx.Call) else None,
        "except to drop a call_extern": lambda node: tirx.Evaluate(0),
    }
    for message, visit in visitors.items():
        with pytest.raises(NotImplementedError, match=message):
            ir_transform(program.body, None, visit)
    with pytest.raises(NotImplementedError, match="with new statements or parameters"):
        tirx.PrimFunc([], program.body)
