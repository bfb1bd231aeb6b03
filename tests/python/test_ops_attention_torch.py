"""Attention with functions of torch's tensors, against those functions on whole tensors."""

import math

import pytest

from tilewright import ops

torch = pytest.importorskip("torch")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HEADS, LENGTH = 2, 70
DOCUMENTS = torch.arange(LENGTH, device=DEVICE) // 25


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(DEVICE)


def attend(q, k, v, score_mod, mask_mod, sinks, return_lse):
    scores = q @ k.mT * q.shape[-1] ** -0.5
    places = torch.meshgrid(*(torch.arange(n, device=DEVICE) for n in scores.shape), indexing="ij")
    scores = score_mod(scores, *places).masked_fill(~mask_mod(*places), -torch.inf)
    scores = torch.cat([scores, sinks[:, None, None].expand(*scores.shape[:3], 1)], -1)
    return scores.softmax(-1)[..., :-1] @ v, scores.logsumexp(-1)


def layer(attention, q, k, v, slopes, table, cap, sinks):
    def score_mod(s, b, h, i, j):
        s = cap * torch.tanh(s / cap) + (slopes / 9)[h] * (j - i).to(s.dtype)
        near = (1 - table[(i - j).abs().clamp(max=7), h]).sigmoid()
        return torch.where(j < i, s, near).where(i != 3, 2 / (1 + s**2))

    def mask_mod(b, h, i, j):
        return b.new_ones((), dtype=torch.bool) & (DOCUMENTS[i] >= DOCUMENTS[j]) & ~(j > i + 9)

    out, lse = attention(
        q, k, v, score_mod=score_mod, mask_mod=mask_mod, sinks=sinks, return_lse=True
    )
    return out + lse[..., None].sin()


def result_and_gradients(function, dtype):
    shapes = [(2, HEADS, LENGTH, 8)] * 3 + [(HEADS,), (8, HEADS), (), (HEADS,)]
    inputs = [normal(*s, seed=at).to(dtype).requires_grad_() for at, s in enumerate(shapes)]
    result = function(*inputs)
    gradients = torch.autograd.grad(result, inputs, normal(*result.shape, seed=9).to(dtype))
    return [tensor.double() for tensor in (result, *gradients)]


@pytest.mark.parametrize("is_compiled", [False, True])
def test_captured_tensors_sinks_and_the_log_sum_exp_have_gradients(is_compiled):
    def ours(*tensors):
        return layer(ops.attention, *tensors)

    torch.compiler.reset()
    run = torch.compile(ours, fullgraph=True, backend="aot_eager") if is_compiled else ours
    expected = result_and_gradients(lambda *all: layer(attend, *all), torch.float64)
    torch.testing.assert_close(
        result_and_gradients(run, torch.float32), expected, rtol=2e-4, atol=2e-4
    )


def test_usual_functions_are_compiled_whole():
    q, slopes = normal(1, HEADS, LENGTH, 8), normal(HEADS).requires_grad_()
    options = {
        "score_mod": lambda s, b, h, i, j: 3 * torch.tanh(s / 3) + slopes[h] * (j - i) / 50,
        "mask_mod": lambda b, h, i, j: (DOCUMENTS[i] == DOCUMENTS[j]) & (j <= i),
        "mask": normal(LENGTH, LENGTH),
    }

    def run(q):
        return ops.attention(q, q, q, **options)

    torch.compiler.reset()
    whole = torch.compile(run, fullgraph=True, backend="aot_eager")
    found, expected = (torch.autograd.grad(f(q), slopes, q) for f in (whole, run))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_numbers_that_change_between_compiled_calls():
    def run(q, window, cap):
        return ops.attention(q, q, q, soft_cap=cap, mask_mod=lambda b, h, i, j: i - j < window)

    torch.compiler.reset()
    q, whole = normal(1, HEADS, 9, 8), torch.compile(run, fullgraph=True, backend="eager")
    for numbers in ((2, 1.5), (3, 0.7)):
        torch.testing.assert_close(whole(q, *numbers), run(q, *numbers))


@pytest.mark.parametrize(
    "mask_mod",
    [
        lambda table, n, i, j: (j < n) & (n >= i) & (n - 2 != j),
        lambda table, n, i, j: ~(j > i) | (-j == 1 - n),
        lambda table, n, i, j: (table[i, j] > 0) ^ (table[j][i] < table[0, n - 1 - i]),
        lambda table, n, i, j: abs(i - j) % 3 <= 2 ** (i // n),
    ],
)
def test_all_operators_are_compiled_whole_beside_dynamic_sizes(mask_mod):
    def run(q, table):
        n = q.shape[2] - 3
        return ops.attention(q, q, q, mask_mod=lambda b, h, i, j: mask_mod(table, n, i, j))

    torch.compiler.reset()
    whole = torch.compile(run, fullgraph=True, dynamic=True, backend="aot_eager")
    for length in (9, 14):
        tensors = normal(1, HEADS, length, 8), normal(length, length)
        torch.testing.assert_close(whole(*tensors), run(*tensors))


def test_a_captured_tensor_alone_may_need_a_gradient():
    q, bias = normal(1, HEADS, LENGTH, 8), normal(LENGTH, LENGTH, seed=1).requires_grad_()
    found, expected = (
        torch.autograd.grad(out, bias, q)
        for out in (
            ops.attention(q, q, q, mask=bias),
            torch.nn.functional.scaled_dot_product_attention(q, q, q, bias),
        )
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_dropout_follows_torchs_seed_and_its_gradient_the_same_weights():
    q, v = normal(1, HEADS, LENGTH, 8), normal(1, HEADS, LENGTH, 8, seed=1).requires_grad_()
    results = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        results.append(ops.attention(q, q, v, dropout=0.5))
    assert torch.equal(results[0], results[1])
    assert not torch.equal(results[0], results[2])
    (dv,) = torch.autograd.grad(results[0], v, q)  # The result is linear in v.
    torch.testing.assert_close((dv * v).sum(), (results[0] * q).sum(), rtol=1e-4, atol=1e-4)


def test_repeatable_gradients():
    q, k, v, grad = normal(4, 2, HEADS, 700, 64).bfloat16()
    out = ops.attention(q.requires_grad_(), k, v, deterministic=True)
    first, *others = (torch.autograd.grad(out, q, grad, retain_graph=True)[0] for _ in range(3))
    assert all(torch.equal(first, other) for other in others)
    bias = normal(700).requires_grad_()
    with pytest.raises(ValueError, match="cannot be repeatable"):
        ops.attention(q, k, v, mask=bias, deterministic=True).sum().backward()


def bucket_of(distance):
    """T5's: a few distances have their own, and the others share by their logarithm."""
    far = 4 + (torch.log(distance.float() / 4) / math.log(64 / 4) * 4).to(DEVICE, torch.long)
    return torch.where(distance < 4, distance, torch.min(far, torch.full_like(far, 7)))


def test_functions_as_users_of_flex_attention_write_them():
    flex = pytest.importorskip("torch.nn.attention.flex_attention")
    (q, k, v), table = normal(3, 1, HEADS, LENGTH, 8), normal(8, HEADS, seed=1)
    functional = torch.nn.functional

    def score_mod(s, b, h, i, j):
        s = functional.softplus(s) - functional.silu(s / 2) + functional.logsigmoid(s / 3)
        s += table[bucket_of(abs(i - j)), h] + (j - i).to(q.device) / 2 ** (h + 4)
        return torch.where((i > j) + (j > 60), s, torch.tensor(-1.0))

    mask_mod = flex.and_masks(flex.noop_mask, lambda b, h, i, j: (j / 41).long() <= i // 41)
    options = {"score_mod": score_mod, "mask_mod": mask_mod, "sinks": normal(HEADS)}
    torch.testing.assert_close(
        ops.attention(q, k, v, **options, return_lse=True),
        attend(q, k, v, **options, return_lse=True),
    )


@pytest.mark.parametrize("function", [torch.relu_, torch.nn.ReLU(inplace=True)])
def test_a_function_in_place_is_refused(function):
    q = normal(1, HEADS, LENGTH, 8)
    with pytest.raises(TypeError, match="in place"):
        ops.attention(q, q, q, score_mod=lambda s, b, h, i, j: function(s))
