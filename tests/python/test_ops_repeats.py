"""A call of a form that has been seen replays the first one, and must do just the same."""

import pytest
from host_kernels import run_python

from tilewright import ops

torch = pytest.importorskip("torch")


def test_a_replay_asks_the_driver_for_the_same(mock_driver):
    code = """
        import os, torch, mock_torch_gpu as gpu
        from tilewright._native import ops as native
        from tilewright.ops._products import linear

        def counted(*args, **named):
            print("is checked")
            return linear(*args, **named)

        def call(*args, **named):
            print("|")
            try:
                print(repeat(args, named) is named["out"])
            except ValueError as error:
                print(error)

        repeat = native.repeating(counted, False)
        x, other, w, y = (gpu.empty((n, 256)) for n in (17, 17, 256, 17))
        call(x, w, out=y)
        gpu.stream = 5
        call(other, w, out=y)
        print("|", y._version, "|")
        print(linear(other, w, out=y) is y)
        call(x, w, out=x)
        call(gpu.empty((17 * 256 + 1,))[1:].view(17, 256), w, out=y)
        call(x, w, activation="relu", out=y)
        os.environ["TILEWRIGHT_BATCH_INVARIANT"] = "1"
        call(x, w, out=y)
        call(x.requires_grad_(), w, out=y)
    """
    parts = "\n".join(run_python(code, MOCK_ARGUMENTS="5", **mock_driver)).split("|")
    first, second, version, direct, overlapping, *others, differentiated = map(str.strip, parts[1:])
    assert "is checked" in first
    assert "is checked" not in second
    assert second.endswith(direct)
    assert "stream 5" in direct
    assert not first.endswith(direct.replace("stream 5", "stream 0"))
    assert version == "2"
    assert "'out' overlaps 'x'" in overlapping
    assert all("is checked" in other and other.endswith("True") for other in others)
    assert differentiated == "False"


def normal(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def assert_near(result, expected):
    assert (result - expected).norm() < 5e-3 * expected.norm()


@pytest.mark.gpu
@pytest.mark.parametrize(
    "shape", [(16, 512, 512), (5, 100, 333), (64, 128, 32768), (2304, 4096, 8192)], ids=str
)
def test_replays_follow_their_tensors(shape):
    """Those shapes take one launch, copies of their operands, partial sums, and counters."""
    m, n, k = shape
    kept = []
    for skipped in (0, 0, 8, 8, 1, 1, 0):
        x = normal(skipped + m * k)[skipped:].view(m, k)
        w, bias, y = normal(n, k), normal(n), normal(m, n)
        expected = x.double() @ w.double().T + bias
        kept += x, w, bias, y, ops.linear(x, w, bias)
        assert_near(kept[-1], expected)
        expected += y
        assert ops.linear(x, w, bias, residual=y, out=y) is y
        assert_near(y, expected)
        apart = torch.full_like(y, torch.nan)
        assert_near(ops.linear(x, w, bias, residual=y * 0, out=apart), kept[-1])


@pytest.mark.gpu
def test_torch_keeps_its_part_in_a_call_that_is_warm():
    x, w = normal(8, 64).float(), normal(32, 64).float()
    expected = x.double() @ w.double().T
    for _ in range(2):
        assert ops.linear(x, w).dtype == torch.float32
        with torch.autocast("cuda", torch.bfloat16):
            assert ops.linear(x, w).dtype == torch.bfloat16
        assert ops.linear(x.clone().requires_grad_(), w).grad_fn is not None
        assert_near(ops.linear(x._neg_view(), w), -expected)
    assert_near(torch.compile(ops.linear, backend="eager", fullgraph=True)(x, w), expected)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = ops.linear(x, w)
    x *= 2
    graph.replay()
    assert_near(y, 2 * expected)
    x.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="storage"):
        ops.linear(x, w)
