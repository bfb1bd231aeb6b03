"""Some OpInfo samples under torch.compile; `python -m backend_fuzz operators` tries them all."""

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")
from backend_fuzz import operators  # noqa: E402
from backend_fuzz.compiling import Compiler  # noqa: E402

TAKEN = {
    "float32": "addmm amax cat flip nn.functional.embedding roll softmax var where",
    "bfloat16": "mean nn.functional.gelu",
    "int64": "argmax remainder",
    "bool": "any logical_xor",
}
CASES = [(name, dtype) for dtype, names in TAKEN.items() for name in names.split()]


@pytest.mark.parametrize("target", ["cpu", "sim90", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_an_operator_agrees_with_eager_and_needs_nothing_of_torch(name, dtype, target):
    verdict = operators.judge(name, Compiler(target), getattr(torch, dtype), most=3, peers=())
    assert not verdict.faults, verdict.faults[0][1]
    assert verdict.counts["right samples"] and verdict.counts["kernels"]
    assert not verdict.foreign


def test_a_faulty_back_end_is_caught():
    def negating(graph, _):
        return lambda *tensors: [-y for y in graph(*tensors)]

    verdict = operators.judge("exp", Compiler("cpu", negating), most=1)
    assert [symptom for symptom, _ in verdict.faults] == ["wrong values"]
