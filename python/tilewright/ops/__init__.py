"""Ready kernels, written in the tile language. docs/ops.md describes them."""

from tilewright.ops import (
    _attention,
    _attention_calls,
    _convolutions,
    _paged,
    _products,
    _rows,
    _scoring,
    _weights,
)
from tilewright.ops._dispatch import operation

__all__ = [
    "BlockMask",
    "QuantizedWeight",
    "add_layer_norm",
    "add_rms_norm",
    "append_to_cache",
    "attention",
    "attention_backward",
    "block_mask",
    "conv2d",
    "conv2d_input_gradient",
    "conv2d_weight_gradient",
    "cross_entropy",
    "dequantize",
    "gated_activation",
    "grouped_matmul",
    "layer_norm",
    "linear",
    "linear_cross_entropy",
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

add_layer_norm = operation(_rows.add_layer_norm, is_native=True)
add_rms_norm = operation(_rows.add_rms_norm, is_native=True)
append_to_cache = operation(_attention_calls.append_to_cache)
conv2d = operation(_convolutions.conv2d, is_native=True)
conv2d_input_gradient = operation(_convolutions.conv2d_input_gradient, is_native=True)
conv2d_weight_gradient = operation(_convolutions.conv2d_weight_gradient, is_native=True)
cross_entropy = operation(_rows.cross_entropy, is_native=True)
dequantize = operation(_weights.dequantize, is_native=True)
gated_activation = operation(_rows.gated_activation, is_native=True)
grouped_matmul = operation(_products.grouped_matmul, is_native=True)
layer_norm = operation(_rows.layer_norm, is_native=True)
linear = operation(_products.linear, is_native=True)
linear_cross_entropy = operation(_rows.linear_cross_entropy, is_native=True)
matmul = operation(_products.matmul, is_native=True)
mla_decode = operation(_attention_calls.mla_decode, is_native=True)
moe = operation(_products.moe, is_native=True)
quantized_linear = operation(_weights.quantized_linear, is_native=True)
rms_norm = operation(_rows.rms_norm, is_native=True)
rotary_embedding = operation(_rows.rotary_embedding, is_native=True)
scaled_matmul = operation(_products.scaled_matmul, is_native=True)
softmax = operation(_rows.softmax, is_native=True)
sparse_linear = operation(_products.sparse_linear, is_native=True)
sparsify = operation(_products.sparsify)
swiglu = operation(_rows.swiglu, is_native=True)

# These trace their functions first, and then call such operations.
attention = _attention.attention
attention_backward = _attention.attention_backward
block_mask = _attention.block_mask
paged_attention = _paged.paged_attention
varlen_attention = _attention.varlen_attention
varlen_attention_backward = _attention.varlen_attention_backward

BlockMask = _scoring.BlockMask
QuantizedWeight = _weights.QuantizedWeight
quantize = _weights.quantize
