"""A kernel's spelling decides neither its result nor its schedule."""

import random
import re
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from benchmarked import load_benchmark
from decisions import decisions
from gemms import poisoned, small_integers

import tilewright as tw

spellings = load_benchmark("spellings")

# With ragged rows, so that the guards of loads do not fold away.
LARGE = spellings.LARGE | {"gemm": partial(spellings.gemm, 4000, 6144, 4096, (128, 256, 64), 256)}
TAKEN = {
    "gemm": {"TMA", "warp specialization", "persistent blocks", "multicast"},
    "skinny gemm": {"TMA", "warp specialization", "split-K"},
    "attention": {"TMA", "software pipelining", "ping-pong", "persistent blocks", "mask splitting"},
    "backward": {"TMA", "persistent blocks", "mask splitting"},
    "scan": {"TMA", "warp specialization"},
}


def some_ways(name, seed):
    dice = random.Random(seed)
    groups = spellings.REWRITES[name.split()[-1]]
    return [dice.choice(group) for group in groups if dice.random() < 0.6]


def schedule(program):
    """What is taken, without the lines and names."""
    taken = [note for note in decisions(program) if not note.startswith("no ")]
    return sorted(re.sub(r"line \d+|'\w+'", "", note) for note in taken)


@pytest.mark.parametrize("name", LARGE)
def test_the_decisions_do_not_change(name):
    usual = schedule(LARGE[name]())
    assert {note.split(":")[0] for note in usual} >= TAKEN[name]
    alone = [[way] for group in spellings.REWRITES[name.split()[-1]] for way in group]
    for ways in [*alone, *(some_ways(name, seed) for seed in range(12))]:
        assert schedule(LARGE[name](ways)) == usual, ways


def halves(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(ml_dtypes.bfloat16)


def computed(program, target, inputs, expected):
    out = poisoned(expected.shape, "bfloat16")
    tw.compile(program, target=target)(*inputs, out)
    return out.astype(float)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("M", "K", "gathers"), [(100, 200, False), (50, 1024, False), (100, 200, True)]
)
def test_gemm(target, M, K, gathers, seed):
    ways = some_ways("gemm", seed + K) + ["gather"] * gathers
    a, b = small_integers((M, K), "bfloat16"), small_integers((72, K), "bfloat16")
    rows = np.random.default_rng(seed).integers(0, M, M, "int32")
    exact = np.maximum((a[rows] if gathers else a).astype(float) @ b.astype(float).T, 0)
    program = spellings.gemm(M, 72, K, (64, 64, 32), 128, ways)
    found = computed(program, target, [a, b, rows], exact)
    np.testing.assert_array_equal(found, exact.astype(ml_dtypes.bfloat16).astype(float))


@pytest.mark.parametrize("way", spellings.LOADS)
def test_each_load_of_a_ragged_tile(target, way):
    a, b = small_integers((100, 200), "bfloat16"), small_integers((72, 200), "bfloat16")
    exact = np.maximum(a.astype(float) @ b.astype(float).T, 0)
    program = spellings.gemm(100, 72, 200, (64, 64, 32), 128, [way, "clear in the loop"])
    found = computed(program, target, [a, b, np.zeros(100, "int32")], exact)
    np.testing.assert_array_equal(found, exact.astype(ml_dtypes.bfloat16).astype(float))


def causal_weights(q, k, sees=True):
    scores = q.astype(float) @ k.astype(float).swapaxes(1, 2) / q.shape[-1] ** 0.5
    return np.where(np.tri(q.shape[1], dtype=bool) & sees, np.exp(scores), 0)


@pytest.mark.parametrize("seed", range(8))
def test_attention(target, seed):
    ways, (q, k, v) = (
        some_ways("attention", seed) + ["documents"] * (seed % 2),
        halves(3, 1, 300, 32),
    )
    document = np.arange(300, dtype="int32") // 110
    weights = causal_weights(q, k, (document[:, None] == document) | (seed % 2 == 0))
    exact = weights @ v.astype(float) / weights.sum(2, keepdims=True)
    found = computed(spellings.attention(1, 300, 32, ways), target, [q, k, v, document], exact)
    np.testing.assert_allclose(found, exact, atol=0.02, rtol=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_backward(target, seed):
    inputs = halves(4, 1, 256, 32)
    q, _, v, do = inputs.astype(float)
    weights = causal_weights(*inputs[:2])
    p, dp = weights / weights.sum(2, keepdims=True), do @ v.swapaxes(1, 2)
    stats = np.stack([np.log(weights.sum(2)), (p * dp).sum(2)]).astype("float32")
    ds = p * (dp - stats[1][..., None]) / 32**0.5
    exact = np.stack([ds.swapaxes(1, 2) @ q, p.swapaxes(1, 2) @ do])
    program = spellings.backward(1, 256, 32, some_ways("backward", seed))
    np.testing.assert_allclose(
        computed(program, target, [*inputs, stats], exact), exact, atol=0.03, rtol=0.02
    )


@pytest.mark.parametrize("seed", range(3))
def test_scan(target, seed):
    inputs = halves(3, 1, 200, 64)
    q, k, v = inputs.astype(float)
    exact = np.tril(q @ k.swapaxes(1, 2)) @ v
    program = spellings.scan(1, 200, 64, some_ways("scan", seed))
    np.testing.assert_allclose(computed(program, target, inputs, exact), exact, atol=1.5, rtol=0.02)


def test_a_producer_gathers_and_a_document_mask_keeps_the_schedule():
    gathered = schedule(LARGE["gemm"](["gather"]))
    assert "gather by the producer:  has 4 stages" in gathered and "TMA:  has 4 stages" in gathered
    assert schedule(LARGE["attention"](["documents"])) == schedule(LARGE["attention"]())
