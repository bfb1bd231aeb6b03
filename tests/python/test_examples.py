"""The examples check their own results, and the benchmarks run."""

import importlib
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted(path.stem for path in (ROOT / "examples").glob("*.py") if path.stem != "gemm")


def output_of(*command):
    return subprocess.check_output([sys.executable, *command], cwd=ROOT, text=True)


@pytest.mark.filterwarnings("error::tilewright.PerformanceWarning")
@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, target, monkeypatch, capsys):
    monkeypatch.setenv("TILEWRIGHT_TARGET", target)
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert "agrees with NumPy" in capsys.readouterr().out


def test_the_demo():
    assert output_of("examples/gemm.py").count("GFLOP/s") == 2


def test_the_scaling_benchmark():
    assert output_of("benchmarks/scaling.py", "--quick").count("MiB") == 2


def test_the_gemm_benchmark():
    printed = output_of("benchmarks/gemm.py", "cpu", "compile", "sim", "--quick")
    assert [printed.count(unit) for unit in ("GFLOP/s", "ms cold", " s\n")] == [2, 2, 2]


def test_the_benchmarks_tables_are_printed_with_their_means(monkeypatch, capsys, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    run, timing = map(importlib.import_module, ("run", "timing"))
    rows = [("a", timing.Comparison([1, 1], [2, 2])), ("b", timing.Comparison([1, 1], [8, 8]))]
    monkeypatch.setattr(timing, "made_up", lambda rounds: rows, raising=False)
    absent = run.Table("Absent", "timing", "made_up", ("no_such_package",))
    tables = {"here": run.Table("Here", "timing", "made_up", ()), "absent": absent}
    monkeypatch.setattr(run, "TABLES", tables)
    monkeypatch.setattr(sys, "argv", ["run.py", "--svg", str(tmp_path / "speeds.svg")])
    run.main()
    printed = capsys.readouterr().out
    assert "4.000, and at least 2.000" in printed
    assert "Leaving out 'absent', which needs no_such_package" in printed
    assert (tmp_path / "speeds.svg").exists() != ("pip install matplotlib" in printed)


def test_the_benchmarks_of_primitives_and_loop_nests(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    primitives, nests, polybench = map(
        importlib.import_module, ("cpu_primitives", "nests", "polybench")
    )
    monkeypatch.setattr(primitives, "ITEMS", 1 << 16)
    monkeypatch.setattr(polybench, "LARGE", {polybench.mvt: polybench.LARGE[polybench.mvt]})
    rows = [*primitives.beside_numpy(1), *nests.on_cpu(1)]
    assert [len(comparison.speedups) for _, comparison in rows] == [1] * 9


@pytest.mark.gpu
@pytest.mark.parametrize("table", ["small_kernels", "top_k", "loops_matmul"])
def test_the_benchmarks_on_a_gpu(table, tmp_path):
    pytest.importorskip("torch")
    printed = output_of("benchmarks/run.py", table, "--quick", "--svg", tmp_path / "speeds.svg")
    assert "Geometric mean" in printed
