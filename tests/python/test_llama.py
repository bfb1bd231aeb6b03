"""The Llama example, with a tiny random checkpoint, against the same model in NumPy."""

import importlib
import json
from pathlib import Path

import numpy as np
import pytest
from operands import BFLOAT16, exact, normal, softmax

WIDTH, HEADS, KV_HEADS, SIZE, INNER, WORDS, LAYERS = 48, 4, 2, 16, 80, 101, 2
CONFIG = {
    "model_type": "llama",
    "hidden_size": WIDTH,
    "head_dim": SIZE,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "num_hidden_layers": LAYERS,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500.0,
}
LAYER = {
    "input_layernorm": (WIDTH,),
    "self_attn.q_proj": (HEADS * SIZE, WIDTH),
    "self_attn.k_proj": (KV_HEADS * SIZE, WIDTH),
    "self_attn.v_proj": (KV_HEADS * SIZE, WIDTH),
    "self_attn.o_proj": (WIDTH, HEADS * SIZE),
    "post_attention_layernorm": (WIDTH,),
    "mlp.gate_proj": (INNER, WIDTH),
    "mlp.up_proj": (INNER, WIDTH),
    "mlp.down_proj": (WIDTH, INNER),
}


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples" / "llama")
    return map(importlib.import_module, ("checkpoint", "devices", "model"))


def write_checkpoint(folder):
    shapes = {f"model.layers.{n}.{name}": LAYER[name] for n in range(LAYERS) for name in LAYER}
    shapes |= {
        "model.norm": (WIDTH,),
        "model.embed_tokens": (WORDS, WIDTH),
        "lm_head": (WORDS, WIDTH),
    }
    weights, header, data = {}, {}, b""
    for seed, (name, shape) in enumerate(shapes.items()):
        weight = normal(shape, BFLOAT16, seed) * BFLOAT16(1 if len(shape) == 1 else 0.15)
        span = [len(data), len(data) + weight.nbytes]
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": span}
        weights[name], data = exact(weight), data + weight.tobytes()
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    (folder / "config.json").write_text(json.dumps(CONFIG))
    return weights


def logits_of(tokens, weights):
    def norm(x, weight):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weight

    def turn(x):
        angles = np.outer(range(len(tokens)), 500.0 ** -(np.arange(0, SIZE, 2) / SIZE))
        z = (x[..., : SIZE // 2] + 1j * x[..., SIZE // 2 :]) * np.exp(1j * angles)
        return np.concatenate([z.real, z.imag], -1)

    x = weights["model.embed_tokens"][tokens]
    for n in range(LAYERS):
        norm_1, *qkv, o, norm_2, gate, up, down = (weights[f"model.layers.{n}.{w}"] for w in LAYER)
        heads = ((norm(x, norm_1) @ w.T).reshape(len(x), -1, SIZE).swapaxes(0, 1) for w in qkv)
        q, k, v = (h.repeat(HEADS // len(h), 0) for h in heads)
        scores = turn(q) @ turn(k).swapaxes(1, 2) / SIZE**0.5
        mixed = softmax(np.where(np.tri(len(x)), scores, -np.inf)) @ v
        x = x + mixed.swapaxes(0, 1).reshape(len(x), -1) @ o.T
        gated, raised = (norm(x, norm_2) @ w.T for w in (gate, up))
        x = x + (gated / (1 + np.exp(-gated)) * raised) @ down.T
    return norm(x, weights["model.norm"]) @ weights["lm_head"].T


def test_prefill_and_decoding_across_a_page(example, tmp_path, target, settings):
    settings(TARGET=target)
    checkpoint, devices, model = example
    weights = write_checkpoint(tmp_path)
    folder = checkpoint.find(str(tmp_path))
    llama = model.Llama(
        checkpoint.read_config(folder), checkpoint.read_weights(folder), devices.Host()
    )

    tokens = np.random.default_rng(0).integers(WORDS, size=(2, 66))
    sequences = model.Sequences(llama, 2, 66)
    logits = [sequences.prefill(tokens[:, :63]), *map(sequences.decode, tokens.T[63:])]
    expected = np.stack([logits_of(row, weights)[62:] for row in tokens], 1)
    np.testing.assert_allclose(logits, expected, atol=2e-4)

    prompt = tokens[0, :63].tolist()
    generated = list(model.greedy(llama, prompt, 4))
    assert generated == logits_of(prompt + generated[:-1], weights)[62:].argmax(-1).tolist()


def test_another_kind_of_model_is_refused(example):
    checkpoint, *_ = example
    with pytest.raises(ValueError, match="must be of type llama"):
        checkpoint.parse_config(CONFIG | {"model_type": "gpt2"})
    with pytest.raises(ValueError, match="type 'yarn' are not supported"):
        checkpoint.parse_config(CONFIG | {"rope_scaling": {"rope_type": "yarn"}})
