"""A Llama. Every product, attention, norm and activation in it is one of tilewright.ops."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from checkpoint import Config
from devices import Gpu, Host

from tilewright import cdiv, ops

Tensor = Any
PAGE_SIZE = 64


class Linear:
    """Layers that take the same input, as one product."""

    def __init__(self, device: Host | Gpu, weights: Mapping[str, Tensor], *names: str) -> None:
        self.weight = device.stack([weights[f"{name}.weight"] for name in names])
        has_bias = f"{names[0]}.bias" in weights
        self.bias = device.stack([weights[f"{name}.bias"] for name in names]) if has_bias else None

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        return ops.linear(x, self.weight, self.bias, residual=residual)


class Layer:
    def __init__(self, device: Host | Gpu, weights: Mapping[str, Tensor], prefix: str) -> None:
        def linear(part: str, *names: str) -> Linear:
            return Linear(device, weights, *(f"{prefix}.{part}.{name}_proj" for name in names))

        self.attention_norm = device.stack([weights[f"{prefix}.input_layernorm.weight"]])
        self.qkv, self.output = linear("self_attn", "q", "k", "v"), linear("self_attn", "o")
        self.mlp_norm = device.stack([weights[f"{prefix}.post_attention_layernorm.weight"]])
        self.gate_and_up, self.down = linear("mlp", "gate", "up"), linear("mlp", "down")


class Llama:
    def __init__(self, config: Config, weights: Mapping[str, Tensor], device: Host | Gpu) -> None:
        self.config, self.device = config, device
        self.layers = [Layer(device, weights, f"model.layers.{n}") for n in range(config.layers)]
        self.norm = device.stack([weights["model.norm.weight"]])
        self.embedding = self.head = device.stack([weights["model.embed_tokens.weight"]])
        if "lm_head.weight" in weights:
            self.head = device.stack([weights["lm_head.weight"]])


class Sequences:
    """A batch of sequences that a model extends, each to at most `capacity` tokens."""

    def __init__(self, model: Llama, batch: int, capacity: int) -> None:
        config, device, pages = model.config, model.device, cdiv(capacity, PAGE_SIZE)
        if capacity > config.window:
            raise ValueError(f"sequences cannot outgrow the model's window of {config.window}")
        self.model = model
        self.lengths = device.put(np.zeros(batch, np.int32))
        self.table = device.put(np.arange(batch * pages, dtype=np.int32).reshape(batch, pages))
        shape = batch * pages, config.kv_heads, PAGE_SIZE, config.head_size
        self.caches = [(device.zeros(*shape), device.zeros(*shape)) for _ in model.layers]
        angles = np.outer(np.arange(capacity), config.frequencies)
        self.rotation = [device.put(f(angles).astype(np.float32)) for f in (np.cos, np.sin)]

    def prefill(self, tokens: Tensor) -> Tensor:
        """Starts afresh with (batch, length) tokens, and gives the logits of the next."""
        batch, length = tokens.shape
        self.lengths[:] = length
        positions = np.tile(np.arange(length, dtype=np.int32), (batch, 1))
        return self._forward(tokens, self.model.device.put(positions))

    def decode(self, tokens: Tensor) -> Tensor:
        """Adds a token to each sequence, and gives the logits of the next."""
        self.lengths += 1
        return self._forward(tokens[:, None], self.lengths[:, None] - 1)

    def _forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        model, eps = self.model, self.model.config.eps
        x = model.embedding[tokens]
        for layer, cache in zip(model.layers, self.caches, strict=True):
            qkv = layer.qkv(ops.rms_norm(x, layer.attention_norm, eps=eps))
            x = layer.output(self._attend(qkv, cache, positions), residual=x)
            both = layer.gate_and_up(ops.rms_norm(x, layer.mlp_norm, eps=eps))
            half = both.shape[-1] // 2
            x = layer.down(ops.swiglu(both[..., :half], both[..., half:]), residual=x)
        return ops.linear(ops.rms_norm(x[:, -1], model.norm, eps=eps), model.head)

    def _attend(self, qkv: Tensor, cache: tuple[Tensor, Tensor], positions: Tensor) -> Tensor:
        config, (batch, length) = self.model.config, positions.shape
        heads = qkv.reshape(batch, length, -1, config.head_size).swapaxes(1, 2)
        q_and_k, v = heads[:, : -config.kv_heads], heads[:, -config.kv_heads :]
        q_and_k = ops.rotary_embedding(q_and_k, *self.rotation, positions)
        q, k = q_and_k[:, : config.heads], q_and_k[:, config.heads :]
        ops.append_to_cache(k, v, *cache, self.table, positions)
        if length == 1:
            mixed = ops.paged_attention(q[:, :, 0], *cache, self.table, self.lengths)
        else:
            mixed = ops.attention(q, k, v, causal=True).swapaxes(1, 2)
        return mixed.reshape(batch, length, -1)


def greedy(model: Llama, prompt: list[int], count: int) -> Iterator[int]:
    """The `count` tokens that follow a prompt, each the likeliest."""
    sequences = Sequences(model, 1, len(prompt) + count)
    token = sequences.prefill(model.device.put(np.array([prompt]))).argmax(-1)

    def step() -> None:
        token[:] = sequences.decode(token).argmax(-1)

    for done in range(count):
        if done == 2:  # The first step has compiled the kernels.
            step = model.device.record(step)
        if done:
            step()
        yield token.item()
