"""Teams of ranks, and which of them is the current one."""

from __future__ import annotations

import operator
import threading
from collections.abc import Iterable
from typing import Any

from tilewright._native import comm as _native
from tilewright.comm._mailboxes import Mailboxes
from tilewright.comm._memory import Place, allocate


class Team:
    """Some ranks, numbered from 0. Within `with team:`, kernels and collectives are among them."""

    __module__ = "tilewright.comm"

    def __init__(self, team: _native.Team, place: Place) -> None:
        """Private: teams come from `init` and `split`."""
        self._team, self._place = team, place
        # All ranks of the world allocate alike, so a smaller team has room to spare.
        self._room = max(map(int, team.agree("the making of a team", str(team.size))))
        self._mailboxes = Mailboxes(place, self._room, self._zeros)

    @property
    def rank(self) -> int:
        return self._team.rank

    @property
    def size(self) -> int:
        return self._team.size

    @property
    def device(self) -> str:
        """Where this rank's tensors belong, as torch names it."""
        return "cpu" if self._place.is_simulated else self._place.device

    @property
    def is_mapped(self) -> bool:
        """Whether kernels reach the other ranks by loads and stores, and not through a library."""
        return self._team.is_mapped

    def split(self, color: int, key: int = 0) -> Team:
        """The team of this one's ranks that give the same color, in the order of their keys.

        All ranks of the world must split together, each its own team.
        """
        return Team(self._team.split(operator.index(color), operator.index(key)), self._place)

    def __repr__(self) -> str:
        return f"<rank {self.rank} of a team of {self.size}, on {self._place.device}>"

    def __enter__(self) -> Team:
        _entered.teams.append(self)
        _native.set_for_thread(self._team)
        return self

    def __exit__(self, *_: object) -> None:
        _entered.teams.pop()
        _native.set_for_thread(_entered.teams[-1]._team if _entered.teams else None)

    def _zeros(self, shape: int | Iterable[int], dtype: Any) -> Any:
        return allocate(self._team, self._place, shape, dtype)


class _Entered(threading.local):
    def __init__(self) -> None:
        self.teams: list[Team] = []


_entered = _Entered()
worlds: list[Team] = []
"""The team of all ranks, once this process is one."""


def team() -> Team:
    """The current team: that of the innermost `with`, or else that of all ranks."""
    if not (teams := _entered.teams or worlds):
        raise RuntimeError(
            "communication has not been started; call tw.comm.init, or use tw.comm.simulate"
        )
    teams[-1]._team.require_open()
    return teams[-1]


def rank() -> int:
    """This rank's number in the current team."""
    return team().rank


def size() -> int:
    """The number of ranks in the current team."""
    return team().size


def zeros(shape: int | Iterable[int], dtype: Any = "float32") -> Any:
    """A symmetric tensor: NumPy's, or torch's on a GPU. All ranks of the world must ask alike."""
    return team()._zeros(shape, dtype)


def barrier() -> None:
    """Waits on the host for all ranks of the world, and for their kernels."""
    team()._team.barrier()
