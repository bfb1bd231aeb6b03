"""A valid random program of tiles for each seed."""

import contextlib
import itertools

from fuzz.idioms import Writer
from fuzz.main_loops import MainLoopWriter
from fuzz.meaning import meaning
from fuzz.memory import Invalid

_MOST_SHARED_BYTES = 96 * 1024
_MOST_LINES = 70


def generate(seed, number=None):
    """Every fourth, by its number among a campaign's, is one loop of products.

    The few drafts that are too large, or might round, are thrown away.
    """
    for attempt in itertools.count():
        writer = (MainLoopWriter if (seed if number is None else number) % 4 == 3 else Writer)(
            f"{seed}/{attempt}"
        )
        program = writer.write()
        if writer.shared_bytes <= _MOST_SHARED_BYTES and len(writer.lines) <= _MOST_LINES:
            with contextlib.suppress(Invalid):
                meaning(program.source)
                return program
    raise AssertionError
