"""Ready kernels, written in the tile language. docs/ops.md describes them."""

from tilewright.ops import (
    _activations,
    _attention,
    _attention_backward,
    _convolutions,
    _mla,
    _norms,
    _paged,
    _products,
    _rotary,
    _softmax,
    _weights,
)
from tilewright.ops._dispatch import operation

__all__ = [
    "QuantizedWeight",
    "append_to_cache",
    "attention",
    "attention_backward",
    "conv2d",
    "conv2d_input_gradient",
    "conv2d_weight_gradient",
    "cross_entropy",
    "dequantize",
    "grouped_matmul",
    "layer_norm",
    "linear",
    "matmul",
    "mla_decode",
    "moe",
    "paged_attention",
    "quantize",
    "quantized_linear",
    "rms_norm",
    "rotary_embedding",
    "scaled_matmul",
    "softmax",
    "sparse_linear",
    "sparsify",
    "swiglu",
    "varlen_attention",
    "varlen_attention_backward",
]

append_to_cache = operation(_paged.append_to_cache)
attention = operation(_attention.attention)
attention_backward = operation(_attention_backward.attention_backward)
conv2d = operation(_convolutions.conv2d, is_native=True)
conv2d_input_gradient = operation(_convolutions.conv2d_input_gradient, is_native=True)
conv2d_weight_gradient = operation(_convolutions.conv2d_weight_gradient, is_native=True)
cross_entropy = operation(_softmax.cross_entropy)
dequantize = operation(_weights.dequantize, is_native=True)
grouped_matmul = operation(_products.grouped_matmul, is_native=True)
layer_norm = operation(_norms.layer_norm)
linear = operation(_products.linear, is_native=True)
matmul = operation(_products.matmul, is_native=True)
mla_decode = operation(_mla.mla_decode)
moe = operation(_products.moe, is_native=True)
paged_attention = operation(_paged.paged_attention)
quantized_linear = operation(_weights.quantized_linear, is_native=True)
rms_norm = operation(_norms.rms_norm)
rotary_embedding = operation(_rotary.rotary_embedding)
scaled_matmul = operation(_products.scaled_matmul, is_native=True)
softmax = operation(_softmax.softmax)
sparse_linear = operation(_products.sparse_linear, is_native=True)
sparsify = operation(_products.sparsify)
swiglu = operation(_activations.swiglu)
varlen_attention = operation(_attention.varlen_attention)
varlen_attention_backward = operation(_attention_backward.varlen_attention_backward)

QuantizedWeight = _weights.QuantizedWeight
quantize = _weights.quantize
