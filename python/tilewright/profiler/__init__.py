"""Timing functions, and checking and timing kernels on made-up inputs."""

from tilewright.profiler._bench import do_bench
from tilewright.profiler._profiler import Profiler

__all__ = ["Profiler", "do_bench"]
