"""What torch's tensors mean beyond their bytes is honoured, or else refused."""

import functools

import pytest
from host_kernels import run_python, scale

import tilewright as tw
import tilewright.language as T
from tilewright import ops
from tilewright import primitives as P

torch = pytest.importorskip("torch")
from torch._subclasses import FakeTensorMode  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning", "ignore:There is a performance"
)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(DEVICE)


@tw.jit
def double(x: T.Tensor((4, 8), T.float32)):
    y = T.empty((4, 8), T.float32)
    with T.Kernel(4) as b:
        for i in T.Parallel(8):
            y[b, i] = x[b, i] * 2
    return y


@tw.jit
def double_at(source: T.ptr, destination: T.ptr):
    with T.Kernel(4) as b:
        x, y = T.make_tensor(source, (4, 8)), T.make_tensor(destination, (4, 8))
        for i in T.Parallel(8):
            y[b, i] = x[b, i] * 2


@functools.cache
def scaling():
    return tw.compile(scale())


@functools.cache
def operator():
    made = tw.custom_op("door::double", double)
    made.register_autograd(lambda _, grad: made(grad))
    return made


BARE = {"kernel": double, "primitive": lambda x: P.transform(x, lambda v: v * 2)}
WRITERS = {
    "kernel": lambda x, y: scaling()(x, 2, y),
    "pointer": double_at,
    "primitive": lambda x, y: P.transform(x, lambda v: v * 2, out=y),
}
RECORDED = {
    "operator": (lambda x: operator()(x), lambda x: x * 2),
    "operation": (ops.softmax, lambda x: x.softmax(-1)),
}


def each(name, table):
    return pytest.mark.parametrize(name, table.values(), ids=list(table))


@each("call", BARE)
def test_a_backward_pass_fails_only_if_it_comes_to_a_kernel(call):
    x = normal(4, 8).requires_grad_()
    y = call(x)
    assert torch.equal(y, 2 * x)
    with pytest.raises(RuntimeError, match="'x' requires a gradient, but that call has none"):
        torch.autograd.grad((y + x).sum(), x)
    (y.detach() * x).sum().backward()
    assert torch.equal(x.grad, y)


@each("write", WRITERS)
def test_so_it_does_at_what_a_kernel_has_written(write):
    x, cache = normal(4, 8).requires_grad_(), torch.zeros(2, 4, 8, device=DEVICE)
    halves = cache.unbind()
    for half in halves:
        write(x, half)
    assert torch.equal(halves[0] + halves[1], 4 * x)
    with pytest.raises(RuntimeError, match="requires a gradient, but that call has none"):
        (cache + x).sum().backward()


@pytest.mark.filterwarnings("ignore:Converting a tensor")
def test_so_it_does_if_a_scalar_is_a_tensor():
    @tw.jit
    def fill(x: T.Tensor((8,), T.float32), value: T.float32):
        with T.Kernel(1):
            T.fill(x, value)

    x, value = normal(8), normal().requires_grad_()
    fill(x, value)
    with pytest.raises(RuntimeError, match="'value' requires a gradient"):
        (x * value).sum().backward()


def test_a_collective_keeps_nothing_of_an_earlier_gradient():
    def rank():
        x = normal(64).cpu().requires_grad_()
        with pytest.raises(RuntimeError, match="requires a gradient, but that call has none"):
            (tw.comm.all_reduce(x) + x).sum().backward()
        return tw.comm.all_reduce(x.detach()).requires_grad

    assert tw.comm.simulate(rank, 2) == [False, False]


def test_a_kernel_may_update_a_parameter():
    weight = torch.nn.Parameter(normal(4, 8))
    scaling()(weight, 2, weight)
    assert weight.is_leaf and torch.equal(weight, 2 * normal(4, 8))


class Doubling(torch.autograd.Function):
    forward = backward = jvp = staticmethod(lambda _, x: double(x))


def test_a_function_may_give_a_kernel_its_derivatives():
    x, other = normal(4, 8).requires_grad_(), normal(4, 8, seed=1)
    Doubling.apply(x).backward(other)
    assert torch.equal(x.grad, 2 * other)
    with forward_ad.dual_level():
        y = Doubling.apply(forward_ad.make_dual(x.detach(), other))
        assert torch.equal(forward_ad.unpack_dual(y).tangent, 2 * other)
    assert torch.equal(torch.jit.trace(Doubling.apply, x, check_trace=False)(other), 2 * other)


@each("write", WRITERS | {"operation": lambda x, y: ops.softmax(x, out=y)})
def test_autograd_notices_writes_and_only_those(write):
    read, written, weight = normal(4, 8), normal(4, 8), normal(4, 8).requires_grad_()
    losses = (weight * read).sum(), (weight * written).sum()
    write(read, written)
    losses[0].backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        losses[1].backward()


def test_inference_tensors_and_modes_that_only_look_on_are_no_obstacle():
    x = normal(4, 8)
    with torch.inference_mode():
        y = double(x)
    scaling()(y, 2, y)
    with FlopCounterMode(display=False), torch.device(DEVICE):
        assert torch.equal(double(y), 8 * x)


def traced_by_jit(function, x):
    return torch.jit.trace(lambda v: function(v) + 0, x, check_trace=False)


TRACERS = {
    "make_fx": lambda function, x: make_fx(lambda v: function(v))(x),
    "pre_dispatch": lambda function, x: make_fx(lambda v: function(v), pre_dispatch=True)(x),
    "fake": lambda function, x: make_fx(lambda v: function(v), tracing_mode="fake")(x),
    "jit": traced_by_jit,
    "functionalize": lambda function, _: torch.func.functionalize(function),
    "vmap": lambda function, _: lambda v: torch.vmap(function)(torch.stack([v * 0, v]))[1],
}


@each("trace", TRACERS)
@each("call", BARE)
def test_a_tracer_never_misses_a_kernel(trace, call):
    x = normal(4, 8)
    call(x)
    with pytest.raises((TypeError, RuntimeError), match=r"'x' .* an operator with tw\.custom_op"):
        trace(call, x)(x)


@each("trace", TRACERS)
@each("pair", RECORDED)
def test_a_tracer_records_operators_and_operations(trace, pair):
    (ours, theirs), x = pair, normal(4, 8, seed=1)
    ours(x)
    torch.testing.assert_close(trace(ours, normal(4, 8))(x), theirs(x))


def carry_by_duals(function, x):
    with forward_ad.dual_level():
        function(forward_ad.make_dual(x, x))


def carry_by_jvp(function, x):
    return torch.func.jvp(function, (x,), (x,))[1]


CARRIERS = {
    "duals": carry_by_duals,
    "jvp": carry_by_jvp,
    "outer jvp": lambda f, x: carry_by_jvp(lambda a: carry_by_jvp(lambda b: b * f(a), x), x),
    "around vmap": lambda f, x: carry_by_jvp(torch.vmap(f), x[None]),
}


@each("carry", CARRIERS)
@each("call", BARE | {name: pair[0] for name, pair in RECORDED.items()})
def test_a_tangent_is_never_dropped(carry, call):
    with pytest.raises(NotImplementedError, match="has a tangent"):
        carry(call, normal(4, 8))


def test_nor_is_one_that_a_gradient_has():
    x = normal(4, 8).requires_grad_()
    with pytest.raises(NotImplementedError, match=r"has a tangent|implement the jvp"):
        carry_by_duals(lambda grad: torch.autograd.grad(ops.softmax(x), x, grad), normal(4, 8))


def test_a_lazily_negated_view_keeps_its_sign():
    x = torch.complex(normal(4, 8), normal(4, 8, seed=1)).conj().imag
    with pytest.raises(ValueError, match=r"'x' is a view that torch negates lazily"):
        double(x)
    assert torch.equal(operator()(x), 2 * x)
    assert torch.equal(P.sort(x), x.sort()[0])
    torch.testing.assert_close(ops.rms_norm(x[:, :1]), x[:, :1].sign(), atol=1e-2, rtol=0)
    ops.softmax(normal(4, 1), out=x[:, :1])
    assert (x[:, 0] == 1).all()


def fake(*shape):
    with FakeTensorMode():
        return torch.empty(shape)


@pytest.mark.parametrize(
    "make",
    [
        lambda: fake(8, 8)[4:],
        lambda: torch._efficientzerotensor(8, 8)[4:],
        lambda: torch.empty(8, 8, device="meta")[4:],
        lambda: torch.ones(4, 8).to_sparse(),
        lambda: torch.ones(4, 8).to_mkldnn(),
        lambda: torch.ones(4, 8, dtype=torch.complex64).conj(),
        lambda: torch.quantize_per_tensor(torch.ones(4, 8), 0.5, 0, torch.qint8),
        lambda: torch.nested.nested_tensor([torch.ones(8)] * 4),
        lambda: torch.nested.nested_tensor([torch.ones(8)] * 4, layout=torch.jagged),
        lambda: torch.masked.masked_tensor(torch.ones(4, 8), torch.ones(4, 8).bool()),
    ],
)
@pytest.mark.filterwarnings("ignore")
@each("call", BARE)
def test_a_tensor_that_is_no_plain_memory_is_named(make, call):
    with pytest.raises((TypeError, ValueError), match="'x' "):
        call(make())


@each("pair", RECORDED)
def test_meta_tensors_give_shapes(pair):
    y = pair[0](torch.empty(4, 8, device="meta"))
    assert (y.device.type, y.shape) == ("meta", (4, 8))


def test_all_holds_without_the_insides_of_torch():
    code = """
        import torch
        from tilewright import _torch_tensors
        _torch_tensors._FUNCTIONS = ("missing",)
        x, y = torch.ones(2, 2, requires_grad=True), torch.empty(2, 2)
        tw.compile(scale())(x.detach(), 2, y)
        print(y.sum().item(), y._version, tw.compile(scale(), out_idx=-1)(x, 2).requires_grad)
    """
    assert run_python(code) == ["8.0 1 True"]
