"""The rules of all operators. Each module enters its own."""

from tilewright.backend import (  # noqa: F401
    _attention,
    _indexing,
    _pointwise,
    _pooling,
    _products,
    _random,
    _reductions,
    _views,
)
from tilewright.backend._arrays import RULES

__all__ = ["RULES"]
