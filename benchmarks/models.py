"""The Llama example: a large random model on the GPU, and a small real one on the CPU."""

import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from timing import Comparison, Run, check, compare, copy_with_traffic, gpu_timer
from torch.nn import functional

sys.path.append(str(Path(__file__).parents[1] / "examples" / "llama"))

import checkpoint
from devices import Gpu, Host
from model import Llama, Sequences, greedy

Rows = Iterator[tuple[str, Comparison]]
Weights = dict[str, torch.Tensor]

LLAMA_3_8B = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "rms_norm_eps": 1e-5,
    "rope_theta": 5e5,
}
CONTEXTS = 128, 1024
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "Explain in detail why the sky is blue."


def random_weights(sizes: dict) -> Weights:
    width, inner, words = sizes["hidden_size"], sizes["intermediate_size"], sizes["vocab_size"]
    keys = width // sizes["num_attention_heads"] * sizes["num_key_value_heads"]
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, width),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    shapes = {
        "model.embed_tokens": (words, width),
        "model.norm": (width,),
        "lm_head": (words, width),
    }
    for n in range(sizes["num_hidden_layers"]):
        shapes |= {f"model.layers.{n}.{name}": shape for name, shape in layer.items()}

    def random(shape: tuple[int, ...]) -> torch.Tensor:
        mean, spread = (1, 0.1) if len(shape) == 1 else (0, width**-0.5)
        return torch.empty(shape, device="cuda", dtype=torch.bfloat16).normal_(mean, spread)

    return {f"{name}.weight": random(shape) for name, shape in shapes.items()}


def plain_logits(config: checkpoint.Config, weights: Weights, tokens: torch.Tensor) -> torch.Tensor:
    """The logits after each of the last two tokens, by torch alone and in float32."""
    angles = torch.outer(torch.arange(len(tokens)).double(), torch.tensor(config.frequencies))
    cos, sin = angles.cos().float().cuda(), angles.sin().float().cuda()

    def norm(x: torch.Tensor, name: str) -> torch.Tensor:
        return functional.rms_norm(x, x.shape[1:], weights[f"{name}.weight"].float(), config.eps)

    def linear(x: torch.Tensor, name: str) -> torch.Tensor:
        return x @ weights[f"{name}.weight"].float().T

    def heads(x: torch.Tensor, name: str) -> torch.Tensor:
        some = linear(x, name).unflatten(1, (-1, config.head_size)).swapaxes(0, 1)
        return some.repeat_interleave(config.heads // len(some), 0)

    def turn(x: torch.Tensor) -> torch.Tensor:
        a, b = x.chunk(2, -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

    x = weights["model.embed_tokens.weight"][tokens].float()
    for layer in (f"model.layers.{n}" for n in range(config.layers)):
        y = norm(x, f"{layer}.input_layernorm")
        q, k, v = (heads(y, f"{layer}.self_attn.{name}_proj") for name in "qkv")
        mixed = functional.scaled_dot_product_attention(turn(q), turn(k), v, is_causal=True)
        x = x + linear(mixed.swapaxes(0, 1).flatten(1), f"{layer}.self_attn.o_proj")
        y = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = (linear(y, f"{layer}.mlp.{name}_proj") for name in ("gate", "up"))
        x = x + linear(functional.silu(gate) * up, f"{layer}.mlp.down_proj")
    return linear(norm(x[-2:], "model.norm"), "lm_head")


def checked_step(model: Llama, weights: Weights, context: int) -> Run:
    """The graph that decodes the token after `context` others, and picks the next."""
    tokens = torch.randint(len(model.head), (context + 1,), device="cuda")
    expected, sequences = (
        plain_logits(model.config, weights, tokens),
        Sequences(model, 1, context + 1),
    )
    logits = sequences.prefill(tokens[None, :-1])
    check(logits[0], expected[0], 0.1)
    chosen = torch.empty_like(tokens[-1:])

    def step() -> None:
        sequences.lengths[:] = context
        logits[:] = sequences.decode(tokens[-1:])
        chosen[:] = logits.argmax(-1)

    step()
    replay = model.device.record(step)
    logits.fill_(torch.nan)
    replay()
    check(logits[0], expected[1], 0.1)  # bfloat16's roundings build up over the layers.
    return replay


def llama(rounds: int) -> Rows:
    """The limit is the time to read each weight once, but for the table of embeddings."""
    weights = random_weights(LLAMA_3_8B)
    model = Llama(checkpoint.parse_config(LLAMA_3_8B), weights, Gpu())
    traffic = sum(weight.nbytes for weight in weights.values()) - model.embedding.nbytes
    copy, timer = copy_with_traffic(traffic), gpu_timer(calls=10)
    for context in CONTEXTS:
        step = checked_step(model, weights, context)
        yield f"a token after {context}, {traffic / 1e9:.1f} GB", compare(step, copy, timer, rounds)


def wall_time(run: Run) -> float:
    time.sleep(0.3)  # The other side's threads spin for a while after its last call.
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def smollm(rounds: int, count: int = 64) -> Rows:
    """From the prompt to the last token, in float32."""
    import transformers

    folder = checkpoint.find(SMOLLM)
    prompt = transformers.AutoTokenizer.from_pretrained(folder).encode(
        checkpoint.as_chat(folder, QUESTION), add_special_tokens=False
    )
    model = Llama(checkpoint.read_config(folder), checkpoint.read_weights(folder), Host())
    peer = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    generate = partial(peer.generate, torch.tensor([prompt]), max_new_tokens=count, do_sample=False)

    def ours() -> list[int]:
        return list(greedy(model, prompt, count))

    if ours() != generate()[0, len(prompt) :].tolist():
        raise SystemExit("wrong result: the tokens are not those of transformers")
    yield f"{count} tokens after {len(prompt)}", compare(ours, generate, wall_time, rounds)
