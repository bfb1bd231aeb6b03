"""tilewright.primitives on a GPU, beside CUB and torch."""

from collections.abc import Iterator
from functools import partial

import cub
import torch
from timing import Comparison, Run, Timer, check, check_equal, compare, gpu_timer, wall_timer

from tilewright import primitives

Rows = Iterator[tuple[str, Comparison]]
DTYPES = {"int32": torch.int32, "float32": torch.float32}


def numbers(n: int, dtype: torch.dtype) -> torch.Tensor:
    """Half are positive. Integers are uniform in all their bits."""
    if dtype.is_floating_point:
        return torch.randn(n, device="cuda", dtype=dtype)
    return torch.randint(-(2**31), 2**31, (n,), device="cuda", dtype=dtype)


def check_sums(result: torch.Tensor, x: torch.Tensor) -> None:
    """Against torch's last running sums, as many as there are results."""
    sums = x.cumsum(0, dtype=torch.float64 if x.is_floating_point() else x.dtype)[-result.numel() :]
    if x.is_floating_point():
        check(result, sums, 1e-3)
    else:
        check_equal(result.flatten(), sums)


def calls_beside_cub(x: torch.Tensor) -> dict[str, tuple[Run, Run, Run]]:
    """Ours, CUB's, and a check of what either has written."""
    out, total = torch.empty_like(x), x.new_empty(())
    count = torch.empty((), dtype=torch.int64, device="cuda")
    values = torch.arange(len(x), dtype=torch.int32, device="cuda")
    moved = torch.empty_like(values)

    def case(name: str, ours: Run, result: torch.Tensor, verify: Run) -> tuple[Run, Run, Run]:
        def check_and_poison() -> None:
            verify()
            for array in (result, moved, count):
                array.fill_(77)

        return ours, cub.prepared(name, x, result, values, moved, count), check_and_poison

    cases = {
        "reduce": (partial(primitives.reduce, x, out=total), total, lambda: check_sums(total, x)),
        "scan": (partial(primitives.inclusive_scan, x, out=out), out, lambda: check_sums(out, x)),
        "select": (
            partial(primitives.select, x, lambda v: v > 0, out=out, count=count),
            out,
            lambda: check_equal(out[: int(count)], x[x > 0]),
        ),
        "sort": (partial(primitives.sort, x, out=out), out, lambda: check_equal(out, x.sort()[0])),
        "sort_pairs": (
            partial(primitives.sort_pairs, x, values, out=(out, moved)),
            out,
            lambda: check_equal(moved, x.argsort(stable=True)),
        ),
    }
    return {name: case(name, *parts) for name, parts in cases.items()}


def beside_cub(rounds: int) -> Rows:
    timer = gpu_timer(calls=10)
    for dtype_name, dtype in DTYPES.items():
        for name, (ours, peer, verify) in calls_beside_cub(numbers(1 << 28, dtype)).items():
            for run in (ours, peer):
                run()
                verify()
            yield f"{name}, 2^28 {dtype_name}", compare(ours, peer, timer, rounds)


def calls_beside_torch(x: torch.Tensor) -> dict[str, tuple[Run, Run]]:
    """Both allocate their results."""
    own = None if x.is_floating_point() else x.dtype  # Sums of integers would be int64.
    check_sums(primitives.reduce(x, dtype=own), x)
    check_sums(primitives.inclusive_scan(x), x)
    check_equal(primitives.select(x, lambda v: v > 0), x[x > 0])
    check_equal(primitives.sort(x), x.sort()[0])
    places = primitives.counting()
    check_equal(primitives.sort_pairs(x, places)[1], x.argsort(stable=True))
    return {
        "reduce": (lambda: primitives.reduce(x, dtype=own), lambda: torch.sum(x, dtype=x.dtype)),
        "scan": (
            lambda: primitives.inclusive_scan(x),
            lambda: torch.cumsum(x, 0, dtype=x.dtype),
        ),
        "select": (lambda: primitives.select(x, lambda v: v > 0), lambda: x[x > 0]),
        "sort with indices": (
            lambda: primitives.sort_pairs(x, places),
            lambda: torch.sort(x, stable=True),
        ),
    }


def beside_torch(timer: Timer, rounds: int) -> Rows:
    for power in (12, 20):
        for dtype_name, dtype in DTYPES.items():
            for name, (ours, peer) in calls_beside_torch(numbers(1 << power, dtype)).items():
                yield f"{name}, 2^{power} {dtype_name}", compare(ours, peer, timer, rounds)


def small_calls(rounds: int) -> Rows:
    return beside_torch(wall_timer(torch.cuda.synchronize), rounds)


def small_kernels(rounds: int) -> Rows:
    return beside_torch(gpu_timer(), rounds)


def top_k(rounds: int) -> Rows:
    timers = {"device": gpu_timer(), "wall": wall_timer(torch.cuda.synchronize)}
    for dtype in (torch.float32, torch.bfloat16):
        for rows in (1, 64):
            logits = torch.randn(rows, 151936, device="cuda", dtype=dtype)
            ours, peer = (partial(f, logits, 50) for f in (primitives.top_k, torch.topk))
            for found, right in zip(ours(), logits.sort(descending=True, stable=True), strict=True):
                check_equal(found, right[:, :50])
            for clock, timer in timers.items():
                label = f"{rows} x 151936 {str(dtype).removeprefix('torch.')}, {clock} time"
                yield label, compare(ours, peer, timer, rounds)
