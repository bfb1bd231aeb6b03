"""Automatic schedules: their results, their printed commands, and the search by the clock."""

import importlib.util
import inspect
import itertools
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from small_nests import blur, centre, check, integers, matmul, outline, statistics, sweep, triangle

import tilewright.language as T
from tilewright import _devices, profiler
from tilewright.loops import Schedule


def polybench(language):
    path = Path(__file__).parents[2] / "benchmarks" / "polybench.py"
    spec = importlib.util.spec_from_file_location("polybench", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.T = language
    return {kernel.__name__: kernel for kernel in module.LARGE}


PYTHON = SimpleNamespace(
    prim_func=lambda function: function,
    macro=lambda function: function,
    Tensor=lambda shape, dtype: shape,
    alloc_global=lambda shape, dtype: np.full(shape, np.nan, dtype),
    serial=range,
    grid=lambda *extents: itertools.product(*map(range, extents)),
)
TRACED, INTERPRETED = polybench(T), polybench(PYTHON)


@pytest.mark.filterwarnings("ignore:the fragment .* goes through shared memory")
@pytest.mark.parametrize("planned_for", ["sim", "cpu"])
@pytest.mark.parametrize("name", TRACED)
def test_polybench_computes_what_python_does(name, planned_for):
    """Products are just large enough for tiles."""
    parameters = inspect.signature(TRACED[name]).parameters
    few = {"steps": 2, "planes": 2} | ({"n": 6} if name == "heat_3d" else {})
    sizes = [few.get(parameter, 17 + i) for i, parameter in enumerate(parameters)]
    function, rng = INTERPRETED[name](*sizes), np.random.default_rng(0)
    expected = [rng.uniform(-1, 1, shape) for shape in function.__annotations__.values()]
    if name == "lu":
        expected[0] += 20 * np.eye(*sizes)
    tensors = [tensor.copy() for tensor in expected]
    function(*expected)
    s = Schedule(TRACED[name](*sizes)).auto(planned_for, verbose=False)
    assert s.commands
    s.compile("sim")(*tensors)
    for tensor, wanted in zip(tensors, expected, strict=True):
        np.testing.assert_allclose(tensor, wanted, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize(("target", "kind"), [("cpu", "CPU"), ("sim", "GPU")])
@pytest.mark.parametrize("nest", [matmul, blur, statistics, centre, triangle, sweep])
def test_the_printed_commands_give_the_same_schedule(nest, target, kind, capsys):
    automatic, s = nest.schedule().auto(target), nest.schedule()
    printed = capsys.readouterr().out
    assert printed.startswith(f"# For a {kind}:\ns.")
    exec(printed)
    assert (str(s), s.commands) == (str(automatic), automatic.commands)
    nest.check(s.compile(target))


def layer(m, n, k, dtype, sums="float32"):
    @T.prim_func
    def layer(A: T.Tensor((m, k), dtype), B: T.Tensor((n, k), dtype), C: T.Tensor((m, n), sums)):
        total = T.alloc_var(sums)
        for i, j in T.grid(m, n):
            total = 0
            for p in T.serial(k):
                total += T.cast(A[i, p], sums) * T.cast(B[j, p], sums)
            C[i, j] = T.max(total, 0)

    return Schedule(layer)


@pytest.mark.parametrize(
    ("dtype", "sums"), [("float16", "float32"), ("int8", "int32"), ("float32", "float32")]
)
def test_products_are_tensorized_with_what_uses_them(dtype, sums, target):
    s = layer(70, T.dynamic("n"), 48, dtype, sums).auto(target, verbose=False)
    assert outline(s).count("tensorized") == 3
    assert outline(s).count("i_outer") == 1
    kernel = s.compile(target)
    a, b = integers(70, 48, dtype=dtype), integers(37, 48, dtype=dtype)
    check(kernel, [a, b], np.maximum(a.astype(sums) @ b.T.astype(sums), 0), start=77)
    if target != "cpu":
        assert "mma" in kernel.get_kernel_source()


def tiles_of(schedule):
    return re.search(r"tile\(.*, (\d+, \d+), \d+\)", "\n".join(schedule.commands))[1]


TILINGS = {
    "64, 32": (512, 512, 512),
    "64, 64": (704, 704, 704),
    "64, 96": (832, 832, 832),
    "64, 128": (1024, 1024, 1024),
    "128, 64": (65536, 64, 512),
    "128, 96": (1152, 1152, 1152),
    "128, 128": (1280, 1280, 1280),
    "128, 192": (2048, 1536, 2048),
    "128, 256": (4096, 4096, 4096),
    "192, 128": (2112, 1536, 2048),
    "192, 192": (3072, 3072, 3072),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("dtype", "sums"), [("float16", "float32"), ("int8", "int32")])
@pytest.mark.parametrize("tiles", TILINGS)
def test_each_tiling_for_tensor_cores_is_chosen_and_right(tiles, dtype, sums, target):
    """The commands for a large product go to one that is ragged, and deeper than its pipeline."""
    large = layer(*TILINGS[tiles], "float16").auto("sim", verbose=False)
    assert tiles_of(large) == tiles
    s = layer(204, 272, 592, dtype, sums)
    exec("\n".join(f"s.{command}" for command in large.commands))
    a, b = integers(204, 592, dtype=dtype), integers(272, 592, dtype=dtype)
    kernel = s.compile(target)
    check(kernel, [a, b], np.maximum(a.astype(sums) @ b.T.astype(sums), 0), start=77)
    if target == "sim -arch=sm_90a":
        assert "tma_store" in kernel._lowered() and "C[" not in kernel.get_kernel_source()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("shape", "arch", "stages"),
    [
        pytest.param((1024, 1024, 1024), "sm_90a", 8, id="a processor to each block"),
        pytest.param((65536, 64, 512), "sm_90a", 4, id="two blocks to a processor"),
        pytest.param((1280, 1280, 1280), "sm_90a", 6, id="room for the results"),
        pytest.param((1024, 1024, 1024), "sm_80", 4, id="no producer"),
        pytest.param((4096, 4096, 4096), "sm_86", 2, id="little shared memory"),
    ],
)
def test_the_stages_of_a_product_suit_the_target(shape, arch, stages):
    s = layer(*shape, "float16").auto("sim", verbose=False)
    rows = int(tiles_of(s).split(",")[0])
    assert (
        f"left: shared float16[{stages * rows * 64}]" in s.compile(f"sim -arch={arch}")._lowered()
    )


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_sums_keep_their_order_if_asked(target):
    s = centre.schedule().auto(target, reorder_sums=False, verbose=False)
    assert "reduction" not in "".join(s.commands)
    a = np.exp(4 * integers(13, 10)) * integers(10)
    check(s.compile(target), [a], a - a.cumsum(1)[:, -1:])


def test_auto_without_a_target_chooses_again_for_another_kind(settings, capsys):
    settings(DEFAULT_TARGET="cpu")
    for_gpu = matmul.schedule().auto("sim")
    expected = capsys.readouterr().out
    s = matmul.schedule().auto()
    assert capsys.readouterr().out.startswith("# For a CPU")
    for_cpu = str(s)
    matmul.check(s.compile())
    assert capsys.readouterr().out == ""
    kernel = s.compile("sim")
    assert capsys.readouterr().out == expected
    assert kernel.get_kernel_source() == for_gpu.compile("sim").get_kernel_source()
    assert str(s) == for_cpu
    matmul.check(kernel)


def test_auto_stands_once_it_has_a_target_or_a_command_has_followed(settings, capsys):
    settings(DEFAULT_TARGET="cpu")
    schedules = matmul.schedule().auto("cpu"), matmul.schedule().auto().reverse("i")
    capsys.readouterr()
    for s in schedules:
        matmul.check(s.compile("sim"))
    assert capsys.readouterr().out == ""


def test_with_a_gpu_about_the_tensors_of_a_call_decide(monkeypatch, capsys):
    monkeypatch.setattr(_devices, "usual_target", lambda: "sim")
    kernel = matmul.schedule().auto().compile()
    assert "CPU" not in capsys.readouterr().out
    matmul.check(kernel)
    matmul.check(kernel)
    assert capsys.readouterr().out.count("# For a CPU") == 1


def test_measuring_leaves_the_arguments_alone():
    a, b = integers(13, 10), np.full((13, 10), np.nan, "float32")
    s = centre.schedule().auto(measure=(a, b), verbose=False)
    assert np.isnan(b).all()
    centre.check(s.compile("cpu"))


@pytest.mark.parametrize("fastest", range(3))
def test_measuring_keeps_the_fastest_alternative(fastest, monkeypatch):
    sources = []

    def clock(run, *_, **__):
        sources.append(run.func.get_kernel_source())
        return 1 if len(sources) == fastest + 1 else 2

    monkeypatch.setattr(profiler, "do_bench", clock)
    a, b = integers(20, 24), integers(30, 24)
    arguments = a, b, np.zeros((20, 30), "float32")
    kernel = layer(20, 30, 24, "float32").auto("sim", measure=arguments, beam=1).compile("sim")
    assert len(set(sources)) > 2
    assert kernel.get_kernel_source() == sources[fastest]
    check(kernel, [a, b], np.maximum(a @ b.T, 0))


def test_measuring_with_the_wrong_arguments_says_so():
    s = centre.schedule()
    with pytest.raises(ValueError, match="argument 'A'"):
        s.auto(measure=(integers(3, 3), integers(13, 10)))
    assert s.commands == []
