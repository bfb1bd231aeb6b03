"""Helpers for choosing sizes on the host."""

__all__ = ["cdiv", "next_power_of_2"]


def cdiv(a: int, b: int) -> int:
    """`a / b`, rounded up."""
    return -(-a // b)


def next_power_of_2(x: int) -> int:
    """The least power of two that is at least `x`; as in TileLang, 2 for 0."""
    return 1 << (x - 1).bit_length()
