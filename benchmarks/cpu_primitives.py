"""tilewright.primitives on the CPU, beside NumPy. Both allocate their results."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from timing import Comparison, check, check_equal, compare, cpu_timer

from tilewright import primitives

ITEMS = 1 << 24


def positives(x: np.ndarray) -> np.ndarray:
    return x[x > 0]


def beside_numpy(rounds: int) -> Iterator[tuple[str, Comparison]]:
    random = np.random.default_rng(0)
    integers = random.integers(-(2**31), 2**31, ITEMS, dtype=np.int32)
    for x in (integers, random.standard_normal(ITEMS, dtype=np.float32)):
        cases = {
            "reduce": (partial(primitives.reduce, dtype=x.dtype), partial(np.sum, dtype=x.dtype)),
            "scan": (
                primitives.inclusive_scan,
                partial(np.cumsum, dtype=x.dtype),
            ),
            "select": (partial(primitives.select, predicate=lambda v: v > 0), positives),
            "stable sort": (primitives.sort, partial(np.sort, kind="stable")),
        }
        for name, (ours, peer) in cases.items():
            if x is not integers and name in ("reduce", "scan"):
                check(ours(x), peer(x, dtype=np.float64), 1e-4)
            else:
                check_equal(ours(x), peer(x))
            timer = cpu_timer(calls=1 if name == "stable sort" else 5)
            yield (
                f"{name}, 2^24 {x.dtype}",
                compare(partial(ours, x), partial(peer, x), timer, rounds),
            )
