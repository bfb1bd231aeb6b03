"""Attention and its gradients against NumPy in float64."""

import ml_dtypes
import numpy as np
import pytest
from operands import BFLOAT16, assert_close, exact, normal, nothing_compiles, poisoned, softmax

from tilewright import KernelFault, _options, ops

pytestmark = pytest.mark.filterwarnings("error::tilewright.PerformanceWarning")


@pytest.fixture
def everywhere(target, settings):
    settings(TARGET=target)


def operands(batch, heads, kv_heads, queries, keys, size, dtype=np.float16):
    """Views of (batch, length, heads, size), as a model has them."""
    rng = np.random.default_rng([queries, keys, size])
    shapes = [(queries, heads), (keys, kv_heads), (keys, kv_heads)]
    return [rng.standard_normal((batch, *s, size)).astype(dtype).swapaxes(1, 2) for s in shapes]


def weights_and_lse(q, k, causal=False, window=None):
    queries, keys = q.shape[-2], k.shape[-2]
    distance = np.arange(keys) - np.arange(queries)[:, None] - (keys - queries)
    seen = (distance <= (0 if causal else np.inf)) & (abs(distance) < (window or np.inf))
    weights = np.exp(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])) * seen
    total = weights.sum(-1, keepdims=True)
    with np.errstate(divide="ignore"):
        return weights / np.where(total == 0, 1, total), np.log(total[..., 0])


def for_each_head(q, *others):
    return [x.astype(np.float64).repeat(q.shape[-3] // x.shape[-3], -3) for x in (q, *others)]


def reference(q, k, v, **mask):
    q, k, v = for_each_head(q, k, v)
    weights, lse = weights_and_lse(q, k, **mask)
    return weights @ v, lse


CASES = [
    ((2, 2, 1, 200, 330, 64), {}),
    ((1, 3, 3, 400, 400, 128), {"causal": True}),
    ((1, 2, 1, 290, 100, 64), {"causal": True}),
    ((1, 1, 1, 300, 420, 40), {"causal": True, "window": 70}),
    ((1, 2, 2, 150, 150, 256), {"window": 33}),
    ((2, 4, 2, 1, 77, 64), {"causal": True}),
    ((1, 2, 1, 50, 70, 24, np.float32), {"causal": True}),
]


@pytest.mark.parametrize(("sizes", "mask"), CASES)
def test_forward(everywhere, sizes, mask):
    q, k, v = operands(*sizes)
    out, lse = ops.attention(q, k, v, **mask, return_lse=True, out=np.full_like(q, np.nan))
    expected, expected_lse = reference(q, k, v, **mask)
    np.testing.assert_allclose(out, expected, atol=3e-3 if q.itemsize == 2 else 1e-5)
    np.testing.assert_allclose(lse, expected_lse, atol=1e-4)


def test_new_lengths_compile_nothing(everywhere, caplog):
    ops.attention(*operands(1, 2, 1, 40, 50, 64), causal=True)
    with nothing_compiles(caplog):
        q, k, v = operands(1, 2, 1, 33, 61, 64)
        out = ops.attention(q, k, v, causal=True)
    np.testing.assert_allclose(out, reference(q, k, v, causal=True)[0], atol=3e-3)


@pytest.mark.parametrize("keys", [5, 33, 150])
@pytest.mark.parametrize("mask", [{}, {"causal": True, "window": 40}])
def test_a_few_queries_see_each_key_once(everywhere, keys, mask):
    """On a CPU, their last tile moves back over its neighbour."""
    q, k, v = operands(1, 2, 1, 3, keys, 32, np.float32)
    assert_close(ops.attention(q, k, v, **mask), reference(q, k, v, **mask)[0], 4)


def test_large_scores_pick_their_key(everywhere):
    q, k, v = operands(1, 1, 1, 40, 90, 32, np.float32)
    out = ops.attention(1e5 * q, 1e5 * k, v)
    np.testing.assert_allclose(out[0, 0], v[0, 0, (q @ k.swapaxes(2, 3))[0, 0].argmax(1)], 1e-6)


@pytest.mark.parametrize(("dtype", "most"), [(np.float16, 15), (BFLOAT16, 60)])
def test_scores_of_any_size_give_their_softmax(everywhere, dtype, most):
    """Small integers times powers of two, whose scores are exact, and often tie."""
    random = np.random.default_rng(0)
    q, k = random.integers(-1, 2, (2, 1, 1, 300, 16)).astype(np.float64)
    q[..., :50, 0], k[..., 0] = -16, 1 / 2  # Nearly all scores of these rows are far below 0.
    q, k = q * 2.0 ** random.integers(0, most - 3, (300, 1)), k * 2.0**most
    v = normal(q.shape, dtype)
    out, lse = ops.attention(q.astype(dtype), k.astype(dtype), v, scale=0.3, return_lse=True)
    scores = q @ k.swapaxes(2, 3) * 0.3
    assert_close(out, softmax(scores) @ exact(v))
    assert_close(lse, np.logaddexp.reduce(scores, -1))


def test_scores_too_large_for_their_gradient_are_reported(everywhere):
    q, k, v = operands(1, 1, 1, 40, 90, 32, np.float32)
    tensors = 1e3 * q, 1e3 * k, v
    with pytest.raises(KernelFault, match="no gradient for scores beyond 131072"):
        ops.attention_backward(q, *tensors, *ops.attention(*tensors, return_lse=True))


@pytest.mark.parametrize("scale", [0.0, -0.4])
def test_a_scale_need_not_be_positive(everywhere, scale):
    q, k, v = operands(1, 1, 1, 70, 90, 16)
    out, lse = ops.attention(q, k, v, causal=True, scale=scale, return_lse=True)
    expected, expected_lse = reference(exact(q) * scale * 4, k, v, causal=True)
    assert_close(out, expected)
    np.testing.assert_allclose(lse, expected_lse, atol=1e-4)


@pytest.mark.parametrize(("size", "value_size"), [(192, 128), (24, 72)])
def test_values_may_have_a_size_of_their_own(everywhere, size, value_size):
    q, k, _ = operands(1, 2, 1, 70, 150, size)
    grad, _, v = operands(1, 2, 1, 70, 150, value_size)
    out, lse = ops.attention(q, k, v, return_lse=True, out=np.full_like(grad, np.nan))
    assert_close(out, reference(q, k, v)[0])
    gradients = ops.attention_backward(grad, q, k, v, out, lse)
    for found, expected in zip(gradients, reference_gradients(grad, q, k, v), strict=True):
        np.testing.assert_allclose(found, expected, atol=8e-3)


@pytest.mark.parametrize("size", [64, 96, 128, 256])
@pytest.mark.parametrize("queries", [64, 1536])
def test_hoppers_tiles_leave_the_registers_to_pipeline_their_loop(
    settings, tmp_path, size, queries
):
    settings(TARGET="sim -arch=sm_90a", KEEP_IR=str(tmp_path), DRYRUN="1")
    ops.attention(*operands(1, 1, 1, queries, 1536, size, BFLOAT16), window=1000, return_lse=True)
    (lowered,) = tmp_path.glob("*/*-lowered.ir")
    assert lowered.read_text().count("wgmma_commit") == 4


def test_long_unmasked_attention_is_right_in_pairs_of_blocks(everywhere):
    q, k, v = operands(1, 1, 1, 1000, 150, 128)
    assert_close(ops.attention(q, k, v, out=poisoned(q.shape, q.dtype)), reference(q, k, v)[0])


def test_queries_without_keys_give_zeros(everywhere):
    q, k, v = operands(1, 1, 1, 70, 0, 64)
    assert (ops.attention(q, k, v, out=np.full_like(q, np.nan)) == 0).all()


Q_STARTS = np.array([0, 140, 140, 147, 300], np.int32)
K_STARTS = np.array([0, 200, 210, 210, 363], np.int32)
SEQUENCES = [(slice(*Q_STARTS[i : i + 2]), slice(*K_STARTS[i : i + 2])) for i in range(4)]


def packed(x):
    return x[0].swapaxes(0, 1)


@pytest.mark.parametrize("causal", [False, True])
def test_sequences_of_several_lengths(everywhere, causal):
    q, k, v = operands(1, 2, 1, 300, 363, 64)
    out = np.full_like(q, np.nan)
    tensors = map(packed, (q, k, v))
    ops.varlen_attention(*tensors, Q_STARTS, K_STARTS, 153, causal=causal, out=packed(out))
    for rows, keys in SEQUENCES:
        expected = reference(q[:, :, rows], k[:, :, keys], v[:, :, keys], causal=causal)[0]
        np.testing.assert_allclose(out[:, :, rows], expected, atol=3e-3)


def reference_gradients(grad, q, k, v, **mask):
    kv_heads = k.shape[1]
    q, k, v, grad = for_each_head(q, k, v, grad)
    p = weights_and_lse(q, k, **mask)[0]
    dp = grad @ v.swapaxes(2, 3)
    ds = p * (dp - (p * dp).sum(-1, keepdims=True)) / np.sqrt(q.shape[-1])
    dk, dv = ds.swapaxes(2, 3) @ q, p.swapaxes(2, 3) @ grad
    groups = len(q), kv_heads, q.shape[1] // kv_heads, k.shape[2]
    return ds @ k, *(x.reshape(*groups, x.shape[3]).sum(2) for x in (dk, dv))


@pytest.mark.parametrize(("sizes", "mask"), CASES)
def test_backward(everywhere, sizes, mask):
    q, k, v = operands(*sizes)
    grad = np.random.default_rng(0).standard_normal(q.shape).astype(q.dtype)
    out, lse = reference(q, k, v, **mask)
    saved = out.astype(q.dtype), lse.astype(np.float32)
    gradients = ops.attention_backward(grad, q, k, v, *saved, **mask)
    for found, expected in zip(gradients, reference_gradients(grad, q, k, v, **mask), strict=True):
        np.testing.assert_allclose(found, expected, atol=8e-3 if q.itemsize == 2 else 2e-5)


@pytest.mark.parametrize("arch", ["gfx90a", "sm_70", "sm_75", "sm_86"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, ml_dtypes.float8_e4m3fn])
def test_the_largest_heads_fit_small_gpus_and_give_users_no_warning(
    settings, monkeypatch, arch, dtype
):
    settings(TARGET=f"sim -arch={arch}")
    monkeypatch.setattr(_options, "verify", False)
    q, k, v = operands(1, 1, 1, 40, 70, 255, dtype)
    out, lse = ops.attention(q, k, v, causal=True, return_lse=True)
    assert_close(out, reference(q, k, v, causal=True)[0])
    expected = reference_gradients(out, q, k, v, causal=True)
    for deterministic in (False, True) if q.itemsize > 1 else ():
        found = ops.attention_backward(
            out, q, k, v, out, lse, causal=True, deterministic=deterministic
        )
        for ours, right in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, right, atol=4e-3 * abs(right).max())


def test_the_heads_of_a_group_may_be_shared_among_blocks(everywhere):
    """One tile of keys would leave all but one block idle."""
    q, k, v = operands(1, 6, 1, 700, 60, 32)
    grad = normal(q.shape, q.dtype)
    found = ops.attention_backward(grad, q, k, v, *ops.attention(q, k, v, return_lse=True))
    for ours, right in zip(found, reference_gradients(grad, q, k, v), strict=True):
        np.testing.assert_allclose(ours, right, atol=2e-3 * abs(right).max())


def test_backward_for_sequences_of_several_lengths(everywhere):
    q, k, v = operands(1, 2, 1, 300, 363, 64)
    grad = np.random.default_rng(0).standard_normal(q.shape).astype(q.dtype)
    tensors, starts = [packed(x) for x in (q, k, v)], (Q_STARTS, K_STARTS)
    saved = ops.varlen_attention(*tensors, *starts, 153, causal=True, return_lse=True)
    found = ops.varlen_attention_backward(packed(grad), *tensors, *saved, *starts, 200, causal=True)
    for rows, keys in SEQUENCES:
        parts = grad[:, :, rows], q[:, :, rows], k[:, :, keys], v[:, :, keys]
        expected = reference_gradients(*parts, causal=True)
        for ours, right, place in zip(found, expected, (rows, keys, keys), strict=True):
            np.testing.assert_allclose(ours[place], packed(right), atol=8e-3)


@pytest.mark.parametrize("bound", [1, 200])
def test_a_sequence_is_untouched_by_its_neighbours_by_padding_and_by_the_bound(everywhere, bound):
    starts = np.int32([5, 25, 40, 240, 243, 380])
    _, q, k, v = tensors = poisoned((4, 400, 2, 64), np.float16)
    clean = [slice(*starts[i : i + 2]) for i in (0, 2, 4)]
    for rows in clean:
        tensors[:, rows] = normal(tensors[:, rows].shape, np.float16, rows.start)
    given = {"causal": True, "return_lse": True, "out": poisoned(q.shape, q.dtype)}
    out, lse = ops.varlen_attention(q, k, v, starts, starts, bound, **given)
    found = ops.varlen_attention_backward(*tensors, out, lse, starts, starts, bound, causal=True)
    for rows in clean:
        own = tensors[:, None, rows].swapaxes(2, 3)
        expected = reference(*own[1:], causal=True)[0], *reference_gradients(*own, causal=True)
        for ours, right in zip((out, *found), expected, strict=True):
            np.testing.assert_allclose(ours[rows], packed(right), atol=8e-3)
    assert not np.array([out, *found])[:, np.r_[:5, 380:400]].any()


@pytest.mark.parametrize("starts", [[0, 9, 5], [-1, 5, 9], [0, 5, 10]])
def test_wrong_starts_are_reported(everywhere, starts):
    x, right = normal((9, 1, 64), np.float16), np.int32([0, 5, 9])
    with pytest.raises(KernelFault, match="'q_starts' falls, or leaves the tokens"):
        ops.varlen_attention(x, x, x, np.int32(starts), right, 9)
    with pytest.raises(KernelFault, match="'k_starts' falls, or leaves the tokens"):
        ops.varlen_attention(x, x, x, right, np.int32(starts), 9)


def test_bad_operands_are_named():
    q, k, v = operands(1, 3, 2, 8, 8, 16)
    with pytest.raises(ValueError, match="3 heads, which the 2 of 'k' must divide"):
        ops.attention(q, k, v)
    with pytest.raises(ValueError, match="'window' must be at least 1"):
        ops.attention(k, k, v, window=0)
    with pytest.raises(ValueError, match="'scale' must be finite"):
        ops.attention(k, k, v, scale=np.inf)
    with pytest.raises(ValueError, match="'v' has shape"):
        ops.attention(k, k, v[:, :, :4])
