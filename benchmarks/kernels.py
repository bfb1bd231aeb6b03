"""The examples' attention beside cuDNN, and their row kernels beside a copy. Needs a GPU.

    python benchmarks/kernels.py

A ratio is the peer's time over ours: the median over the rounds, then their least and greatest.
"""

import sys
from functools import partial
from pathlib import Path

import torch
from timing import check, compare, gpu_timer, summary
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

sys.path.append(str(Path(__file__).parents[1] / "examples"))

from flash_attention import attention
from rms_norm import make_rms_norm
from softmax import softmax


def random(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def versus_cudnn(causal, shape=(4, 32, 4096, 128)):
    q, k, v = random(3, *shape)
    ours = partial(attention, q, k, v, "bfloat16", causal)
    peer = partial(functional.scaled_dot_product_attention, is_causal=causal)
    check(ours()[:1, :2], peer(*(x[:1, :2].double() for x in (q, k, v))), 1e-2)
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return compare(ours, partial(peer, q, k, v), gpu_timer())


def versus_copy(ours, x, expected):
    check(ours(), expected, 4e-3)
    return compare(ours, partial(torch.empty_like(x).copy_, x), gpu_timer())


def cases():
    for causal in (False, True):
        yield f"attention{', causal' * causal}, over cuDNN", versus_cudnn(causal)
    x, weight = random(16384, 8192), random(8192)
    yield (
        "softmax, over a copy",
        versus_copy(partial(softmax, x, "bfloat16"), x, x.double().softmax(1)),
    )
    expected = functional.rms_norm(x.double(), (8192,), weight.double(), 1e-6)
    kernel = make_rms_norm(8192, "bfloat16")
    yield "RMSNorm, over a copy", versus_copy(partial(kernel, x, weight), x, expected)


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    for name, result in cases():
        ours, peer = (1e6 * seconds for seconds in result.seconds)
        print(
            f"  {name:36}{summary(result.speedups)}  {ours:.0f} against {peer:.0f} us", flush=True
        )
