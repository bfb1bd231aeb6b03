"""Ready kernels, written in the tile language. docs/ops.md describes them."""

from tilewright.ops._attention import attention, varlen_attention
from tilewright.ops._matmul import linear, matmul
from tilewright.ops._mla import mla_decode
from tilewright.ops._norms import layer_norm, rms_norm
from tilewright.ops._paged import append_to_cache, paged_attention
from tilewright.ops._rotary import rotary_embedding
from tilewright.ops._softmax import cross_entropy, softmax
from tilewright.ops._swiglu import swiglu

__all__ = [
    "append_to_cache",
    "attention",
    "cross_entropy",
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
