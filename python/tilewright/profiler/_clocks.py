"""The ways to time calls. Each clears the cache before a call, and gives milliseconds."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from tilewright.language import _trace

Work = Callable[[], object]


class HostClock:
    def __init__(self, work: Work, cache_bytes: int) -> None:
        import numpy

        self._work = work
        self._cache = numpy.ones(cache_bytes // 8, "int64")

    def measure(self, count: int) -> list[float]:
        times = []
        for _ in range(count):
            self._cache += 1  # A plain fill may bypass the cache.
            start = time.perf_counter()
            self._work()
            times.append((time.perf_counter() - start) * 1e3)
        return times


class EventClock:
    """The time between two events on torch's current stream."""

    def __init__(self, work: Work, cache_bytes: int) -> None:
        import torch

        self._torch: Any = torch
        self._work = work
        self._cache = torch.empty(max(cache_bytes // 4, 1), dtype=torch.int32, device="cuda")

    def measure(self, count: int) -> list[float]:
        cuda = self._torch.cuda
        pairs = [[cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
        for start, end in pairs:
            self._cache.zero_()
            start.record()
            self._work()
            end.record()
        cuda.synchronize()
        return [start.elapsed_time(end) for start, end in pairs]


class GraphClock(EventClock):
    """Events around a captured call, which leaves out the host's share."""

    def __init__(self, work: Work, cache_bytes: int) -> None:
        super().__init__(work, cache_bytes)
        graph = self._torch.cuda.CUDAGraph()
        with self._torch.cuda.graph(graph):
            work()
        self._work = graph.replay


def split_trace(kernels: list[tuple[str, float]]) -> list[float]:
    """The time of each call, from the names and times of all kernels in the order they ran."""
    times: list[float] = []
    for name, duration in kernels:
        if "bitwise_not" in name and "short" in name:
            times.append(0.0)
        elif times:
            times[-1] += duration
    return times


class CuptiClock(EventClock):
    """The sum of the times that the GPU itself reports for a call's kernels and copies."""

    def trace(self, count: int) -> list[float]:
        torch = self._torch
        # An operation that programs hardly use clears the cache, and so divides the trace.
        marker = self._cache.view(torch.int16)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(count):
                marker.bitwise_not_()
                self._work()
            torch.cuda.synchronize()
        events = [
            event
            for event in profile.events()
            if event.device_type == torch.autograd.DeviceType.CUDA
            and not getattr(event, "is_user_annotation", False)
        ]
        events.sort(key=lambda event: event.time_range.start)
        if times := split_trace([(e.name, e.time_range.elapsed_us() / 1e3) for e in events]):
            return times
        _trace.warn("CUPTI reported nothing, so the calls are timed by events")
        return self.measure(count)


GPU_CLOCKS = {"event": EventClock, "cupti": CuptiClock, "cudagraph": GraphClock}


def choose(backend: str, device: Any, work: Work, cache_bytes: int) -> Any:
    """The clock "wall" clears no cache, and includes the wait for a GPU."""

    def finish() -> None:
        work()
        wait_for(device)

    if backend == "wall":
        return HostClock(finish, 0)
    return (GPU_CLOCKS[backend] if is_gpu(device) else HostClock)(work, cache_bytes)


def is_gpu(device: object) -> bool:
    """Whether to time on a GPU. With no device named, that is so once torch uses one."""
    if device is None:
        torch = sys.modules.get("torch")
        return torch is not None and bool(torch.cuda.is_initialized())
    kind = "cuda" if isinstance(device, int) else str(device).partition(":")[0]
    if kind not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'cpu' or a CUDA device, not {device!r}")
    return kind == "cuda"


@contextlib.contextmanager
def on_device(device: Any) -> Iterator[None]:
    if device is None or not is_gpu(device):
        yield
    else:
        import torch

        with torch.cuda.device(device):
            yield


def wait_for(device: Any) -> None:
    """Returns when the device is idle, and raises any error that its work ran into."""
    if is_gpu(device):
        sys.modules["torch"].cuda.synchronize(device)
