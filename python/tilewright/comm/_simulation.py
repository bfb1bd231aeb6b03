"""Several ranks in one process."""

import operator
import threading
from collections.abc import Callable
from typing import TypeVar

from tilewright import _native
from tilewright.comm._machines import Machine
from tilewright.comm._memory import Place
from tilewright.comm._teams import Team

Result = TypeVar("Result")

_MOST_RANKS, _UNITS = 256, 3


def simulate(
    function: Callable[[], Result], ranks: int, *, seed: int = 0, mapped: bool = False
) -> list[Result]:
    """Calls `function` as each of so many ranks, and returns what each has returned.

    Their kernels run in the GPU simulator, which raises `KernelFault` at a race or a deadlock. The
    seed decides the order of ranks and of messages. With `mapped`, ranks reach each other by loads
    and stores, as on one machine, which hides some faults.
    """
    if not 1 <= operator.index(ranks) <= _MOST_RANKS:
        raise ValueError(f"ranks must be from 1 to {_MOST_RANKS}, but is {ranks}")
    if not 0 <= operator.index(seed) < 2**64:
        raise ValueError(f"seed must be from 0 to 2**64 - 1, but is {seed}")
    if _native.comm.is_simulating():
        raise RuntimeError("a simulated rank cannot start another simulation")
    simulation = _native.comm.Simulation(ranks, seed)
    place = Place("sim", Machine(_native.resolve_target("sim").partition("=")[2], _UNITS))
    results: dict[int, Result] = {}
    errors: list[BaseException] = []

    def run(rank: int) -> None:
        simulation.enter(rank)
        try:
            with Team(simulation.start(bool(mapped)), place):
                results[rank] = function()
        except BaseException as error:
            errors.append(error)
        simulation.leave(rank not in results)

    threads = [threading.Thread(target=run, args=(rank,), daemon=True) for rank in range(ranks)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]  # The others have only been ended by it.
    return [results[rank] for rank in range(ranks)]
