"""What the cost models know of the machine on which a call will run."""

from typing import NamedTuple


class Machine(NamedTuple):
    arch: str
    units: int
    """SMs of a GPU, or threads of a CPU."""
    target: str | None = None
    """The target that the settings name, if they name one."""

    @property
    def is_gpu(self) -> bool:
        return self.arch.startswith(("sm_", "gfx"))

    @property
    def has_wgmma(self) -> bool:
        return self.arch == "sm_90a"
