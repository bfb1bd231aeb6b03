"""Reads a model's files, as transformers writes them."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

_FAMILY = ("llama", "mistral", "qwen2")
_DTYPES = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}


@dataclass(frozen=True)
class Config:
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    eps: float
    frequencies: np.ndarray
    """The angle by which each pair of a head's elements turns from one token to the next."""
    window: float = math.inf
    """How many tokens a token may look back on."""
    stop_tokens: tuple[int, ...] = ()


def find(name: str) -> Path:
    """The folder of this name, or else that of the model hub's copy."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["*.json", "*.jinja", "model*.safetensors"]))


def _frequencies(config: dict[str, Any], head_size: int) -> np.ndarray:
    rope = config | (config.get("rope_parameters") or config.get("rope_scaling") or {})
    plain = rope.get("rope_theta", 1e4) ** -(np.arange(0, head_size, 2) / head_size)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "default":
        return plain
    if kind != "llama3":
        raise ValueError(f"rotary embeddings of type '{kind}' are not supported")
    turns = rope["original_max_position_embeddings"] * plain / (2 * math.pi)
    bounds = rope["low_freq_factor"], rope["high_freq_factor"]
    return plain * np.interp(turns, bounds, (1 / rope["factor"], 1))


def parse_config(config: dict[str, Any]) -> Config:
    if config.get("model_type") not in _FAMILY or config.get("hidden_act", "silu") != "silu":
        raise ValueError(f"the model must be of type {' or '.join(_FAMILY)}, with SiLU")
    heads = config["num_attention_heads"]
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    stop = config.get("eos_token_id")
    return Config(
        layers=config["num_hidden_layers"],
        heads=heads,
        kv_heads=config.get("num_key_value_heads") or heads,
        head_size=head_size,
        eps=config["rms_norm_eps"],
        frequencies=_frequencies(config, head_size),
        window=(config.get("use_sliding_window", True) and config.get("sliding_window"))
        or math.inf,
        stop_tokens=() if stop is None else tuple(np.ravel(stop).tolist()),
    )


def read_config(folder: Path) -> Config:
    return parse_config(json.loads((folder / "config.json").read_text()))


def read_weights(folder: Path) -> dict[str, np.ndarray]:
    """The tensors of the folder's safetensors files, mapped into memory."""
    weights = {}
    for path in sorted(folder.glob("model*.safetensors")):
        file = np.memmap(path, mode="r").view(np.ndarray)
        end = 8 + int.from_bytes(file[:8].tobytes(), "little")
        header = json.loads(file[8:end].tobytes())
        header.pop("__metadata__", None)
        for name, entry in header.items():
            if entry["dtype"] not in _DTYPES:
                raise ValueError(f"'{name}' has dtype {entry['dtype']}, which is not supported")
            data = file[end:][slice(*entry["data_offsets"])]
            weights[name] = data.view(_DTYPES[entry["dtype"]]).reshape(entry["shape"])
    if not weights:
        raise FileNotFoundError(f"there is no model*.safetensors in {folder}")
    return weights


def as_chat(folder: Path, message: str) -> str:
    """A user's message, in the form that the model was taught to answer."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    config = json.loads((folder / "tokenizer_config.json").read_text())
    file = folder / "chat_template.jinja"
    text = file.read_text() if file.exists() else config.get("chat_template")
    if not isinstance(text, str):
        raise ValueError("the model has no chat template")
    tokens = {
        name: token["content"] if isinstance(token, dict) else token
        for name, token in config.items()
        if name.endswith("_token")
    }
    template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(text)
    messages = [{"role": "user", "content": message}]
    return template.render(messages=messages, add_generation_prompt=True, **tokens)
