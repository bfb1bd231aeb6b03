"""Times unedited models under torch.compile, with our back end and with Inductor.

    python benchmarks/compiled.py inference training     # On the GPU, or else the CPU.
    python benchmarks/compiled.py compiling --models gpt2 resnet50

The models have their full sizes and random weights: bfloat16 on a GPU, and float32 on the CPU.
A speed is Inductor's time over ours, by the wall clock. A training step has no optimizer.
"""

import argparse
import gc
import multiprocessing
import os
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import torch
from timing import Comparison, Run, compare, graphed, summary, wall_timer

Rows = Iterator[tuple[str, Comparison]]
OURS, PEER = "tilewright", "inductor"
LLAMA_1B = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "tie_word_embeddings": True,
}
QWEN3_600M = LLAMA_1B | {
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "vocab_size": 151936,
}


class Model(NamedTuple):
    name: str
    """A class of transformers, or else a model of timm."""
    on_gpu: tuple[int, ...]
    """The batch, and for text its length."""
    on_cpu: tuple[int, ...]
    sizes: dict[str, Any] | None = None


MODELS = {
    "gpt2": Model("GPT2LMHeadModel", (8, 1024), (1, 256), {}),
    "llama_1b": Model("LlamaForCausalLM", (4, 1024), (1, 64), LLAMA_1B),
    "bert": Model("BertForMaskedLM", (32, 512), (2, 128), {}),
    "t5_small": Model(
        "T5ForConditionalGeneration", (16, 512), (2, 128), {"decoder_start_token_id": 0}
    ),
    "vit_base": Model("vit_base_patch16_224", (128,), (2,)),
    "swin_tiny": Model("swin_tiny_patch4_window7_224", (128,), (4,)),
    "resnet50": Model("resnet50", (128,), (4,)),
    "convnext_tiny": Model("convnext_tiny", (128,), (4,)),
    "qwen3_600m": Model("Qwen3ForCausalLM", (4, 1024), (1, 128), QWEN3_600M),
    "mobilenet_v3": Model("mobilenetv3_large_100", (128,), (16,)),
    "efficientnet_b0": Model("efficientnet_b0", (128,), (8,)),
}
USUAL = tuple(MODELS)[:8]


class Job:
    """A model with its inputs."""

    def __init__(self, name: str, device: str, training: bool) -> None:
        model, self.training = MODELS[name], training
        shape = model.on_gpu if device == "cuda" else model.on_cpu
        dtype = torch.bfloat16 if device == "cuda" else torch.float32
        self.label = f"{name}, {' x '.join(map(str, shape))}"
        torch.manual_seed(0)
        with torch.device(device):
            self.labels = torch.randint(1000, shape)
            if model.sizes is None:
                self._for_pictures(model.name, torch.randn(*shape, 3, 224, 224), dtype)
            else:
                self._for_text(model.name, model.sizes)
        self.model.to(dtype).train(training)

    def _for_pictures(self, name: str, pictures: torch.Tensor, dtype: torch.dtype) -> None:
        import timm

        self.model, self.inputs = timm.create_model(name), {"x": pictures.to(dtype)}
        # Without statistics in the batch norms, the activations would fade to denormal numbers.
        torch.optim.swa_utils.update_bn([pictures], self.model)

    def _for_text(self, name: str, sizes: dict[str, Any]) -> None:
        import transformers

        kind = getattr(transformers, name)
        self.model = kind(kind.config_class(**sizes, use_cache=False))
        self.inputs = {"input_ids": self.labels}
        if self.training:
            self.inputs["labels"] = self.labels
        elif self.model.config.is_encoder_decoder:
            self.inputs["decoder_input_ids"] = self.labels

    def step(self, forward: Callable[..., Any]) -> torch.Tensor:
        """Gives the logits, or the gradient of the first weight."""
        with torch.set_grad_enabled(self.training):
            result = forward(**self.inputs)
        if not self.training:
            return getattr(result, "logits", result)
        if torch.is_tensor(result):
            torch.nn.functional.cross_entropy(result, self.labels).backward()
        else:
            result.loss.backward()
        gradient = next(self.model.parameters()).grad
        self.model.zero_grad()
        return gradient

    def compiled(self, backend: str, report: Callable[[Any], None] = lambda report: None) -> Run:
        options = {"report": report} if backend == "tilewright" else None
        model = torch.compile(self.model, backend=backend, dynamic=False, options=options)
        return partial(self.step, model)


def finish() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def cpu_time(run: Run) -> float:
    time.sleep(0.1)  # The other side's threads spin for a while after its last call.
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def peak_memory(job: Job, run: Run) -> int:
    """Of a step that is new to `run`: the weights, and all that it keeps or takes for a while."""
    gc.collect()
    before = torch.cuda.memory_allocated()
    run()
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    run()
    weights = sum(weight.nbytes for weight in job.model.parameters())
    return torch.cuda.max_memory_allocated() - before + weights


def check_beside_peer(job: Job, ours: Run, peer: Run) -> None:
    """Under dropout this is loose, since each side draws its own numbers."""
    expected = job.step(job.model).float()
    error, usual = (float((run() - expected).norm() / expected.norm()) for run in (ours, peer))
    if not error < 3 * usual + 1e-4:
        raise SystemExit(f"wrong result: relative error {error}, and with {PEER} {usual}")


class Result(NamedTuple):
    label: str
    times: Comparison
    remark: str


def speed(name: str, device: str, rounds: int, training: bool, in_graph: bool = False) -> Result:
    torch.compiler.reset()
    job, reports = Job(name, device, training), []
    runs, remarks = [job.compiled(OURS, reports.append), job.compiled(PEER)], []
    if device == "cuda":
        job.step(job.model)  # So that the libraries' workspaces count for neither.
        ours, peer = (peak_memory(job, run) for run in runs)
        remarks.append(f"memory {ours / peer:.3f} of {peer / 2**30:.1f} GiB")
    check_beside_peer(job, *runs)
    remarks.append(f"{sum(len(report.kernels) for report in reports)} kernels")
    foreign = sum((report.foreign for report in reports), Counter())
    remarks += [f"{count} {operator}" for operator, count in foreign.most_common()]
    timer = wall_timer(finish, calls=5) if device == "cuda" else cpu_time
    times = compare(*map(graphed, runs) if in_graph else runs, timer, rounds)
    return Result(job.label, times, ", ".join(remarks))


def first_step(name: str, device: str, training: bool, backend: str) -> float:
    job = Job(name, device, training)
    job.step(job.model)
    finish()
    start = time.perf_counter()
    job.compiled(backend)()
    finish()
    return time.perf_counter() - start


def compiling(name: str, device: str, training: bool) -> Result:
    """What each adds to the first step of aot_eager, in a new process and with empty caches."""

    def cold(backend: str) -> float:
        caches = "TILEWRIGHT_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TMPDIR"
        with (
            tempfile.TemporaryDirectory() as folder,
            mock.patch.dict(os.environ, dict.fromkeys(caches, folder), CUDA_CACHE_DISABLE="1"),
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            return process.submit(first_step, name, device, training, backend).result()

    base, ours, peer = map(cold, ("aot_eager", OURS, PEER))
    added = Comparison([max(ours - base, 1e-3)], [peer - base])
    return Result(name, added, f"both above aot_eager's {base:.1f} s")


def rows(rounds: int, device: str, training: bool) -> Rows:
    for name in USUAL:
        yield speed(name, device, rounds, training)[:2]


inference = partial(rows, device="cuda", training=False)
training = partial(rows, device="cuda", training=True)
on_cpu = partial(rows, device="cpu", training=False)


def show(title: str, measure: Callable[[str], Result], names: Sequence[str]) -> None:
    print(f"\n{title}", flush=True)
    speeds = []
    for label, times, remark in map(measure, names):
        ours, peer = (1e3 * seconds for seconds in times.seconds)
        speeds.append(statistics.median(times.speedups))
        line = f"  {label:24}{summary(times.speedups):20}{ours:9.1f} against {peer:.1f} ms"
        print(f"{line:76}{remark}", flush=True)
    mean = statistics.geometric_mean(speeds)
    print(f"  {'Geometric mean':24}{mean:.3f}, and at least {min(speeds):.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("tables", nargs="+", choices=["inference", "training", "compiling", "compiling_training"])
    add("--models", nargs="+", choices=MODELS, default=USUAL, help="by default the first eight")
    add("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--graphed", action="store_true", help="in CUDA graphs, so that the host has no part")
    add("--rounds", type=int, default=7)
    options = parser.parse_args()
    for table in options.tables:
        how = {"device": options.device, "training": table.endswith("training")}
        if table.startswith("compiling"):
            measure = partial(compiling, **how)
        else:
            measure = partial(speed, **how, rounds=options.rounds, in_graph=options.graphed)
        title = table.capitalize().replace("_", " for ")
        show(f"{title} on {options.device}, over Inductor", measure, options.models)


if __name__ == "__main__":
    main()
