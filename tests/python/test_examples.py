"""The examples check their own results, and the benchmarks run."""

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
