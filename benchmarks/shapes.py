"""Random shapes of products, in the three forms that training a linear layer takes."""

import random
from collections.abc import Iterator
from typing import NamedTuple

FORMS = "A B^T", "A B", "A^T B"
"""Those of the layer, of its input's gradient, and of its weight's, whose K is the tokens."""


class Shape(NamedTuple):
    m: int
    n: int
    k: int
    form: str


def random_shapes(seed: int) -> Iterator[Shape]:
    """From 1 to 16,384 tokens. Half are ragged, and none takes much over a millisecond."""
    draw = random.Random(seed)

    def size(least: int, most: int, unit: int) -> int:
        return round(least * (most / least) ** draw.random() / unit) * unit

    while True:
        form, is_ragged = draw.choice(FORMS), draw.random() < 0.5
        tokens = size(draw.choice((1, 64)), 16384, 1)
        tokens = tokens if is_ragged or tokens < 64 else round(tokens / 64) * 64
        n, k = (size(draw.choice((64, 512)), 32768, 8 if is_ragged else 64) for _ in "nk")
        if tokens * n * k <= 2**38 and n * max(tokens, k) <= 2**28:
            yield Shape(n, k, tokens, form) if form == "A^T B" else Shape(tokens, n, k, form)
