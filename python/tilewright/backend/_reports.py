"""What the back end has made of a graph."""

from collections import Counter
from typing import NamedTuple


class Kernel(NamedTuple):
    name: str
    """The operators that it computes."""
    seconds: float
    """As the cost model predicts."""


class Report(NamedTuple):
    kernels: list[Kernel]
    foreign: Counter[str]
    """The operators that run as torch's own, and how often."""

    def __str__(self) -> str:
        total = sum(kernel.seconds for kernel in self.kernels)
        lines = [f"{len(self.kernels)} kernels, predicted to take {total * 1e6:,.1f} us"]
        for (name, seconds), count in Counter(self.kernels).items():
            lines.append(f"{count:5} x {seconds * 1e6:10,.1f} us  {name}")
        if self.foreign:
            lines.append("Left to torch:")
            lines += [f"{count:5} x {name}" for name, count in self.foreign.most_common()]
        return "\n".join(lines)
