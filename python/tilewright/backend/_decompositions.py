"""The operators that torch should spell out in others, before they are translated."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from tilewright.backend._rules import RULES

aten = torch.ops.aten

_WANTED = """
    _adaptive_avg_pool2d _batch_norm_no_update _batch_norm_with_update
    _batch_norm_with_update_functional _native_batch_norm_legit _native_batch_norm_legit_functional
    addmv batch_norm_backward grid_sampler_2d linalg_vector_norm native_batch_norm native_group_norm
    upsample_bicubic2d upsample_bilinear2d upsample_nearest1d upsample_nearest2d upsample_nearest3d
"""
# Their own kernels are faster, or more accurate, than their spellings.
_UNWANTED = """
    _scaled_dot_product_flash_attention_for_cpu _euclidean_dist col2im isin linalg_cross mvlgamma
    special_log_ndtr take
"""


_FOR_EACH = """
    abs add addcdiv addcmul clamp_max clamp_min copy div exp lerp log mul neg pow reciprocal rsqrt
    sigmoid sign sqrt sub
"""


def _one_by_one(name: str, *arguments: Any, **named: Any) -> Any:
    """An optimiser's operator on lists of tensors."""
    lists = [x for x in arguments if isinstance(x, list | tuple)]
    if name.startswith("addc") and torch.is_tensor(arguments[-1]):
        return NotImplemented
    made = []
    for i in range(len(lists[0])):
        own = [x[i] if isinstance(x, list | tuple) else x for x in arguments]
        if name.startswith("addc") and len(own) == 4:
            named["value"] = own.pop()
        made.append(getattr(aten, name)(*own, **named))
    return made


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = {
        **core_aten_decompositions(),
        **get_decompositions([getattr(aten, name) for name in _WANTED.split()]),
    }
    for name in _FOR_EACH.split():
        packet = getattr(aten, f"_foreach_{name}")
        kinds = (kind for kind in packet.overloads() if not kind.endswith("out"))
        table |= {getattr(packet, kind): functools.partial(_one_by_one, name) for kind in kinds}
    unwanted = {getattr(aten, name) for name in _UNWANTED.split()}
    return {
        op: rule
        for op, rule in table.items()
        if op not in RULES and op.overloadpacket not in unwanted
    }
