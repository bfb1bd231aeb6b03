"""The rules of all operators. Each module enters its own."""

from tilewright.backend._arrays import RULES

__all__ = ["RULES"]
