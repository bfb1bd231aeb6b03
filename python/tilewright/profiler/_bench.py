"""`do_bench`: how often to call a function, and what to make of the times."""

import statistics
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

from tilewright.profiler import _clocks

_MODES: dict[str, Callable[[list[float]], float]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
}
_TRIAL_CALLS = 5
BACKENDS = [*_clocks.GPU_CLOCKS, "wall"]


def require_one_of(name: str, value: str, known: Collection[str]) -> None:
    if value not in known:
        raise ValueError(f"{name} must be one of {', '.join(known)}, not {value!r}")


def require_not_negative(**values: float) -> None:
    for name, value in values.items():
        if not value >= 0:
            raise ValueError(f"{name} must not be negative, but is {value}")


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    _n_warmup: int = 0,
    _n_repeat: int = 0,
    quantiles: Sequence[float] | None = None,
    backend: str = "event",
    return_mode: str = "mean",
    device: Any = None,
    cache_size: int = 256,
    early_stop_baseline: float | None = None,
    *,
    fast_flush: bool = True,
) -> Any:
    """The time that `fn()` takes, in milliseconds; for several `quantiles`, a list of them.

    `warmup` and `rep` are budgets in milliseconds, unless `_n_warmup` and `_n_repeat` give counts.
    `cache_size` megabytes are overwritten before each call. If a first estimate exceeds
    `early_stop_baseline`, that estimate is the result. `fast_flush` has no effect.
    """
    require_one_of("backend", backend, BACKENDS)
    require_one_of("return_mode", return_mode, _MODES)
    require_not_negative(
        warmup=warmup, rep=rep, _n_warmup=_n_warmup, _n_repeat=_n_repeat, cache_size=cache_size
    )
    if quantiles is not None and not all(0 <= q <= 1 for q in quantiles):
        raise ValueError(f"quantiles must be from 0 to 1, but are {quantiles}")

    with _clocks.on_device(device):
        fn()
        _clocks.wait_for(device)
        clock = _clocks.choose(backend, device, fn, int(cache_size * 2**20))

        start = time.perf_counter()
        times = clock.measure(_TRIAL_CALLS)
        per_call = (time.perf_counter() - start) * 1e3 / _TRIAL_CALLS
        if early_stop_baseline is None or statistics.median(times) <= early_stop_baseline:
            clock.measure(_n_warmup or int(warmup / per_call))
            count = _n_repeat or max(int(rep / per_call), _TRIAL_CALLS)
            # Tracing is slow to start, so only the calls that count are traced.
            times = (clock.trace if isinstance(clock, _clocks.CuptiClock) else clock.measure)(count)

    if quantiles is None:
        return _MODES[return_mode](times)
    import numpy

    values = numpy.quantile(times, quantiles).tolist()
    return values[0] if len(values) == 1 else values
