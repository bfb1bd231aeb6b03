"""Attention that functions change, against the same functions on whole arrays in float64."""

import functools
import types
from random import Random

import ml_dtypes
import numpy as np
import pytest
from operands import BFLOAT16, exact, normal, nothing_compiles, poisoned

from tilewright import KernelFault, ops

pytestmark = pytest.mark.filterwarnings("error::tilewright.PerformanceWarning")

BATCH, HEADS, QUERIES, KEYS = 2, 2, 150, 280
E4M3 = ml_dtypes.float8_e4m3fn


@pytest.fixture
def everywhere(target, settings):
    settings(TARGET=target)


def operands(dtype=np.float16, size=64, queries=QUERIES, keys=KEYS):
    shapes = [(HEADS, queries), (1, keys), (1, keys), (HEADS, queries)]
    return [normal((BATCH, *shape, size), dtype, seed) for seed, shape in enumerate(shapes)]


def attend(q, k, v, score_mod=None, mask_mod=None, causal=False, sinks=None, first=0, kept=1):
    """The result, the log-sum-exp, and the weights. `first` is the number of the first sequence."""
    scores = exact(q) @ exact(k).swapaxes(2, 3) / np.sqrt(q.shape[-1])
    b, h, i, j = np.indices(scores.shape, sparse=True)
    if score_mod:
        scores = np.broadcast_to(score_mod(scores, b + first, h, i, j), scores.shape)
    seen = mask_mod(b + first, h, i, j) if mask_mod else True
    weights = np.exp(scores) * (seen & (j - i <= (k.shape[2] - q.shape[2] if causal else np.inf)))
    total = weights.sum(-1, keepdims=True) + (0 if sinks is None else np.exp(sinks)[:, None, None])
    weights = weights / np.where(total == 0, 1, total)
    with np.errstate(divide="ignore"):
        return weights * kept @ exact(v), np.log(total[..., 0]), weights


def gradients(grad, q, k, v, lse_grad=0, kept=1, **options):
    weights = attend(q, k, v, **options)[2]
    grad, q, k, v = map(exact, (grad, q, k, v))
    dp, scale = grad @ v.swapaxes(2, 3) * kept, q.shape[-1] ** -0.5
    ds = weights * (dp - ((weights * dp).sum(-1) - lse_grad)[..., None]) * scale
    if mod := options.get("score_mod"):
        b, *others = np.indices(ds.shape, sparse=True)
        scores, at = q @ k.swapaxes(2, 3) * scale, (b + options.get("first", 0), *others)
        with np.errstate(invalid="ignore"):
            ds *= np.nan_to_num(mod(scores + 1e-6, *at) - mod(scores - 1e-6, *at)) / 2e-6
    dk, dv = ds.swapaxes(2, 3) @ q, (weights * kept).swapaxes(2, 3) @ grad
    return ds @ k, dk.sum(1, keepdims=True), dv.sum(1, keepdims=True)


def assert_near(found, expected, tolerance=6e-3):
    np.testing.assert_allclose(exact(found), expected, atol=tolerance * max(abs(expected).max(), 1))


def check(tensors, ours, theirs=None, learn=(), **backward):
    """Both ways. A learned tensor's gradient is checked along random directions."""
    q, k, v, grad = tensors
    theirs, tolerance = theirs or ours, 6e-3 if q.itemsize == 2 else 2e-5
    out, lse = ops.attention(q, k, v, **ours, return_lse=True, out=poisoned(q.shape, q.dtype))
    expected, expected_lse, _ = attend(q, k, v, **theirs)
    assert_near(out, expected, tolerance)
    np.testing.assert_allclose(lse, expected_lse, atol=tolerance)
    found = ops.attention_backward(grad, q, k, v, out, lse, **ours, learn=learn, **backward)
    right = gradients(grad, q, k, v, backward.get("lse_grad", 0), **theirs)
    for mine, other in zip(found[:3], right, strict=True):
        assert_near(mine, other, tolerance)
    for tensor, gradient in zip(learn, found[3:], strict=True):
        given, losses = tensor.copy(), []
        direction = np.sign(gradient) * np.random.default_rng(0).integers(1, 3, tensor.shape) / 512
        for step in (direction, -direction):
            tensor[...] = given + step
            losses.append((attend(q, k, v, **theirs)[0] * exact(grad)).sum())
        tensor[...] = given
        assert abs(losses[0] - losses[1]) > 1e-3
        assert 2 * (gradient * direction).sum() == pytest.approx(losses[0] - losses[1], rel=1e-2)


SLOPES = np.float32([0.02, 0.05])
BIAS = normal((HEADS, QUERIES, KEYS), np.float32, 7)
BY_DISTANCE = normal((HEADS, QUERIES + KEYS), np.float64, 8)
BY_KEY = normal((BATCH, KEYS), np.float32, 9)
CAP = np.array(2.5, np.float32)

SCORE_MODS = {
    "soft cap": (lambda s, b, h, i, j: 1.5 * np.tanh(s / 1.5), ()),
    "alibi": (lambda s, b, h, i, j: s - SLOPES[h] * abs(j - i) / 4, (SLOPES,)),
    "bias": (lambda s, b, h, i, j: s + BIAS[h, i, j] + BY_KEY[b, j], (BY_KEY, BIAS)),
    "wrapping": (
        lambda s, b, h, i, j: np.tanh(s / CAP) * BY_DISTANCE[h, j - i],
        (BY_DISTANCE, CAP),
    ),
    "hiding": (lambda s, b, h, i, j: np.where((i % 3 > 0) & (j % 5 > 0), s * s / 4, -np.inf), ()),
}


@pytest.mark.parametrize("name", SCORE_MODS)
def test_score_mod(everywhere, name):
    mod, learn = SCORE_MODS[name]
    check(operands(), {"score_mod": mod, "causal": name == "alibi"}, learn=learn)


DOCUMENTS = np.repeat([3, 1, 2**40, 4], [20, 110, 5, 145])
PREFIXES = np.int64([140, 3])

MASK_MODS = {
    "window": lambda b, h, i, j: abs(2 * i - j) < 30 + 50 * h,
    "prefix": lambda b, h, i, j: (j < PREFIXES[b]) | ~(j >= i),
    "documents": lambda b, h, i, j: (DOCUMENTS[i] == DOCUMENTS[j]) & (j <= i),
    "neighbours": lambda b, h, i, j: (abs(i // 14 - j // 14) <= h) & (abs(i % 14 - j % 14) < 4),
}


@pytest.mark.parametrize("name", MASK_MODS)
def test_mask_mod(everywhere, name):
    options = {"mask_mod": MASK_MODS[name], "causal": name == "neighbours"}
    check(operands(), options, deterministic=name in ("window", "documents"))


def test_a_bound_may_be_the_least_integer(everywhere):
    assert_mask_is_followed(lambda b, h, i, j: (-3 * i + j + 127) // 7 > -(2**63))


def test_a_tile_that_the_mask_leaves_empty_is_not_read(everywhere):
    q, k, v, _ = operands(keys=600)
    is_seen = np.arange(600) // 128 % 2 == 0
    for mask_mod in (lambda b, h, i, j: is_seen[j], lambda b, h, i, j: j < 128):
        expected = attend(q, k, v, mask_mod=mask_mod)[0]
        spoilt = np.where(is_seen[:, None], v, np.nan)
        assert_near(ops.attention(q, k, spoilt, mask_mod=mask_mod), expected)


def test_a_block_mask_is_kept_and_new_contents_compile_nothing(everywhere, caplog):
    tensors, documents = operands(), DOCUMENTS.copy()

    def mask_mod(b, h, i, j):
        return documents[i] == documents[j]

    check(tensors, {"mask_mod": ops.block_mask(*tensors[:2], mask_mod)}, {"mask_mod": mask_mod})
    documents[:] = np.arange(KEYS) // 70
    with nothing_compiles(caplog):
        check(tensors, {"mask_mod": mask_mod})
    with pytest.raises(ValueError, match="is for 150 queries and 280 keys"):
        ops.attention(*operands(keys=270)[:3], mask_mod=ops.block_mask(*tensors[:2], mask_mod))


def test_masks_as_tensors(everywhere):
    seen = (np.arange(KEYS) < np.array([270, 100])[:, None])[:, None, None]
    check(operands(), {"mask": seen}, {"mask_mod": lambda b, h, i, j: seen[b, 0, 0, j]})
    added = np.where(normal((QUERIES, KEYS), np.float32) < 0, -np.inf, BIAS[0]).astype(np.float16)
    check(operands(), {"mask": added}, {"score_mod": lambda s, b, h, i, j: s + added[i, j]})


def test_padding_that_a_bias_hides_whole_has_no_gradient(everywhere):
    q, k, v, grad = operands(queries=40, keys=50)
    bias = np.where(np.arange(40)[:, None] < 30, 0, np.finfo(np.float32).min).astype(np.float32)
    out, lse = ops.attention(q, k, v, mask=bias, return_lse=True)
    assert_near(out[:, :, 30:], np.broadcast_to(exact(v).mean(2, keepdims=True), (2, 2, 10, 64)))
    grad[:, :, 30:] = 0
    found = ops.attention_backward(grad, q, k, v, out, lse, mask=bias)
    for mine, right in zip(found, gradients(grad, q, k, v), strict=True):
        assert_near(mine, right)


def test_sinks_and_the_gradient_of_the_log_sum_exp(everywhere):
    sinks = np.float32([4, -1])
    check(operands(), {"sinks": sinks, "causal": True}, learn=[sinks])
    lse_grad = normal((BATCH, HEADS, QUERIES), np.float32)
    check(operands(), {"sinks": sinks, "causal": True}, lse_grad=lse_grad)


def test_float32_has_exact_functions(everywhere):
    capped = {"score_mod": lambda s, b, h, i, j: 2 * np.tanh(s / 2) + SLOPES[h] * np.sin(j)}
    ours = {"soft_cap": 2, "score_mod": lambda s, b, h, i, j: s + SLOPES[h] * np.sin(j)}
    check(operands(np.float32, 24, 40, 70), ours, capped)


def test_dropout_takes_the_same_weights_both_ways(everywhere):
    q, k, v, grad = operands(keys=64)
    options = {"dropout": 0.25, "seed": 5}
    identity = np.broadcast_to(np.eye(64, dtype=q.dtype), v.shape)
    kept = ops.attention(q * 0, k, identity, **options) > 0
    others = ops.attention(q * 0, k, identity, dropout=0.25) > 0
    assert kept.mean() == pytest.approx(0.75, abs=0.01)
    for shifted in (others, *(np.roll(kept, 1, axis) for axis in range(4))):
        assert (kept & shifted).mean() == pytest.approx(0.75**2, abs=0.015)
    check((q, k, v, grad), options, {"kept": kept / 0.75})


def test_functions_count_within_each_sequence(everywhere):
    q, k, v, grad = (x[0].swapaxes(0, 1) for x in operands(queries=300, keys=300))
    starts = np.int32([0, 140, 147, 300])
    options = {
        "score_mod": lambda s, b, h, i, j: s + BIAS[h, i % 9, j] * b + BY_KEY[h, j],
        "mask_mod": lambda b, h, i, j: (DOCUMENTS[i] <= DOCUMENTS[j]) & (j < i + 20),
        "sinks": SLOPES,
    }
    out, lse = ops.varlen_attention(q, k, v, starts, starts, 153, return_lse=True, **options)
    for deterministic in (False, True):
        found = ops.varlen_attention_backward(
            grad, q, k, v, out, lse, starts, starts, 153, deterministic=deterministic, **options
        )
        for number in range(3):
            rows = slice(*starts[number : number + 2])
            own = [x[None, rows].swapaxes(1, 2) for x in (grad, q, k, v)]
            right = attend(*own[1:], first=number, **options)[0]
            expected = right, *gradients(*own, first=number, **options)
            for mine, other in zip((out, *found), expected, strict=True):
                assert_near(mine[rows], other[0].swapaxes(0, 1))


@pytest.mark.parametrize("size", [64, 256])
def test_8_bit_floats(everywhere, size):
    q, k, v, _ = operands(E4M3, size)
    scales = {"q_scale": np.float32([0.5, 2]), "k_scale": np.array(0.75, np.float32)}
    out = ops.attention(q, k, v, causal=True, **scales, v_scale=np.float32([3]))
    wide = exact(q) * scales["q_scale"][:, None, None], exact(k) * 0.75, exact(v) * 3
    expected = attend(*wide, causal=True)[0]
    assert out.dtype == BFLOAT16
    assert np.linalg.norm(exact(out) - expected) < 0.03 * np.linalg.norm(expected)
    with pytest.raises(KernelFault, match="'q_scale' or 'k_scale' is negative"):
        ops.attention(q, k, v, causal=True, **scales | {"k_scale": -CAP[None]}, v_scale=CAP)


def test_arrays_are_found_wherever_a_function_holds_them():
    class Layer:
        def __init__(self):
            self.tables = {"bias": [BY_KEY]}

        def mod(self, s, b, h, i, j, *, more):
            return s + self.tables["bias"][0][b, j] + more.slopes[h] * j / 50

    mod = functools.partial(Layer().mod, more=types.SimpleNamespace(slopes=SLOPES))
    q, k, v, _ = operands(np.float32, 8, 9, 20)
    assert_near(ops.attention(q, k, v, score_mod=mod), attend(q, k, v, mod)[0], 1e-5)


FUNCTIONS = [
    lambda s: np.sqrt(abs(s) + 1) + np.exp(-s * s) - np.exp2(s / 4) + np.log1p(s**2),
    lambda s: np.log(s * s + 1) * np.log2(s * s + 2) - np.log10(s**4 + 1) / (2 + np.sin(s)),
    lambda s: np.cos(s) + np.tan(s / 8) + np.arcsin(s / 8) - 2 * np.arccos(s / 8) + np.arctan(s),
    lambda s: np.sinh(s / 4) - np.cosh(s / 3) + np.arcsinh(s) + np.arccosh(s * s + 2),
    lambda s: (
        np.arctanh(s / 8) + np.arctan2(s, 2 + s * s) + np.hypot(s, 1 - s) / 3 + 1.5 ** (s / 2)
    ),
    lambda s: np.clip(s, -0.5, 0.7) + np.minimum(s, -s / 2) + s % 1.25 + np.fmod(s, 0.75) + s // 2,
    lambda s: (s * s + 1) ** 0.3 + np.copysign(s + 0.1, 1 - s) + np.floor(s) + np.sign(s) * (s > 1),
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_the_derivative_of_each_function(function):
    check(operands(np.float32, 8, 9, 20), {"score_mod": lambda s, b, h, i, j: function(s)})


def test_a_captured_divisor_may_end_with_the_sequence():
    periods = np.arange(1, 10)
    options = {"mask_mod": lambda b, h, i, j: j % periods[i] == 0}
    q, k, v, _ = operands(np.float32, 8, 9, 20)
    assert_near(ops.attention(q, k, v, **options), attend(q, k, v, **options)[0], 1e-5)


def squared_often(s, b, h, i, j):
    for _ in range(60):
        s = s * s
    return s


MISTAKES = {
    "for 'if', 'and', 'or' and 'not'": {"mask_mod": lambda b, h, i, j: i < j and j < 5},
    "'mask_mod' must give a bool, not int32": {"mask_mod": lambda b, h, i, j: i - j},
    "'score_mod' returned None": {"score_mod": lambda s, b, h, i, j: None},
    "'score_mod' must be a function": {"score_mod": BIAS},
    "'score_mod' has over 2000 operations": {"score_mod": squared_often},
    "cannot use 'cumsum'": {"score_mod": lambda s, b, h, i, j: np.cumsum(s)},
    r"shape \(150, 280\) lacks indices": {"score_mod": lambda s, b, h, i, j: s + BIAS[h]},
    "indices must be integers": {"score_mod": lambda s, b, h, i, j: SLOPES[h / 2]},
    r"shape \(2,\) for 20 keys along axis 0": {"score_mod": lambda s, b, h, i, j: SLOPES[j]},
    "'mask' has shape": {"mask": BIAS},
    "'mask' must be a tensor of bools or floats": {"mask": DOCUMENTS[:20]},
    "'sinks' has shape": {"sinks": BY_KEY},
    "'dropout' must be from 0 to below 1": {"dropout": 1},
    "'soft_cap' must be positive": {"soft_cap": 0},
    "'window' must be an integer": {"window": 2.5},
}


@pytest.mark.parametrize("text", MISTAKES)
def test_mistakes_are_named(text):
    with pytest.raises((TypeError, ValueError), match=text):
        ops.attention(*operands(np.float32, 8, 9, 20)[:3], **MISTAKES[text])


def assert_mask_is_followed(mask_mod, queries=150, keys=200):
    """With equal scores, a result is the mean of the values seen, and the reverse for gradients."""
    _, k, v, grad = operands(np.float16, 16, queries, keys)
    check((np.zeros_like(grad), k, v, grad), {"mask_mod": mask_mod})


def random_mask(random, depth=2):
    """As text, which a failure shows."""
    if depth and random.random() < 0.7:
        a, b = random_mask(random, depth - 1), random_mask(random, depth - 1)
        return random.choice(["", "~"]) + f"({a} {random.choice('&&||^*+')} {b})"

    def side():
        factors = random.choices([0, 0, 1, 1, -1, 2, -3], k=2)
        offset = random.choice(["0", "-64", "127", "50 * h", "PREFIXES[b]", "-PREFIXES[h]"])
        form = random.choice(["{}"] * 6 + ["abs({})", "({}) // 7", "({}) % -50"])
        return form.format("{} * i + {} * j + {}".format(*factors, offset))

    far = random.choice([2**31 - 1, -(2**31), 2**63 - 1, 1 - 2**63, "FARTHEST[h]"])
    other = far if random.random() < 0.2 else side()
    return f"({side()} {random.choice(['<', '<=', '>', '>=', '==', '!='])} {other})"


FARTHEST = np.int64([2**63 - 1, -(2**63)])


@pytest.mark.parametrize("seed", range(16))
def test_random_masks(settings, seed):
    settings(TARGET="sim -arch=sm_90a")
    text = random_mask(Random(seed))
    print(text)
    assert_mask_is_followed(eval(f"lambda b, h, i, j: {text}"))


@pytest.mark.parametrize(
    "mask_mod",
    [
        lambda b, h, i, j: (abs(i - j) <= 2**63 - 1) & (j - i <= FARTHEST[0 * h]) & (j <= i),
        lambda b, h, i, j: (j <= i + (2**31 - 1)) & ((i * 1103515245 + j * 12345) % 7 < 3),
        lambda b, h, i, j: ~((i > j) * (j > 5)) & ((i > j) + (j > 5)) & ~np.maximum(j > 99, i < 3),
        lambda b, h, i, j: (np.floor(i / 41) == j // 41.0) & (j % 2 ** (h + 1) == 0),
    ],
    ids=["no window", "wide constants", "arithmetic of bools", "rounded quotients"],
)
def test_masks_at_the_limits_of_their_types(everywhere, mask_mod):
    assert_mask_is_followed(mask_mod)


def test_a_function_may_name_what_is_not_yet_defined():
    def mod(s, b, h, i, j):
        return later if b is None else np.where(j > 3, s, np.finfo(s.dtype).min)

    q, k, v, _ = operands(np.float32, 8, 9, 20)
    later = ops.attention(q, k, v, score_mod=mod)
    assert_near(later, attend(q, k, v, mod)[0], 1e-5)


@pytest.mark.parametrize(
    ("arch", "dtype", "size"),
    [("sm_80", np.float16, 64), ("sm_86", np.float32, 224), ("gfx90a", np.float16, 128)],
)
@pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")
def test_biases_fit_in_shared_memory(settings, arch, dtype, size):
    settings(TARGET=f"sim -arch={arch}")
    biases = [*normal((6, 70, 40), np.float32) / 2]
    options = {"score_mod": lambda s, b, h, i, j: s + sum(bias[i, j] for bias in biases)}
    check(operands(dtype, size, 70, 40), options)
