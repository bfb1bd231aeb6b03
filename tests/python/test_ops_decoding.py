"""Decoding from a paged cache, against attention in NumPy."""

import ml_dtypes
import numpy as np
import pytest
from operands import BFLOAT16, assert_close, exact, normal, nothing_compiles, poisoned, softmax

from tilewright import KernelFault, ops

pytestmark = pytest.mark.filterwarnings("error::tilewright.PerformanceWarning")


@pytest.fixture(autouse=True)
def _follow(target, settings):
    settings(TARGET=target)


def shuffled_table(lengths, page_size, dtype=np.int32):
    listed = -(-max(lengths) // page_size)
    pages = np.random.default_rng(0).permutation(len(lengths) * listed)
    return pages.reshape(len(lengths), listed).astype(dtype)


def paged(tokens, table, lengths, page_size):
    """A cache of (batch, heads, length, size) tokens, with NaN wherever there is none."""
    cache = poisoned((table.size, tokens.shape[1], page_size, tokens.shape[3]), tokens.dtype)
    for b, length in enumerate(lengths):
        for t in range(length):
            cache[table[b, t // page_size], :, t % page_size] = tokens[b, :, t]
    return cache


def attended(q, k, v, lengths, scale):
    k, v = (exact(x).repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = np.einsum("bhd,bhtd->bht", exact(q), k) * scale
    return np.stack(
        [
            np.einsum("ht,htd->hd", softmax(scores[b, :, :n]), v[b, :, :n])
            for b, n in enumerate(lengths)
        ]
    )


def check_attention(lengths, heads, kv_heads, size, page_size, dtype, index=np.int32):
    q = normal((len(lengths), heads, size), dtype, 1)
    k, v = normal((2, len(lengths), kv_heads, max(lengths), size), dtype)
    table = shuffled_table(lengths, page_size, index)
    caches = (paged(x, table, lengths, page_size) for x in (k, v))
    out = poisoned(q.shape, dtype)
    ops.paged_attention(q, *caches, table, np.array(lengths, index), out=out)
    assert_close(out, attended(q, k, v, lengths, size**-0.5), floor=0.5)


@pytest.mark.parametrize(
    "case",
    [
        ([130, 0, 1, 64], 8, 2, 128, 16, BFLOAT16),
        ([1100], 20, 1, 64, 64, np.float16),
        ([700], 3, 1, 40, 5, np.float32, np.int64),
    ],
)
def test_paged_attention(case):
    check_attention(*case)


@pytest.mark.parametrize(
    ("first", "second"),
    [([30, 0, 1, 16], [3, 16, 9, 2, 12, 7]), ([900], [1010])],
    ids=["never split", "split on any machine"],
)
def test_new_batches_and_lengths_compile_nothing(first, second, caplog):
    check_attention(first, 4, 1, 128, 16, BFLOAT16)
    with nothing_compiles(caplog):
        check_attention(second, 4, 1, 128, 16, BFLOAT16)


def test_appending_skips_negative_positions():
    lengths, page_size = [11, 4], 4
    k, v = normal((2, 2, 3, 11, 24), np.float16)
    table = shuffled_table(lengths, page_size)
    positions = np.array([range(11), [0, 1, 2, 3, -1, -5, -12, -(2**40), -1, -1, -1]])
    k_cache, v_cache = poisoned((2, table.size, page_size, 3, 24), np.float16).swapaxes(2, 3)
    ops.append_to_cache(k, v, k_cache, v_cache, table, positions)
    np.testing.assert_array_equal(k_cache, paged(k, table, lengths, page_size))
    np.testing.assert_array_equal(v_cache, paged(v, table, lengths, page_size))


@pytest.mark.parametrize(
    ("lengths", "heads", "sizes", "page_size", "dtype"),
    [([70, 0, 129], 70, (576, 512), 64, np.float16), ([900], 5, (96, 64), 16, BFLOAT16)],
)
def test_mla_decode(lengths, heads, sizes, page_size, dtype):
    size, value_size = sizes
    q = normal((len(lengths), heads, size), dtype, 1)
    k = normal((len(lengths), 1, max(lengths), size), dtype)
    table = shuffled_table(lengths, page_size)
    cache, out = (
        paged(k, table, lengths, page_size)[:, 0],
        poisoned((*q.shape[:2], value_size), dtype),
    )
    ops.mla_decode(q, cache, table, np.int32(lengths), scale=0.07, value_size=value_size, out=out)
    assert_close(out, attended(q, k, k[..., :value_size], lengths, 0.07), floor=0.5)


@pytest.mark.parametrize(
    ("page", "length", "text"),
    [
        (2, 17, "'block_table' names a page that the cache lacks"),
        (-1, 32, "'block_table' names a page that the cache lacks"),
        (1, 33, "beyond 'block_table'"),
    ],
)
def test_a_token_without_a_place_is_reported(page, length, text):
    q, cache = normal((1, 5, 96), BFLOAT16), normal((2, 1, 16, 96), BFLOAT16)
    table, lengths, new = np.int32([[0, page]]), np.int32([length]), q[:, :1, None]
    with pytest.raises(KernelFault, match=text):
        ops.paged_attention(q, cache, cache, table, lengths)
    with pytest.raises(KernelFault, match=text):
        ops.mla_decode(q, cache[:, 0], table, lengths, scale=0.1, value_size=64)
    with pytest.raises(KernelFault, match=text):
        ops.append_to_cache(new, new, cache, cache.copy(), table, lengths[None] - 1)


def test_the_table_may_hold_anything_after_a_sequence():
    q, k = normal((1, 1, 64), BFLOAT16), normal((1, 1, 16, 64), BFLOAT16)
    out = ops.paged_attention(q, k, k, np.int32([[0, -7]]), np.int32([16]))
    assert_close(out, attended(q, k, k, [16], 0.125))


def seen_by_last_queries(q, k, v, length, window=None, soft_cap=None, sinks=None, slopes=None):
    """Of one sequence: `q` is (queries, heads, size), and the others (kv_heads, tokens, size)."""
    k, v = (exact(x[:, :length]).repeat(q.shape[1] // len(x), 0) for x in (k, v))
    scores = np.einsum("ihd,hjd->hij", exact(q), k) / np.sqrt(q.shape[-1])
    behind = np.arange(length - len(q), length)[:, None] - np.arange(length)
    scores = soft_cap * np.tanh(scores / soft_cap) if soft_cap else scores
    scores = scores if slopes is None else scores - slopes[:, None, None] * behind
    weights = np.exp(scores) * ((behind >= 0) & (behind < (window or np.inf)))
    total = weights.sum(-1, keepdims=True) + (0 if sinks is None else np.exp(sinks)[:, None, None])
    return np.einsum("hij,hjd->ihd", weights / np.where(total == 0, 1, total), v)


SINKS, SLOPES = np.float32([3, 0, -2, 1]), np.float32([0, 0.01, 0.02, 0.1])


@pytest.mark.parametrize(
    ("page_size", "stored", "options"),
    [
        (16, np.float16, {"window": 90, "soft_cap": 2.0, "sinks": SINKS}),
        (128, ml_dtypes.float8_e4m3fn, {"slopes": SLOPES}),
    ],
)
def test_a_batch_mixes_chunks_with_single_queries(page_size, stored, options):
    lengths, counts = [700, 200, 0, 30, 333, 64], [1, 150, 1, 0, 7, 33]
    starts = np.int32(np.cumsum([2, *counts]))
    q = normal((starts[-1] + 3, 4, 64), np.float16, 1)
    k, v = normal((2, len(lengths), 2, max(lengths), 64), stored)
    table = shuffled_table(lengths, page_size)
    caches = [paged(x, table, lengths, page_size) for x in (k, v)]
    ours = dict(options, k_scale=np.float32([1, 0.5]), v_scale=np.float32([2]))
    if ours.pop("slopes", None) is None:
        table[0, : (700 - 90) // page_size] = -1  # No query sees these pages any more.
    else:
        ours["score_mod"] = lambda s, b, h, i, j: s - SLOPES[h] * (i - j)
    out = poisoned(q.shape, q.dtype)
    ops.paged_attention(q, *caches, table, np.int32(lengths), q_starts=starts, out=out, **ours)
    k, v = exact(k) * ours["k_scale"][:, None, None], exact(v) * 2
    for s, length in enumerate(lengths):
        rows = slice(*starts[s : s + 2])
        expected = seen_by_last_queries(q[rows], k[s], v[s], length, **options)
        np.testing.assert_allclose(out[rows], expected, atol=8e-3)
    assert not out[:2].any()
    assert not out[starts[-1] :].any()


@pytest.mark.parametrize(
    ("queries", "heads", "lengths"),
    [
        (3, 2, [9, 1500, 2, 64, 400, 0, 1, 700, 130, 64]),
        (8, 12, [9, 1500, 2, 64, 400]),
        (2, 2, [900, 1300]),
        (1, 2, [640, 600, 620, 640, 630, 640, 610, 590]),
    ],
)
def test_several_queries_at_uneven_lengths(queries, heads, lengths):
    q = normal((len(lengths), queries, heads, 64), BFLOAT16, 1)
    k, v = normal((2, len(lengths), 1, max(lengths), 64), BFLOAT16)
    table = shuffled_table(lengths, 64)
    caches = (paged(x, table, lengths, 64) for x in (k, v))
    out = ops.paged_attention(q, *caches, table, np.int32(lengths), out=poisoned(q.shape, q.dtype))
    expected = [seen_by_last_queries(*own) for own in zip(q, k, v, lengths, strict=True)]
    assert_close(out, np.stack(expected), floor=0.5)


@pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")
def test_tiny_heads_wait_for_the_last_sequences_stores():
    """Their queries go to shared memory by stmatrix, in other lanes than read the results."""
    lengths, starts = [400, 129], np.int32([0, 3, 4])
    q, (k, v) = normal((4, 40, 8), BFLOAT16, 1), normal((2, 2, 2, 400, 8), BFLOAT16)
    table = shuffled_table(lengths, 64)
    caches = (paged(x, table, lengths, 64) for x in (k, v))
    out = ops.paged_attention(q, *caches, table, np.int32(lengths), q_starts=starts, window=1)
    expected = [
        seen_by_last_queries(q[starts[s] : starts[s + 1]], k[s], v[s], lengths[s], 1)
        for s in (0, 1)
    ]
    assert_close(out, np.concatenate(expected))


def test_appending_to_an_8_bit_cache_divides_by_its_scales():
    k, v = normal((2, 1, 2, 5, 16), np.float32)
    k_cache, v_cache = np.zeros((2, 1, 2, 8, 16), ml_dtypes.float8_e4m3fn)
    scales = {"k_scale": np.float32([0.25, 4]), "v_scale": np.float32([2**-10])}
    ops.append_to_cache(k, v, k_cache, v_cache, np.int32([[0]]), np.arange(5)[None], **scales)
    for cache, new, scale in zip((k_cache, v_cache), (k, v), scales.values(), strict=True):
        expected = (new / scale[:, None, None]).clip(-448, 448).astype(cache.dtype)
        np.testing.assert_array_equal(cache[:, :, :5], expected)
