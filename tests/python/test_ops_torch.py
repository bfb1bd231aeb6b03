"""The operations under autograd and torch.compile, against torch's own in float64."""

import pytest

from tilewright import ops

torch = pytest.importorskip("torch")
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

F = torch.nn.functional
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

TARGET = torch.tensor([3, -100, 0, 44, 7], device=DEVICE)
ANGLES = torch.linspace(0, 9, 7 * 4, device=DEVICE).reshape(7, 4)


def rotated(x):
    a, b, cos, sin = *x.chunk(2, -1), ANGLES.cos(), ANGLES.sin()
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


STARTS = torch.tensor([0, 70, 75], dtype=torch.int32, device=DEVICE)


def attended(q, k, v):
    k, v = (x.repeat_interleave(2, -3) for x in (k, v))
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.3)


def attended_apart(*tensors):
    sequences = zip(*(x.swapaxes(0, 1).split([70, 5], 1) for x in tensors), strict=True)
    return torch.cat([attended(*sequence) for sequence in sequences], 1).swapaxes(0, 1)


# Ours, torch's, and the shapes of the tensors that both take.
DIFFERENTIABLE = {
    "matmul": (
        lambda a, b, c: ops.matmul(a, b, bias=c, activation="gelu"),
        lambda a, b, c: F.gelu(a @ b + c),
        [(2, 1, 9, 12), (3, 12, 20), (20,)],
    ),
    "matmul by one matrix": (
        lambda a, b: ops.matmul(a, b, activation="relu"),
        lambda a, b: F.relu(a @ b),
        [(2, 9, 12), (12, 20)],
    ),
    "matmul of a vector and a batch": (ops.matmul, torch.matmul, [(12,), (2, 12, 20)]),
    "matmul of a batch and a vector": (ops.matmul, torch.matmul, [(2, 9, 12), (12,)]),
    "matmul of two vectors": (
        lambda a, b: ops.matmul(a, b, activation="silu"),
        lambda a, b: F.silu(a @ b),
        [(12,), (12,)],
    ),
    "linear": (
        lambda x, w, b, r: ops.linear(x, w, b, residual=r),
        lambda x, w, b, r: F.linear(x, w, b) + r,
        [(2, 9, 12), (20, 12), (20,), (2, 9, 20)],
    ),
    "linear of a vector": (
        lambda x, w, r: ops.linear(x, w, activation="gelu_tanh", residual=r),
        lambda x, w, r: F.gelu(F.linear(x, w), approximate="tanh") + r,
        [(12,), (20, 12), (20,)],
    ),
    "attention": (
        lambda q, k, v: ops.attention(q, k, v, causal=True, scale=0.3),
        attended,
        [(2, 4, 70, 16), (2, 2, 70, 16), (2, 2, 70, 8)],
    ),
    "varlen_attention": (
        lambda q, k, v: ops.varlen_attention(q, k, v, STARTS, STARTS, 70, causal=True, scale=0.3),
        attended_apart,
        [(75, 4, 16), (75, 2, 16), (75, 2, 16)],
    ),
    "rms_norm": (ops.rms_norm, lambda x, w: F.rms_norm(x, w.shape, w, 1e-6), [(3, 50, 45), (45,)]),
    "layer_norm": (
        ops.layer_norm,
        lambda x, w, b: F.layer_norm(x, w.shape, w, b),
        [(70, 200), (200,), (200,)],
    ),
    "add_rms_norm": (
        lambda x, r, w: torch.mul(*ops.add_rms_norm(x, r, w)),
        lambda x, r, w: F.rms_norm(x + r, w.shape, w, 1e-6) * (x + r),
        [(5, 45), (5, 45), (45,)],
    ),
    "add_layer_norm without its sum": (
        lambda x, r, b: ops.add_layer_norm(x, r, None, b)[0],
        lambda x, r, b: F.layer_norm(x + r, b.shape, None, b),
        [(5, 45), (5, 45), (45,)],
    ),
    "only the sum of add_rms_norm": (
        lambda *xr: ops.add_rms_norm(*xr)[1],
        torch.add,
        [(5, 45)] * 2,
    ),
    "long layer_norm": (ops.layer_norm, lambda x: F.layer_norm(x, (20000,)), [(2, 20000)]),
    "softmax": (ops.softmax, lambda x: x.softmax(-1), [(2, 5, 45)]),
    "swiglu": (ops.swiglu, lambda gate, up: F.silu(gate) * up, [(5, 20), (5, 20)]),
    "gated_activation of halves": (
        lambda x: ops.gated_activation(x, activation="gelu"),
        lambda x: F.gelu(x[:, :20]) * x[:, 20:],
        [(5, 40)],
    ),
    "linear_cross_entropy": (
        lambda x, w: ops.linear_cross_entropy(x, w, TARGET),
        lambda x, w: F.cross_entropy(x @ w.T, TARGET),
        [(5, 12), (45, 12)],
    ),
    "linear_cross_entropy of each row": (
        lambda x, w: ops.linear_cross_entropy(x, w, TARGET, reduction="none"),
        lambda x, w: F.cross_entropy(x @ w.T, TARGET, reduction="none"),
        [(5, 12), (45, 12)],
    ),
    "cross_entropy": (
        lambda x: ops.cross_entropy(x, TARGET),
        lambda x: F.cross_entropy(x, TARGET),
        [(5, 45)],
    ),
    "rotary_embedding": (
        lambda x: ops.rotary_embedding(x, ANGLES.cos(), ANGLES.sin()),
        rotated,
        [(2, 3, 7, 8)],
    ),
}


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(DEVICE)


def result_and_gradients(function, shapes, dtype):
    inputs = [normal(*s, seed=at).to(dtype).requires_grad_() for at, s in enumerate(shapes)]
    result = function(*inputs)
    gradients = torch.autograd.grad(result, inputs, normal(*result.shape, seed=9).to(dtype))
    return [tensor.double() for tensor in (result, *gradients)]


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager", **options)


@pytest.mark.parametrize("wrap", [lambda function: function, compiled], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients(name, wrap):
    ours, theirs, shapes = DIFFERENTIABLE[name]
    found = result_and_gradients(wrap(ours), shapes, torch.float32)
    expected = result_and_gradients(theirs, shapes, torch.float64)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "name", ["matmul", "linear of a vector", "add_rms_norm", "linear_cross_entropy"]
)
def test_a_graph_that_was_traced_without_gradients_has_them(name):
    ours, theirs, shapes = DIFFERENTIABLE[name]
    graph = make_fx(ours)(*(normal(*shape) for shape in shapes))
    found = result_and_gradients(graph, shapes, torch.float32)
    expected = result_and_gradients(theirs, shapes, torch.float64)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("wrap", [lambda function: function, compiled], ids=["eager", "compiled"])
def test_autocast_narrows_gemms_as_it_does_those_of_torch(wrap):
    def layers(linear):
        def run(x, w, b):
            with torch.autocast(DEVICE, torch.bfloat16):
                y = linear(x, w, b, x)
                return linear(y, w, b, y.bfloat16())

        return run

    ours = wrap(layers(lambda x, w, b, r: ops.linear(x, w, b, residual=r)))
    theirs, shapes = layers(lambda x, w, b, r: F.linear(x, w, b) + r), [(9, 8), (8, 8), (8,)]
    assert ours(*(normal(*shape) for shape in shapes)).dtype == torch.bfloat16
    found, expected = (result_and_gradients(f, shapes, torch.float32) for f in (ours, theirs))
    torch.testing.assert_close(found, expected, rtol=0.02, atol=0.2)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_an_ignored_row_has_no_gradient_whatever_it_holds(reduction):
    ours, theirs = (normal(5, 45).requires_grad_() for _ in range(2))
    F.cross_entropy(theirs, TARGET, reduction=reduction).sum().backward()
    for filling in (-torch.inf, torch.nan):
        ours.data[1], ours.grad = filling, None
        ops.cross_entropy(ours, TARGET, reduction=reduction).sum().backward()
        torch.testing.assert_close(ours.grad, theirs.grad)


@pytest.mark.parametrize("wrap", [lambda function: function, compiled], ids=["eager", "compiled"])
def test_a_float32_residual_has_a_float32_gradient(wrap):
    x, residual = normal(5, 48).bfloat16().requires_grad_(), normal(5, 48, seed=1).requires_grad_()
    grads = normal(5, 48, seed=2).bfloat16(), normal(5, 48, seed=3)
    dx, found = torch.autograd.grad(wrap(ops.add_layer_norm)(x, residual), (x, residual), grads)
    total = x + residual
    (expected,) = torch.autograd.grad((F.layer_norm(total, (48,)), total), residual, grads)
    torch.testing.assert_close(found, expected)
    assert torch.equal(dx, found.bfloat16())


@pytest.mark.parametrize("learned", [0, 1])
def test_the_fused_loss_can_be_differentiated_again(learned):
    tensors = normal(5, 12), normal(45, 12, seed=1)
    leaf = tensors[learned].requires_grad_()
    (expected,) = torch.autograd.grad(F.cross_entropy(F.linear(*tensors), TARGET), leaf)
    loss = ops.linear_cross_entropy(*tensors, TARGET)
    found = [torch.autograd.grad(loss * scale, leaf, retain_graph=True)[0] for scale in (3, 5)]
    torch.testing.assert_close(found, [3 * expected, 5 * expected], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["layer_norm", "softmax", "swiglu", "cross_entropy"])
def test_an_eager_call_goes_round_the_dispatcher(name):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        ours, _, shapes = DIFFERENTIABLE[name]
        result_and_gradients(ours, shapes, torch.float32)
    events = [event.name for event in profile.events()]
    assert any(event.endswith("Backward") for event in events)
    assert not any("tilewright::" in event for event in events)


def test_gradients_of_rows_are_batched_but_not_differentiated():
    x, weight, grads = normal(5, 45).requires_grad_(), normal(45).requires_grad_(), normal(3, 5, 45)
    found, expected = (
        torch.vmap(lambda g, y=y: torch.autograd.grad(y, (x, weight), g, retain_graph=True))(grads)
        for y in (ops.rms_norm(x, weight), F.rms_norm(x, (45,), weight, 1e-6))
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    (dx,) = torch.autograd.grad(ops.rms_norm(x), x, grads[0], create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        dx.sum().backward()


def test_no_gradient_is_dropped_in_silence():
    x = normal(1, 4, 4, 8).requires_grad_()
    with pytest.raises(RuntimeError, match="no autograd formula"):
        ops.conv2d_weight_gradient(x, x, 1).sum().backward()
    with pytest.raises(NotImplementedError, match="rotary_embedding has no gradient for 'cos'"):
        ops.rotary_embedding(x, ANGLES.cos().requires_grad_(), ANGLES.sin()).sum().backward()
    with pytest.raises(NotImplementedError, match="attention has no gradient for 'scale'"):
        ops.attention(x, x, x, scale=x.sum())
    with pytest.raises(NotImplementedError, match="rms_norm has no gradient for 'eps'"):
        ops.rms_norm(x, eps=x.sum())
    with pytest.raises(RuntimeError, match="softmax cannot write in place"):
        ops.softmax(x, out=torch.empty_like(x))
    with torch.no_grad():
        torch.testing.assert_close(ops.softmax(x, out=torch.empty_like(x)), x.softmax(-1))


def test_autograd_notices_that_a_saved_tensor_was_written():
    x = normal(3, 8)
    y = ops.rms_norm(x, normal(8).requires_grad_())
    ops.softmax(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_inference_is_compiled_whole_with_dynamic_sizes():
    def infer(x, cache, weight):
        batch = x.shape[0]
        table = torch.arange(batch, device=DEVICE)[:, None]
        positions = torch.arange(3, device=DEVICE).expand(batch, 3)
        image = ops.conv2d(x, weight, stride=(1, 2), padding=1, activation="silu")
        mixed, lse = ops.attention(x, x, x, causal=True, return_lse=True)
        ops.append_to_cache(mixed, x, cache[0], cache[1], table, positions)
        q = ops.paged_attention(x[:, :, 0], cache[0], cache[1], table, positions[:, 2])
        latent = ops.mla_decode(q, cache[0, :, 0], table, positions[:, 2], scale=0.3, value_size=8)
        ops.rms_norm(latent, out=latent)
        return image, lse, latent, ops.grouped_matmul(q[:, 0], weight[:1, 0], positions[0, 2:])

    whole = compiled(infer, dynamic=True)
    for batch in (5, 7):
        x, weight = normal(batch, 2, 3, 16), normal(4, 3, 3, 16)
        caches = [torch.zeros(2, batch, 2, 4, 16, device=DEVICE) for _ in range(2)]
        found, expected = whole(x, caches[0], weight), infer(x, caches[1], weight)
        torch.testing.assert_close((found, caches[0]), (expected, caches[1]), rtol=0, atol=0)


def test_narrow_gemms_are_compiled_whole():
    def infer(x, a, scale, weight):
        scaled = ops.scaled_matmul(a, a, scale, scale, out_dtype=torch.float32)
        return scaled, ops.quantized_linear(x, weight)

    x = normal(5, 128)
    inputs = x, (9 * x).to(torch.int8), x[0, :1].clone(), ops.quantize(normal(16, 128))
    torch.testing.assert_close(compiled(infer)(*inputs), infer(*inputs), rtol=0, atol=0)
