"""With TILEWRIGHT_BATCH_INVARIANT, a row has the same bits in any batch.

Results are in float32 where they can be, or else of sums that cancel, so that another order shows.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn, float8_e5m2
from operands import BFLOAT16, assert_close, exact, normal, poisoned, softmax

from tilewright import ops
from tilewright._native import ops as native

Part = Callable[[slice], Any]


@pytest.fixture(autouse=True)
def _follow(target: str, settings: Callable[..., None]) -> None:
    settings(TARGET=target, BATCH_INVARIANT=1)


def sizes(target: str, most: int, simulated: int) -> int:
    return simulated if target.startswith("sim") else most


def assert_invariant(of_rows: Part, count: int, parts: Iterable[int] = (1, 3)) -> Any:
    """Parts of these sizes, from either end of the batch, are as in the whole, which is given."""
    whole = of_rows(slice(count))
    assert not np.isnan(exact(whole)).any()
    for size in parts:
        for rows in (slice(size), slice(count - size, count)):
            np.testing.assert_array_equal(of_rows(rows).view(np.uint8), whole[rows].view(np.uint8))
    return whole


def cancelling(rows: int, columns: int, depth: int, dtype: Any) -> tuple[Any, Any]:
    """Operands, as for `linear`, whose product is nothing but its rounding errors."""
    x, weight = normal((rows, depth // 2), dtype, 1), normal((columns, depth // 2), dtype, 2)
    order = np.random.default_rng(3).permutation(depth)
    return np.hstack([x, x])[:, order].copy(), np.hstack([weight, -weight])[:, order].copy()


@pytest.mark.parametrize(
    ("dtype", "layout"),
    [(np.float32, "linear"), (np.float32, "A^T"), (BFLOAT16, "linear"), (BFLOAT16, "A B")],
)
def test_dense_products(target: str, dtype: Any, layout: str) -> None:
    count = sizes(target, 4096, 136)
    x, weight = cancelling(count, 40 if layout == "A^T" else sizes(target, 200, 72), 1500, dtype)
    x = np.asfortranarray(x) if layout == "A^T" else x
    b = weight.T if layout == "linear" else weight.T.copy()

    def product(rows: slice) -> Any:
        return ops.matmul(x[rows], b, out=poisoned((len(x[rows]), len(weight)), dtype))

    errors = assert_invariant(product, count, (1, 7, 30, 100, count // 3))
    assert 0 < abs(exact(errors)).max() < 1e-3


def test_an_epilogue(target: str) -> None:
    x, weight, bias, residual = (
        normal(shape, np.float32, seed)
        for seed, shape in enumerate([(300, 70), (203, 70), (203,), (300, 203)])
    )
    y = assert_invariant(
        lambda rows: ops.linear(x[rows], weight, bias, activation="silu", residual=residual[rows]),
        300,
        (1, 30),
    )
    sums = exact(x) @ exact(weight).T + bias
    assert_close(y, sums / (1 + np.exp(-sums)) + residual)


def test_a_tiny_neighbour_changes_nothing(target: str) -> None:
    """It keeps its whole tile from the instructions that would flush it."""
    x, weight = cancelling(30, 200, 1500, BFLOAT16)
    before = ops.linear(x, weight)
    x[1::2] = 2.0**-130
    np.testing.assert_array_equal(ops.linear(x, weight)[::2], before[::2])
    assert before.any()


@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16])
def test_grouped_products(target: str, dtype: Any) -> None:
    x, weight = cancelling(300, 2 * 140, 600, dtype)

    def product(rows: slice) -> Any:
        start, stop, _ = rows.indices(300)
        offsets = np.clip([100, 300], start, stop) - start
        return ops.grouped_matmul(x[rows], weight.reshape(2, 140, 600), offsets)

    assert 0 < abs(exact(assert_invariant(product, 300))).max() < 1e-3


def test_narrow_products(target: str) -> None:
    x, weight = normal((200, 512), np.float32), normal((128, 512), np.float32, 1)
    quantized = ops.quantize(weight)
    y = assert_invariant(lambda rows: ops.quantized_linear(x[rows], quantized), 200, [1])
    assert_close(y, exact(x) @ ops.dequantize(quantized).T, 10)

    a, b, one = x.astype(float8_e5m2), weight.astype(float8_e4m3fn), np.ones(1, np.float32)
    y = assert_invariant(
        lambda rows: ops.scaled_matmul(a[rows], b, one, one, out_dtype="float32"), 200, [1]
    )
    assert_close(y, exact(a) @ exact(b).T, 10)


def test_convolutions(target: str) -> None:
    x, weight = normal((40, 4, 4, 40), np.float32), normal((24, 3, 3, 40), np.float32, 1)
    y = assert_invariant(lambda rows: ops.conv2d(x[rows], weight), 40, [1])
    patches = np.lib.stride_tricks.sliding_window_view(exact(x), (3, 3), (1, 2))
    assert_close(y, np.einsum("nyxcij,fijc->nyxf", patches, exact(weight)), 10)


@pytest.mark.parametrize("width", [77, 2048, 4099, 20_000])
def test_rows(target: str, width: int) -> None:
    count = sizes(target, 4096 if width < 5000 else 200, 7)
    x, other = normal((count, width), np.float32), normal((count, width), np.float32, 1)
    labels = np.arange(count) % width
    shares = softmax(x)
    assert_close(assert_invariant(lambda rows: ops.softmax(x[rows]), count), shares, 1e-3)

    losses = assert_invariant(
        lambda rows: ops.cross_entropy(x[rows], labels[rows], reduction="none"), count
    )
    assert_close(losses, -np.log(shares[np.arange(count), labels]))

    y = assert_invariant(lambda rows: ops.rms_norm(x[rows], other[0]), count)
    assert_close(y, x / np.sqrt((exact(x) ** 2).mean(1, keepdims=True) + 1e-6) * other[0])

    y = assert_invariant(lambda rows: ops.layer_norm(x[rows], other[0], other[1]), count)
    deviations = np.sqrt(exact(x).var(1, keepdims=True) + 1e-5)
    assert_close(y, (x - exact(x).mean(1, keepdims=True)) / deviations * other[0] + other[1])

    y = assert_invariant(lambda rows: ops.swiglu(x[rows], other[rows]), count)
    assert_close(y, x / (1 + np.exp(-exact(x))) * other)


def test_gradients_of_rows(target: str) -> None:
    count = sizes(target, 4096, 7)
    x, grad = normal((count, 2048), np.float32), normal((count, 2048), np.float32, 1)
    dx = assert_invariant(lambda rows: native.softmax_backward(grad[rows], x[rows]), count)
    assert_close(dx, x * (grad - (exact(grad) * x).sum(1, keepdims=True)), 100)

    def of_norm(rows: slice) -> Any:
        _, moments = native.norm(x[rows], None, None, None, 1e-5, True, True, None)
        return native.norm_backward(grad[rows], x[rows], moments, None, x[0], True, True, None)[0]

    assert_invariant(of_norm, count)


def attend(q: Any, k: Any, v: Any, scale: float) -> Any:
    return softmax(exact(q) @ exact(k).swapaxes(-1, -2) * scale) @ exact(v)


@pytest.mark.parametrize(("dtype", "queries"), [(np.float32, 5), (BFLOAT16, 5), (BFLOAT16, 250)])
def test_attention(target: str, dtype: Any, queries: int) -> None:
    count = sizes(target, 132, 4)
    q, (k, v) = normal((count, 1, queries, 64), dtype), normal((2, count, 1, 200, 64), dtype, 1)

    def with_lse(rows: slice) -> Any:
        y, lse = ops.attention(q[rows], k[rows], v[rows], return_lse=True)
        return np.concatenate([y.astype(np.float32), lse[..., None]], -1)

    y = assert_invariant(with_lse, count, [1])[..., :-1]
    assert_close(y.astype(dtype), attend(q, k, v, 1 / 8))


@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16])
def test_sequences_that_lie_end_to_end(target: str, dtype: Any) -> None:
    q_starts, k_starts = np.cumsum([[0, 3, 260, 70, 1], [0, 150, 260, 70, 300]], 1, np.int32)
    q, (k, v) = normal((q_starts[-1], 1, 64), dtype), normal((2, k_starts[-1], 1, 64), dtype, 1)

    def of_sequences(first: int, end: int) -> Any:
        own, others = q_starts[first : end + 1], k_starts[first : end + 1]
        keys = slice(others[0], others[-1])
        tensors = q[own[0] : own[-1]], k[keys], v[keys], own - own[0], others - others[0]
        return ops.varlen_attention(*tensors, int(np.diff(own).max()), causal=True, return_lse=True)

    whole, whole_lse = of_sequences(0, 4)
    for s in range(4):
        (y, lse), own = of_sequences(s, s + 1), slice(*q_starts[s : s + 2])
        np.testing.assert_array_equal(y, whole[own])
        np.testing.assert_array_equal(lse, whole_lse[:, own])
    assert_close(whole[-1], attend(q[-1], k[-300:, 0], v[-300:, 0], 1 / 8))


@pytest.mark.parametrize("is_latent", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16])
def test_decoding(target: str, is_latent: bool, dtype: Any) -> None:
    """A smaller batch also has a narrower table."""
    count, random = sizes(target, 300, 5), np.random.default_rng(0)
    lengths = np.array([1100, *random.integers(1, 2200, count - 3), 2200, 400])
    table = random.integers(0, 50, (count, 35))
    q, (k, v) = normal((count, 4, 64), dtype), normal((2, 50, 1, 64, 64), dtype, 1)
    v = k[..., :32] if is_latent else v

    def decode(rows: slice) -> Any:
        sequences = table[rows, : -(-lengths[rows].max() // 64)], lengths[rows]
        if is_latent:
            return ops.mla_decode(q[rows], k[:, 0], *sequences, scale=1 / 8, value_size=32)
        return ops.paged_attention(q[rows], k, v, *sequences)

    y = assert_invariant(decode, count, (1, 2))
    for s in range(5):
        keys, values = (np.vstack(cache[table[s], 0])[: lengths[s]] for cache in (k, v))
        assert_close(y[s], attend(q[s], keys, values, 1 / 8))


def test_calls_follow_the_setting(target: str, settings: Callable[..., None]) -> None:
    """Without it, a few rows have a faster program with other bits."""
    x, weight = cancelling(4, 64, 2048, np.float32)

    def run(switch: str) -> bytes:
        settings(BATCH_INVARIANT=switch)
        return bytes((ops.linear(x, weight) if target.startswith("cpu") else ops.rms_norm(x)).data)

    usual, invariant = run("0"), run("1")
    assert usual != invariant
    assert (run("off"), run("Yes")) == (usual, invariant)


def test_experts(target: str) -> None:
    count = sizes(target, 4096, 70)
    x, gate_up = normal((count, 256), BFLOAT16), normal((4, 256, 256), BFLOAT16, 1)
    down, weights = normal((4, 256, 128), BFLOAT16, 2), normal((count, 2), np.float32, 3)
    experts = np.random.default_rng(0).integers(0, 4, (count, 2))
    assert_invariant(lambda r: ops.moe(x[r], gate_up, down, experts[r], weights[r]), count, (1, 40))


def test_sparse_weights(target: str) -> None:
    count = sizes(target, 4096, 136)
    x, weight = cancelling(count, 72, 1024, BFLOAT16)
    sparse = ops.sparsify(weight)
    assert_invariant(lambda rows: ops.sparse_linear(x[rows], *sparse), count, (1, 40))
