"""Results whose length the device decides."""

from typing import Any


def _cut(result: Any, length: int) -> Any:
    if isinstance(result, tuple):
        return tuple(_cut(part, length) for part in result)
    if len(result) < length:
        raise ValueError(f"'out' has room for {len(result)} items, but there are {length}")
    return result[:length]


def settle(results: tuple[Any, ...], given_count: Any) -> Any:
    """The results, whose last is their count: whole if that was given, or else cut to it."""
    *arrays, count = results
    whole = arrays[0] if len(arrays) == 1 else tuple(arrays)
    return whole if given_count is not None else _cut(whole, int(count))
