"""Ready kernels, written in the tile language. docs/ops.md describes them."""

from tilewright.ops import (
    _activations,
    _attention,
    _convolution,
    _grouped,
    _matmul,
    _mla,
    _norms,
    _paged,
    _rotary,
    _softmax,
)
from tilewright.ops._cpu_shortcut import remembering
from tilewright.ops._dispatch import operation

__all__ = [
    "append_to_cache",
    "attention",
    "conv2d",
    "cross_entropy",
    "grouped_matmul",
    "layer_norm",
    "linear",
    "matmul",
    "mla_decode",
    "paged_attention",
    "rms_norm",
    "rotary_embedding",
    "softmax",
    "swiglu",
    "varlen_attention",
]

append_to_cache = operation(_paged.append_to_cache)
attention = operation(_attention.attention)
conv2d = operation(_convolution.conv2d)
cross_entropy = operation(_softmax.cross_entropy)
grouped_matmul = operation(_grouped.grouped_matmul)
layer_norm = operation(_norms.layer_norm)
linear = operation(_matmul.linear)
matmul = operation(remembering(_matmul.matmul))
mla_decode = operation(_mla.mla_decode)
paged_attention = operation(_paged.paged_attention)
rms_norm = operation(_norms.rms_norm)
rotary_embedding = operation(_rotary.rotary_embedding)
softmax = operation(_softmax.softmax)
swiglu = operation(_activations.swiglu)
varlen_attention = operation(_attention.varlen_attention)
