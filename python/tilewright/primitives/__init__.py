"""Reductions, scans, sorts and selections of whole arrays. docs/primitives.md describes them."""

from tilewright.primitives._folds import (
    argmax,
    argmin,
    exclusive_scan,
    inclusive_scan,
    reduce,
    reduce_by_key,
    run_length_encode,
    segmented_reduce,
    transform_reduce,
)
from tilewright.primitives._lookups import bincount, histogram, lower_bound, transform, upper_bound
from tilewright.primitives._scratch import scratch_bytes
from tilewright.primitives._selections import partition, select, unique, unique_by_key
from tilewright.primitives._sequences import Sequence, constant, counting, mapped, permuted
from tilewright.primitives._sorts import argsort, sort, sort_pairs, top_k

__all__ = [
    "Sequence",
    "argmax",
    "argmin",
    "argsort",
    "bincount",
    "constant",
    "counting",
    "exclusive_scan",
    "histogram",
    "inclusive_scan",
    "lower_bound",
    "mapped",
    "partition",
    "permuted",
    "reduce",
    "reduce_by_key",
    "run_length_encode",
    "scratch_bytes",
    "segmented_reduce",
    "select",
    "sort",
    "sort_pairs",
    "top_k",
    "transform",
    "transform_reduce",
    "unique",
    "unique_by_key",
    "upper_bound",
]
