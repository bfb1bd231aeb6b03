"""The symmetric memory through which a team's collectives go."""

from collections.abc import Callable
from typing import Any

from tilewright._arrays import detached
from tilewright.comm._memory import Place, retyped
from tilewright.math import next_power_of_2

TAGS = 1 << 16
"""A flag holds the number of a step times this, and a tag that says which collective it is of."""


class Mailboxes:
    """Each block of a collective has its own slots, and counts its own steps.

    In a step it hears, at first hand or not, from that block of every other rank. So no rank is
    ever two steps ahead, and two sets of slots and flags, taken in turns, need no handshake.
    """

    def __init__(self, place: Place, ranks: int, zeros: Callable[[Any, str], Any]) -> None:
        if place.is_simulated:
            self.blocks, self.slot_bytes, self.threads = 2, 512, 32
        elif place.machine.is_gpu:
            blocks = min(max(256 // ranks, 4), 64, place.machine.units)
            self.blocks, self.slot_bytes, self.threads = blocks, 32 << 10, 256
        else:
            self.blocks, self.threads = min(place.machine.units, 8), 1
            self.slot_bytes = max(
                (2 << 20) // next_power_of_2(max(ranks * self.blocks, 2)), 128 << 10
            )
        self.tile_bytes = min(self.slot_bytes, 128 << 10)
        self._slots = zeros((self.blocks, 2, ranks, self.slot_bytes), "uint8")
        self._flags = zeros((self.blocks, 2, ranks), "int64")
        self._steps = zeros(self.blocks, "int64")
        self.nothing = zeros((1, 1), "int32")
        self._typed: dict[str, Any] = {}

    def arguments(self, dtype: str) -> tuple[Any, Any, Any]:
        if dtype not in self._typed:
            self._typed[dtype] = retyped(self._slots, dtype)
        return detached(self._typed[dtype]), self._flags, self._steps
