"""Random graphs under torch.compile, and that their judge can fail."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
from backend_fuzz import graphs  # noqa: E402
from backend_fuzz.agreement import Mismatch  # noqa: E402
from backend_fuzz.compiling import Compiler  # noqa: E402
from backend_fuzz.programs import Program, shrink  # noqa: E402

CASES = [
    *(("cpu", seed) for seed in range(16)),
    *(("sim90" if seed % 4 else "sim80", seed) for seed in range(16, 56)),
    *(pytest.param("cuda", seed, marks=pytest.mark.gpu) for seed in range(56)),
]


@pytest.mark.parametrize(("target", "seed"), CASES)
def test_a_graph_agrees_with_eager(target, seed):
    verdict = graphs.judge(seed, Compiler(target))
    assert not verdict.faults, verdict.faults[0][1]


PROGRAM = Program(
    inputs=("x0 = data(0, [3, 4], torch.float32, grad=True)", "x1 = data(1, [4], torch.float32)"),
    lines=("v2 = x0.sin()", "v3 = v2 + x1", "v4 = v3.t()", "x1.add_(1)"),
    outputs=("v3", "v4"),
)


def faulty(spoil):
    return Compiler("cpu", lambda graph, _: lambda *xs: spoil(*graph(*xs), *xs))


@pytest.mark.parametrize(
    ("spoil", "text"),
    [
        (lambda y, z, *_: (y * 1.001, z), "wrong values: .* in output 0"),
        (lambda y, z, *_: (y.double(), z), "wrong dtype"),
        (lambda y, z, *_: (y, z.contiguous()), "wrong strides"),
        (lambda y, z, *_: (y, z.clone()), "wrong aliasing"),
        (lambda y, z, _, x: (x.sub_(1), y, z)[1:], "wrong values: .* in input 1"),
        (lambda y, *_: (w := 2 * y - y.detach(), w.t()), "wrong values: .* in gradient 0"),
    ],
)
def test_a_faulty_back_end_is_caught(spoil, text):
    with pytest.raises(Mismatch, match=text):
        PROGRAM.check(faulty(spoil))


def test_a_failure_is_shrunk_to_its_cause():
    def without_sines(graph, _):
        for node in graph.graph.find_nodes(op="call_method", target="sin"):
            node.target = "cos"
        graph.recompile()
        return graph

    compiler = Compiler("cpu", without_sines)
    program, _ = shrink(PROGRAM, Mismatch("wrong values"), compiler, seconds=60)
    assert program.lines == ("v2 = x0.sin()",)


def test_the_command_counts_graphs():
    path = os.pathsep.join([str(Path(__file__).parent), os.environ["PYTHONPATH"]])
    command = [sys.executable, "-m", "backend_fuzz", "graphs", "17:19", "--targets", "sim90"]
    environment = {**os.environ, "PYTHONPATH": path}
    report = subprocess.check_output([*command, "--processes", "1"], env=environment, text=True)
    assert "sim90, right: 2\n" in report
