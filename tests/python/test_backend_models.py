"""Some tiny architectures under torch.compile; `python -m backend_fuzz models` tries them all."""

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")
pytest.importorskip("timm")
from backend_fuzz import models, zoo  # noqa: E402
from backend_fuzz.agreement import Mismatch  # noqa: E402
from backend_fuzz.compiling import Compiler  # noqa: E402

CASES = [
    ("cpu", "llama", "train"),
    ("cpu", "resnet", "eval"),
    ("sim90", "bert", "autocast"),
    ("sim90", "gpt2", "eval"),
    ("sim90", "resnet", "train"),
    ("sim80", "poolformer", "train"),
    *(pytest.param("cuda", name, "train", marks=pytest.mark.gpu) for name in zoo.ZOO),
]


@pytest.mark.parametrize(("target", "name", "mode"), CASES)
def test_a_model_is_as_near_to_float64_as_eager(target, name, mode):
    mean, _ = models.compare(name, Compiler(target), mode)
    assert mean <= models.MOST_ON_AVERAGE


def test_a_back_end_that_is_slightly_off_is_caught():
    def approximating(graph, _):
        for node in graph.graph.nodes:
            if "gelu" in str(node.target):
                node.update_kwarg("approximate", "tanh")
        graph.recompile()
        return graph

    with pytest.raises(Mismatch, match="wrong values"):
        models.compare("mixer", Compiler("cpu", approximating))
