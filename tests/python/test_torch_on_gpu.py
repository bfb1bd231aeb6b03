"""Calls with torch's CUDA tensors: streams, graphs, and tensors too large for 32-bit offsets."""

import ctypes

import pytest
from gemms import gemm
from host_kernels import scale

import tilewright as tw
import tilewright.language as T
from tilewright import ops
from tilewright import primitives as P

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu


def operands():
    a, b = torch.randint(-3, 4, (2, 256, 256), device="cuda").half()
    return a, b, a[0], torch.full((256, 256), torch.nan, device="cuda")


@pytest.fixture
def kernel():
    return tw.compile(gemm((256, 256, 256), (128, 128, 64)), target="cuda")


def test_a_call_waits_its_turn_on_the_current_stream(kernel):
    a, b, bias, c = operands()
    kernel(a, b, bias, c)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        a.neg_()
        kernel(a, b, bias, c)
    torch.cuda.synchronize()
    assert torch.equal(c, a.float() @ b.float())


def test_a_captured_call_is_replayed(kernel):
    a, b, bias, c = operands()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        kernel(a, b, bias, c)
    a.neg_()
    graph.replay()
    assert torch.equal(c, a.float() @ b.float())


def test_an_output_comes_from_the_pool_of_its_stream_or_graph():
    def pool_of(tensor):
        (segment,) = (
            s
            for s in torch.cuda.memory_snapshot()
            if 0 <= tensor.data_ptr() - s["address"] < s["total_size"]
        )
        return segment["stream"], segment["segment_pool_id"]

    kernel, a = tw.compile(scale(), out_idx=-1), torch.randn(3, 8, device="cuda")
    pools = {pool_of(kernel(a, 2))}
    for place in (torch.cuda.stream(torch.cuda.Stream()), torch.cuda.graph(torch.cuda.CUDAGraph())):
        with place:
            made, usual = kernel(a, 2), torch.empty_like(a)
        assert pool_of(made) == pool_of(usual)
        pools.add(pool_of(made))
    assert len(pools) == 3


def test_a_tensor_on_the_host_is_named(kernel):
    a, b, bias, c = operands()
    with pytest.raises(ValueError, match="'B'"):
        kernel(a, b.cpu(), bias, c)


@pytest.mark.parametrize("static", [False, True])
def test_an_offset_of_two_to_the_31(static):
    count = 2**29 + 1
    rows = count if static else T.dynamic("rows")

    @T.prim_func
    def program(X: T.Tensor((rows, 4), T.uint8), row: T.int32):
        with T.Kernel(1):
            for j in T.Parallel(4):
                X[row, j] = j + 1

    x = torch.zeros((count, 4), dtype=torch.uint8, device="cuda")
    tw.compile(program)(x, count - 1)
    assert x[-1].tolist() == [1, 2, 3, 4]
    assert not x[:-1].any()


def test_two_instances_of_a_graph_run_at_once():
    """Causal attention deals its tiles out by a counter, and a sum counts its blocks."""
    q = torch.randn(8, 16, 2048, 64, device="cuda", dtype=torch.bfloat16)
    x = torch.randint(100, (2**26,), device="cuda")
    results = torch.empty_like(q), x.new_empty(())

    def work():
        results[0].copy_(ops.attention(q, q, q, causal=True))
        P.reduce(x, out=results[1])

    work()
    expected = results[0].clone(), x.sum()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(keep_graph=True)):
        work()
    driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p
    instances = [(handle(), torch.cuda.Stream()) for _ in range(2)]
    for instance, _ in instances:
        recorded = handle(graph.raw_cuda_graph())
        assert not driver.cuGraphInstantiateWithFlags(ctypes.byref(instance), recorded, handle())
    for _ in range(10):
        q.neg_()
        x += 1
        expected = -expected[0], expected[1] + len(x)
        torch.cuda.synchronize()
        for instance, stream in instances:
            assert not driver.cuGraphLaunch(instance, handle(stream.cuda_stream))
        torch.cuda.synchronize()
        assert all(map(torch.equal, results, expected))


def test_scratch_memory_serves_calls_and_graphs():
    @T.prim_func
    def program(X: T.Tensor((2**26,), T.int32)):
        scratch = T.alloc_global((2**26,), T.int32)
        with T.Kernel(1):
            scratch[0] = X[0]
        with T.Kernel(1):
            X[1] = scratch[0]

    kernel, x = tw.compile(program), torch.randint(100, (2**26,), device="cuda").int()
    kernel(x)
    torch.cuda.synchronize()
    assert x[1] == x[0]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        kernel(x)
    x[0] = 777
    graph.replay()
    assert x[1] == 777


def ones(*shape):
    return torch.ones(shape, dtype=torch.float16, device="cuda")


def ints(*values):
    return torch.tensor(values, dtype=torch.int32, device="cuda")


def gradient_of_packed(starts):
    x, lse = ones(9, 1, 64), ones(1, 9).float()
    return torch.stack(ops.varlen_attention_backward(x, x, x, x, x, lse, starts, starts, 9))


WRONG_INDICES = {
    "target": lambda: ops.cross_entropy(ones(1, 8), ints(8)),
    "positions": lambda: ops.rotary_embedding(ones(1, 1, 1, 8), *ones(2, 3, 4), ints([3])),
    "block_table": lambda: ops.paged_attention(
        ones(1, 1, 64), *ones(2, 1, 1, 64, 64), ints([0, 1]), ints(65)
    ),
    "lengths": lambda: ops.mla_decode(
        ones(1, 16, 576), ones(1, 64, 576), ints([0] * 40), ints(2561), scale=0.1
    ),
    "q_starts": lambda: ops.varlen_attention(*ones(3, 9, 1, 64), ints(0, 10), ints(0, 9), 9),
    "._starts": lambda: gradient_of_packed(ints(5, 4)),
    "offsets": lambda: ops.grouped_matmul(ones(9, 64), ones(2, 64, 64), ints(5, 3)),
    "x.indices": lambda: P.transform(P.permuted(ones(4), ints(4))),
}


@pytest.mark.parametrize("name", WRONG_INDICES)
def test_a_wrong_index_gives_nan_and_then_an_error(name):
    assert WRONG_INDICES[name]().isnan().all()
    with pytest.raises(tw.KernelFault, match=f"'{name}' .*in an earlier call"):
        WRONG_INDICES[name]()
