"""Gathering a program's kernels without compiling or running them, for the commands that look."""

from __future__ import annotations

import dataclasses
from typing import Any

from tilewright import _native


@dataclasses.dataclass
class Subject:
    """A traced function, and how the program would compile it."""

    func: Any  # A PrimFunc. The tracer, which defines that, reports to this module.
    outputs: list[int]
    options: _native.Options


subjects: dict[object, Subject] | None = None
"""While this is set, what is traced or compiled is added to it, and calls do nothing."""


def note(func: object, outputs: list[int], options: _native.Options) -> None:
    if subjects is not None:
        options.only_inspects = True
        subjects[func] = Subject(func, outputs, options)
