"""Times operations, primitives and loop nests beside their peers, and prints and draws tables.

    python benchmarks/run.py                  # Every table that this machine can make.
    python benchmarks/run.py softmax paged --svg speed.svg

A speed is the peer's time over ours: the median over the rounds, then their least and greatest.
"""

import argparse
import importlib
import importlib.util
import random
import shutil
import statistics
from pathlib import Path
from typing import NamedTuple

from timing import Comparison, summary

Rows = list[tuple[str, Comparison]]


class Table(NamedTuple):
    title: str
    module: str
    function: str
    """Takes the number of rounds, and yields a label and a Comparison for each row."""
    needs: tuple[str, ...] = ("a GPU",)
    """That, compilers, or packages."""


FLASH = "a GPU", "flash_attn"
ZOO = "torch", "transformers", "timm"
TABLES = {
    "matmul": Table("bfloat16 products, over cuBLAS", "products", "bfloat16"),
    "shapes": Table("bfloat16 products of random shapes, over cuBLAS", "products", "any_shape"),
    "float32": Table("float32 products, over cuBLAS", "products", "float32"),
    "linear_call": Table("A linear layer's time on the host, over torch", "products", "host_time"),
    "fp8": Table("8-bit products, over torch._scaled_mm", "products", "float8"),
    "int4": Table("int4 weights, over cuBLAS in bfloat16", "weights", "int4"),
    "weights": Table("Llama's quantized layers, over a copy", "weights", "llama"),
    "four_bits": Table("Other models' layers in 4 bits, over a copy", "weights", "four_bits"),
    "eight_bits": Table("The same in 8 bits", "weights", "eight_bits"),
    "sparse": Table("Weights with two of four terms, over cuSPARSELt", "products", "sparse"),
    "moe": Table("Layers of experts, over torch's compiled grouped products", "experts", "forward"),
    "moe_gradients": Table("The same with gradients", "experts", "with_gradients"),
    "moe_decoding": Table("Few tokens, over a copy of their experts", "experts", "few_tokens"),
    "conv": Table("Convolutions, over cuDNN", "convolutions", "forward"),
    "conv_gradients": Table("The same with gradients", "convolutions", "with_gradients"),
    "attention": Table("Attention, over cuDNN or FlashAttention-4", "attention", "forward", FLASH),
    "attention_gradients": Table("The same with gradients", "attention", "with_gradients", FLASH),
    "attention_fp8": Table("8-bit attention, over ours in bfloat16", "attention", "float8"),
    "attention_calls": Table("Small attention on the host, over torch", "attention", "host_time"),
    "mods": Table("Attention with functions, over FlexAttention", "attention_mods", "forward"),
    "mods_gradients": Table("The same with gradients", "attention_mods", "with_gradients"),
    "plain_gemm": Table("The plain GEMM program, over cuBLAS", "plain", "gemm"),
    "plain_attention": Table("The plain causal attention, over cuDNN", "plain", "attention"),
    "rewrites": Table("Harmless rewrites, over the usual form", "rewrites", "harmless"),
    "harder": Table("A gather and a second mask, over the plain kernel", "rewrites", "harder"),
    "causes": Table("Small kernels with little arithmetic, over a copy", "causes", "beside_a_copy"),
    "softmax": Table("Softmax, over a copy", "rows", "softmax"),
    "rms_norm": Table("RMSNorm, over a copy", "rows", "rms_norm"),
    "layer_norm": Table("LayerNorm, over a copy", "rows", "layer_norm"),
    "row_gradients": Table("Rows with gradients, over torch.compile", "training", "with_gradients"),
    "fused_loss": Table("linear_cross_entropy, over its two operations", "training", "fused_loss"),
    "row_calls": Table(
        "Small calls with gradients on the host, over torch", "training", "host_time"
    ),
    "paged": Table("Paged decoding, over a copy of as much traffic", "decoding", "paged"),
    "uneven": Table("The same with several queries, at uneven lengths", "decoding", "uneven"),
    "mla": Table("MLA decoding, over torch's products and softmax", "decoding", "mla"),
    "llama": Table("Llama-3-8B's decoding, over a copy of its weights' traffic", "models", "llama"),
    "compiled": Table("Models' inference, over Inductor", "compiled", "inference", ("a GPU", *ZOO)),
    "compiled_training": Table("Their training steps", "compiled", "training", ("a GPU", *ZOO)),
    "cub": Table("Primitives, over CUB", "primitives", "beside_cub", ("a GPU", "nvcc")),
    "small_calls": Table(
        "Small primitives by the wall clock, over torch", "primitives", "small_calls"
    ),
    "small_kernels": Table(
        "Small primitives by the GPU's clock, over torch", "primitives", "small_kernels"
    ),
    "top_k": Table("The top 50, over torch.topk", "primitives", "top_k"),
    "cpu_primitives": Table(
        "Primitives on the CPU, over NumPy", "cpu_primitives", "beside_numpy", ()
    ),
    "polybench": Table("PolyBench on a GPU, over serial g++", "nests", "on_gpu", ("a GPU", "g++")),
    "loops_matmul": Table("Three loops in bfloat16, over cuBLAS", "layers", "matmul_on_gpu"),
    "cpu_polybench": Table("PolyBench on the CPU, over serial g++", "nests", "on_cpu", ("g++",)),
    "cpu_polly": Table(
        "PolyBench on the CPU, over Polly with threads", "nests", "beside_polly", ("clang++-19",)
    ),
    "cpu_loops_matmul": Table(
        "Three loops in float32, over OpenBLAS", "layers", "matmul_on_cpu", ()
    ),
    "cpu_conv": Table(
        "Convolution, ReLU and pooling on the CPU, over torch",
        "layers",
        "fused_convolution",
        ("torch",),
    ),
    "cpu_sparse": Table(
        "Convolution at density 0.05, over torch's dense one",
        "layers",
        "sparse_convolution",
        ("torch",),
    ),
    "cpu_matmul": Table("A B in float32 on the CPU, over OpenBLAS", "cpu", "matmul", ()),
    "cpu_linear": Table("A B^T in float32 on the CPU, over OpenBLAS", "cpu", "linear", ()),
    "cpu_attention": Table("Attention on the CPU, over torch", "cpu", "attention", ("torch",)),
    "cpu_bfloat16": Table("bfloat16 on the CPU, over oneDNN", "cpu", "bfloat16", ("torch",)),
    "cpu_plain": Table("The same for the plain program", "cpu", "plain_bfloat16", ("torch",)),
    "cpu_int8": Table("int8 on the CPU, over oneDNN", "cpu", "int8", ("torch",)),
    "cpu_invariance": Table(
        "Batch invariance on the CPU, over the default", "invariance", "on_cpu", ("torch",)
    ),
    "invariance": Table("Batch invariance, over the default", "invariance", "on_gpu"),
    "cpu_compiled": Table("Models on the CPU, over Inductor", "compiled", "on_cpu", ZOO),
    "smollm": Table(
        "SmolLM2-135M on the CPU, over transformers", "models", "smollm", ("torch", "transformers")
    ),
}


def is_present(need: str) -> bool:
    if need == "a GPU":
        return is_present("torch") and importlib.import_module("torch").cuda.is_available()
    if need in ("nvcc", "g++", "clang++-19"):
        return shutil.which(need) is not None
    return importlib.util.find_spec(need) is not None


def speeds(rows: Rows) -> list[float]:
    return [statistics.median(comparison.speedups) for _, comparison in rows]


def measure(table: Table, rounds: int) -> Rows:
    print(f"\n{table.title}", flush=True)
    rows = []
    for label, comparison in getattr(importlib.import_module(table.module), table.function)(rounds):
        ours, peer = (1e6 * seconds for seconds in comparison.seconds)
        speed = summary(comparison.speedups)
        print(f"  {label:44}{speed:22}{ours:10.1f} against {peer:.1f} us", flush=True)
        rows.append((label, comparison))
    mean, least = statistics.geometric_mean(speeds(rows)), min(speeds(rows))
    print(f"  {'Geometric mean':44}{mean:.3f}, and at least {least:.3f}", flush=True)
    return rows


def draw(tables: dict[str, Rows], path: Path) -> None:
    """A bar for each row, with the range of its rounds."""
    from matplotlib.figure import Figure

    heights = [len(rows) + 1 for rows in tables.values()]
    figure = Figure((9, 0.24 * sum(heights) + 0.6 * len(tables)), layout="constrained")
    panels = figure.subplots(len(tables), height_ratios=heights, squeeze=False)[:, 0]
    for panel, (title, rows) in zip(panels, tables.items(), strict=True):
        middles, places = speeds(rows), range(len(rows))
        ends = [[end(comparison.speedups) for _, comparison in rows] for end in (min, max)]
        panel.barh(places, middles, color="#7aa6d2", tick_label=[label for label, _ in rows])
        panel.hlines(places, *ends, color="black", linewidth=1)
        panel.axvline(1, color="#b03030", linewidth=1)
        for place, middle in zip(places, middles, strict=True):
            panel.text(0, place, f" {middle:.2f}", va="center", fontsize=8)
        panel.set_ylim(len(rows) - 0.4, -0.6)
        panel.set_title(f"{title}: {statistics.geometric_mean(middles):.2f}", loc="left", size=10)
        panel.tick_params(labelsize=8)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="*", help=", ".join(TABLES))
    parser.add_argument("--quick", action="store_true", help="two rounds instead of seven")
    parser.add_argument("--seed", type=int, default=0, help="for tables that draw their shapes")
    parser.add_argument("--svg", type=Path, default="build/benchmarks.svg", help="where to draw")
    options = parser.parse_args()
    for name in set(options.tables) - TABLES.keys():
        parser.error(f"there is no table '{name}'; the tables are {', '.join(TABLES)}")

    measured = {}
    for name in options.tables or TABLES:
        table = TABLES[name]
        missing = " and ".join(need for need in table.needs if not is_present(need))
        if missing and options.tables:
            raise SystemExit(f"the table '{name}' needs {missing}")
        if missing:
            print(f"Leaving out '{name}', which needs {missing}.")
        else:
            random.seed(options.seed)
            measured[table.title] = measure(table, 2 if options.quick else 7)
    if not is_present("matplotlib"):
        print("\nTo draw the tables as well, pip install matplotlib.")
    elif measured:
        options.svg.parent.mkdir(parents=True, exist_ok=True)
        draw(measured, options.svg)
        print(f"\nDrawn in {options.svg}.")


if __name__ == "__main__":
    main()
