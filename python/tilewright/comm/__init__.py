"""Many GPUs and many machines: ranks, symmetric tensors and collectives. See docs/comm.md."""

from tilewright.comm._collectives import (
    all_gather,
    all_reduce,
    all_to_all,
    broadcast,
    reduce_scatter,
)
from tilewright.comm._experts import Experts
from tilewright.comm._gemms import GatherMatmul, MatmulScatter
from tilewright.comm._simulation import simulate
from tilewright.comm._startup import init, shutdown
from tilewright.comm._teams import Team, barrier, rank, size, team, zeros

__all__ = [
    "Experts",
    "GatherMatmul",
    "MatmulScatter",
    "Team",
    "all_gather",
    "all_reduce",
    "all_to_all",
    "barrier",
    "broadcast",
    "init",
    "rank",
    "reduce_scatter",
    "shutdown",
    "simulate",
    "size",
    "team",
    "zeros",
]
