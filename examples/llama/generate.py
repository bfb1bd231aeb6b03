"""Continues a text with a Llama-family model, from the Hugging Face hub or a folder.

    pip install huggingface_hub tokenizers jinja2
    python examples/llama/generate.py --chat "Why is the sky blue?"

The CPU needs only NumPy; `--gpu` needs torch.
"""

import argparse
import statistics
import sys
import time

import checkpoint
from devices import Gpu, Host
from model import Llama, greedy
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("prompt")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--chat", action="store_true", help="answer the prompt as a message")
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument(
        "--dtype",
        choices=["float32", "float16", "bfloat16"],
        help="by default float32, or bfloat16 on the GPU",
    )
    options = parser.parse_args()

    folder = checkpoint.find(options.model)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    text = checkpoint.as_chat(folder, options.prompt) if options.chat else options.prompt
    prompt = tokenizer.encode(text, add_special_tokens=not options.chat).ids
    if not prompt or options.tokens < 1:
        parser.error("there must be a prompt, and a token to generate")
    device = Gpu(options.dtype or "bfloat16") if options.gpu else Host(options.dtype or "float32")
    model = Llama(checkpoint.read_config(folder), checkpoint.read_weights(folder), device)

    stream, times, start = DecodeStream(skip_special_tokens=True), [], time.perf_counter()
    for token in greedy(model, prompt, options.tokens):
        times.append(time.perf_counter() - start)
        if token in model.config.stop_tokens:
            break
        print(stream.step(tokenizer, token) or "", end="", flush=True)
        start = time.perf_counter()
    print(flush=True)
    if len(times) > 3:
        print(f"{1 / statistics.median(times[1:]):.1f} tokens a second", file=sys.stderr)


if __name__ == "__main__":
    main()
