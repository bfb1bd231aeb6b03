"""What the cost models know of the machine on which a call will run."""

import functools
import os
from typing import Any, NamedTuple

from tilewright import _devices, _native
from tilewright._arrays import is_torch

_SIMULATED_SMS = 4
_CPU_TILE_BYTES = 99 << 10


class Machine(NamedTuple):
    arch: str
    units: int
    """SMs of a GPU, or threads of a CPU."""
    target: str | None = None
    """The target that the settings name, if they name one."""
    is_batch_invariant: bool = False
    """The order of a row's sums must not depend on the other rows, nor on their number."""

    @property
    def is_gpu(self) -> bool:
        return self.arch.startswith(("sm_", "gfx"))

    @property
    def has_wgmma(self) -> bool:
        return self.arch == "sm_90a"

    @property
    def shared_bytes(self) -> int:
        return _native.shared_bytes(self.arch) if self.is_gpu else _CPU_TILE_BYTES


def machine_for(tensor: Any) -> Machine:
    """Follows the rule by which a kernel without a target finds one."""
    ordinal = tensor.get_device() if is_torch(tensor) and tensor.is_cuda else None
    switch = os.environ.get("TILEWRIGHT_BATCH_INVARIANT", "")
    return _machine(ordinal, _native.comm.is_simulating(), _native.target_variables(), switch)


@functools.cache
def _machine(ordinal: int | None, is_simulated: bool, settings: bytes, switch: str) -> Machine:
    """`settings` only keys the cache: the compiler reads and checks the variables for itself."""
    named = _native.default_target() or ("sim" if is_simulated else None)
    target = _native.resolve_target(named or ("cpu" if ordinal is None else "cuda"), gpu=ordinal)
    kind, _, arch = target.partition(" -arch=")
    units = _SIMULATED_SMS
    if kind == "cpu":
        units = _devices.cpu_threads()
    elif kind == "cuda" and _native.has_gpu():
        units = _devices.gpu(ordinal).multiprocessors
    return Machine(arch, units, named, switch.lower() in ("1", "true", "yes", "on"))
