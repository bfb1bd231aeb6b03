"""Random programs against their meaning, and the fuzzer's own parts. `python -m fuzz` runs more."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from fuzz import compare as comparison
from fuzz import threads
from fuzz.compare import TARGETS, WRONG, compare
from fuzz.generate import generate
from fuzz.meaning import first_contents, meaning
from fuzz.memory import Invalid
from fuzz.shrink import shrink
from fuzz.worker import Died, Stuck, Worker

NAMES = {target: name for name, target in TARGETS.items()}


@pytest.mark.parametrize("seed", [*range(40), 89, 104, 239, 275, 371, 9311004, 9313824])
def test_a_random_program_keeps_its_meaning(seed, target):
    source = generate(seed).source
    outcome = compare(source, NAMES[target], seed)
    assert outcome.failure is None, f"{outcome.detail}\n{source}"


@pytest.mark.parametrize("batch", range(3))
def test_random_programs_of_threads_keep_their_meaning(batch, target):
    seeds = range(batch * threads.BATCH, batch * threads.BATCH + 32)
    outcome = compare(threads.generate(seeds), NAMES[target], batch)
    assert outcome.failure is None, outcome.detail


@pytest.mark.parametrize(
    ("right", "wrong"), [("T.max", "T.min"), (" >> ", " << "), ("T.sync_threads()", "pass")]
)
def test_a_fault_planted_among_threads_is_found(monkeypatch, right, wrong):
    trace = comparison._trace
    monkeypatch.setattr(comparison, "_trace", lambda s: trace(s.replace(right, wrong)))
    sources = (threads.generate(range(n, n + 32)) for n in range(0, 640, threads.BATCH))
    assert any(compare(source, "sim90", 0).failure == WRONG for source in sources)


def program(body):
    return f"""
import tilewright.language as T

@T.prim_func
def program(X: T.Tensor((6, 8), T.float16), Y: T.Tensor((2, 4), T.float32)):
    with T.Kernel(2, threads=32) as (bx,):
        s = T.alloc_shared((4, 8), T.float16)
        r = T.alloc_fragment((4,), T.float32)
{textwrap.indent(textwrap.dedent(body), " " * 8)}
"""


ROW_SUMS = program("""
    T.copy(X[bx * 4, 0], s)
    T.reduce_sum(s, r, dim=1)
    T.copy(r, Y[bx, 0])
""")


def test_the_meaning_pads_a_ragged_tile_with_zeros():
    sums = first_contents("X", (6, 8)).sum(1)
    assert meaning(ROW_SUMS)[1].after.ravel().tolist() == [*sums, 0, 0]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("T.copy(r, Y[bx, 0])", "unset"),
        ("T.clear(r)\nT.copy(r, Y[0, 0])", "races"),
        ("for i, j in T.Parallel(4, 8):\n    r[i] = j", "race"),
        ("T.clear(r)\nfor i in T.Parallel(4):\n    r[i] = r[3 - i]", "races"),
        ("for i in T.Parallel(5):\n    r[i] = 0", "overrun"),
        ("T.fill(s, 2049)", "too large for float16"),
        ("T.async_copy(X[0, 0], s)\nT.reduce_sum(s, r, dim=1)", "unset"),
    ],
)
def test_a_program_without_one_meaning_is_rejected(body, reason):
    with pytest.raises(Invalid, match=reason):
        meaning(program(body))


def test_a_planted_fault_is_found_and_shrunk(monkeypatch):
    trace = comparison._trace
    monkeypatch.setattr(comparison, "_trace", lambda s: trace(s.replace("_sum", "_max")))

    def fails(source):
        try:
            return compare(source, "sim80", 0).failure == WRONG
        except Invalid:
            return False

    sources = (generate(seed).source for seed in range(0, 200, 2))
    source = next(s for s in sources if "reduce_sum" in s and "Pipelined" in s and fails(s))
    small = shrink(source, fails)
    assert fails(small)
    assert "Pipelined" not in small
    assert small.count("T.") < source.count("T.") / 2


def test_a_worker_outlives_a_crash_and_a_hang():
    worker = Worker(timeout=60)
    with pytest.raises(Died, match="Killed"):
        worker.call(signal.raise_signal, signal.SIGKILL)
    worker.timeout = 0.1
    with pytest.raises(Stuck):
        worker.call(signal.pause)
    worker.timeout = 60
    assert worker.call(abs, -2) == 2
    worker.close()


def test_the_command_counts_programs_and_prints_ones_that_run(tmp_path):
    def python(*arguments):
        path = os.pathsep.join([str(Path(__file__).parent), os.environ["PYTHONPATH"]])
        environment = {**os.environ, "PYTHONPATH": path}
        return subprocess.check_output([sys.executable, *arguments], env=environment, text=True)

    report = python("-m", "fuzz", "60:68", "--targets", "sim80,sim90/2", "--processes", "1")
    assert [line.split()[:6] for line in report.splitlines()[-2:]] == [
        ["sim80", "8", "0", "0", "0", "0"],
        ["sim90", "4", "0", "0", "0", "0"],
    ]
    (tmp_path / "saved.py").write_text(python("-m", "fuzz", "3", "--print"))
    assert python(tmp_path / "saved.py", "sim90") == "sim90: right\n"
