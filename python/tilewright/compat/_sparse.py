"""`tilelang.cuda.intrinsics.sparse_layout`: the sizes that `T.gemm_sp` expects."""

from typing import Any

from tilewright.language import dtype

__all__ = ["GROUP_CONFIG", "get_e_factor", "get_e_replicate_factor"]

GROUP_CONFIG = {
    dtype(name): (1, 2) if name == "float32" else (2, 4)
    for name in ("float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int8", "uint8")
}
"""How many terms are kept, and of how many."""


def get_e_factor(a_dtype: Any, meta_dtype: Any) -> int:
    """How many terms one integer of metadata stands for."""
    return dtype(meta_dtype).bits // 4 * GROUP_CONFIG[dtype(a_dtype)][1]


def get_e_replicate_factor(a_dtype: Any) -> int:
    """Among so many pairs of lanes an instruction selects its metadata."""
    return min(dtype(a_dtype).bits // 8, 2)
