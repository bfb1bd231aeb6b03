"""Kernels as operators of torch's."""

import pytest

import tilewright as tw
import tilewright.language as T
from tilewright import ops

torch = pytest.importorskip("torch")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@tw.jit
def scale_and_count(x, gain: T.float32, count, tile=32):
    rows, width = T.dynamic("rows"), T.const("width")
    x: T.Tensor((rows, width), T.float32)
    count: T.Tensor((rows,), T.int32)
    y = T.empty((rows, width), T.float16)
    with T.Kernel(rows, threads=tile) as b:
        for j in T.Parallel(width):
            y[b, j] = x[b, j] * gain
        count[b] += 1
    return y


@tw.jit(out_idx=[2, 3])
def make_halves(dtype):
    n = T.dynamic("n")

    @T.prim_func
    def halves(
        x: T.Tensor((n,), dtype),
        shift: T.int32,
        even: T.Tensor((T.ceildiv(n, 2),), dtype),
        odd: T.Tensor((n // 2,), dtype),
    ):
        with T.Kernel(n, threads=1) as b:
            even[b], odd[b] = x[2 * b] + shift, x[2 * b + 1]

    return halves


@pytest.fixture(scope="module")
def scale():
    return tw.custom_op("test::scale", scale_and_count, tile=64)


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")


def test_torch_accepts_the_shapes_and_the_writes(scale):
    count = torch.zeros(5, dtype=torch.int32, device=DEVICE)
    report = torch.library.opcheck(scale, (torch.randn(5, 24, device=DEVICE), 2.0, count))
    assert set(report.values()) == {"SUCCESS"}


def test_a_dynamic_size_stays_dynamic(scale):
    twice = compiled(lambda x, count: scale(scale(x, 2.0, count).float(), 4.0, count) + 1)
    for rows in (5, 9):
        x, count = torch.randn(rows, 24, device=DEVICE), torch.zeros(rows, device=DEVICE).int()
        with torch._dynamo.config.patch(error_on_recompile=rows == 9):
            assert torch.equal(twice(x, count), (8 * x).half() + 1)
        assert count.tolist() == [2] * rows


@pytest.mark.parametrize("kernel", [(make_halves, {"dtype": "int32"}), (make_halves("int32"), {})])
def test_outputs_whose_sizes_are_computed(kernel):
    halves = tw.custom_op("test::halves", kernel[0], **kernel[1])
    joined = compiled(lambda x: torch.cat(halves(x, 10)))
    for n in (5, 8):
        x = torch.arange(n, dtype=torch.int32, device=DEVICE)
        assert torch.equal(joined(x), torch.cat([x[::2] + 10, x[1::2]]))


def test_an_operator_takes_any_strides(scale):
    x, counts = torch.randn(1, 24, device=DEVICE), torch.zeros(5, 2, device=DEVICE).int()
    for call in (scale, compiled(lambda *arguments: scale(*arguments))):
        assert torch.equal(call(x.expand(5, 24), 2.0, counts[:, 1]), (2 * x).half().expand(5, 24))
    assert counts.tolist() == [[0, 2]] * 5


def test_a_compiled_gradient_may_call_operations():
    @tw.jit
    def negate(x: T.Tensor((4, 8), T.float32)):
        y = T.empty((4, 8), T.float32)
        with T.Kernel(1):
            for i, j in T.Parallel(4, 8):
                y[i, j] = -x[i, j]
        return y

    operator = tw.custom_op("test::negate", negate)
    operator.register_autograd(lambda _, grad: ops.matmul(grad, -torch.eye(8, device=DEVICE)))
    x, grad = torch.randn(2, 4, 8, device=DEVICE)
    compiled(lambda x: operator(x))(x.requires_grad_()).backward(grad)
    assert torch.equal(x.grad, -grad)


def test_what_is_no_kernel_is_refused():
    with pytest.raises(TypeError, match=r"must be made by tw\.jit or tw\.compile, not a function"):
        tw.custom_op("test::nothing", lambda x: x)
    with pytest.raises(TypeError, match="takes no constants, but got tile"):
        tw.custom_op("test::nothing", make_halves("int32"), tile=1)


@pytest.mark.gpu
def test_a_cuda_graph_replays_it(scale):
    x, count = torch.randn(5, 24, device="cuda"), torch.zeros(5, device="cuda").int()
    scale(x, 2.0, count)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = scale(x, 2.0, count)
    x.neg_()
    graph.replay()
    assert torch.equal(y, (2 * x).half())
    assert count.tolist() == [2] * 5
