"""Joining a job, and leaving it."""

import atexit
import itertools
import os
import sys
from collections.abc import Callable

from tilewright import _devices, _native, _settings
from tilewright.comm import _teams
from tilewright.comm._machines import Machine
from tilewright.comm._memory import Place
from tilewright.comm._teams import Team

_LOCAL_RANKS = "LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"


def _number(*names: str) -> int | None:
    """The value of the first of these variables that the launcher has set."""
    return next((int(os.environ[name]) for name in names if os.environ.get(name)), None)


def _under_mpirun() -> bool:
    """Not if that, or srun, has only started torchrun."""
    is_set = _number("OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "MPI_LOCALNRANKS") is not None
    return is_set and "TORCHELASTIC_RUN_ID" not in os.environ


def _gathering_through_torch(rank: int, size: int) -> Callable[[bytes], list[bytes]]:
    import datetime

    import torch.distributed as distributed

    if distributed.is_initialized():
        shared = distributed.distributed_c10d._get_default_store()
    else:
        shared = next(distributed.rendezvous("env://"))[0]
    restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    store, rounds = distributed.PrefixStore(f"tilewright/{restarts}", shared), itertools.count()

    def gather(own: bytes) -> list[bytes]:
        number = next(rounds)
        keys = [f"{number}/{other}" for other in range(size)]
        store.set(keys[rank], own)
        store.wait(keys, datetime.timedelta(days=30))  # The watchdog keeps the time.
        return [bytes(store.get(key)) for key in keys]

    return gather


def _start_on_gpu(ordinal: int) -> _native.comm.Team:
    import torch

    torch.cuda.set_device(ordinal)
    if _under_mpirun():
        return _native.comm.start_by_mpi(ordinal)
    rank, size = _number("RANK") or 0, _number("WORLD_SIZE") or 1
    gather = _gathering_through_torch(rank, size) if size > 1 else lambda own: [own]
    return _native.comm.start_by_gathering(ordinal, rank, size, gather)


def _start_on_cpu() -> _native.comm.Team:
    if not _under_mpirun() and (_number("WORLD_SIZE") or 1) > 1:
        raise RuntimeError("ranks on CPUs communicate through MPI, so start them with mpirun")
    return _native.comm.start_on_cpu()


def _own_device(device: object) -> str:
    name = _devices.usual_target().partition(" ")[0] if device is None else str(device)
    kind, has_ordinal, ordinal = name.partition(":")
    if name == "cpu":
        return name
    if kind != "cuda" or (has_ordinal and not ordinal.isdecimal()):
        advice = "; tw.comm.simulate runs ranks in the simulator" if kind == "sim" else ""
        raise ValueError(f"the device is 'cpu', 'cuda' or 'cuda:N', not {name!r}{advice}")
    _native.current_gpu()  # Without a GPU, this says why.
    local = _number(*_LOCAL_RANKS) or 0
    return name if has_ordinal else f"cuda:{local % _native.gpu_count()}"


def _units(device: str) -> int:
    if device != "cpu":
        return _devices.gpu().multiprocessors
    share = (os.cpu_count() or 1) // (_number("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS") or 1)
    return _native.cpu_threads() or max(min(share, _devices.usable_cpus()), 1)


def init(device: object = None) -> Team:
    """Joins the ranks that mpirun or torchrun has started, and returns the team of all.

    The device is "cpu", "cuda:N", or "cuda" for the GPU of this rank's number on its machine. The
    default is a GPU if there is one. Without a launcher, this process is the only rank.
    """
    if _native.comm.is_simulating():
        return _teams.team()
    if _teams.worlds:
        world = _teams.worlds[0]
        world._team.require_open()
        if device is not None and not world.device.startswith(str(device)):
            raise ValueError(f"this rank is on {world.device} already")
        return world

    own = _own_device(device)
    _settings.share_package_folders()
    ranks = _start_on_cpu() if own == "cpu" else _start_on_gpu(int(own.partition(":")[2]))
    units = min(map(int, ranks.agree("the start", str(_units(own)))))
    arch = _native.resolve_target(own.partition(":")[0]).partition("=")[2]
    _teams.worlds.append(Team(ranks, Place(own, Machine(arch, units))))
    _native.comm.set_for_process(ranks)
    atexit.register(_leave, ranks, os.getpid())
    return _teams.worlds[0]


def shutdown() -> None:
    """Waits for all ranks, and ends communication. Symmetric tensors keep their values.

    A process that ends normally does this by itself.
    """
    if _native.comm.is_simulating():
        _teams.barrier()
    elif _teams.worlds:
        _teams.worlds[0]._team.shut_down()


def _leave(ranks: _native.comm.Team, process: int) -> None:
    """A rank that has failed waits for nobody, so that its launcher ends the others."""
    if process != os.getpid():
        return
    if hasattr(sys, "last_value") and not hasattr(sys, "ps1"):
        ranks.abandon()
    try:
        ranks.shut_down()
        ranks.close()
    except RuntimeError as error:
        _native.comm.end_job(str(error))
