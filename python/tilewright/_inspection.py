"""Gathering a program's kernels without compiling or running them, for the commands that look."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from tilewright import _native

if TYPE_CHECKING:
    from tilewright.language._programs import PrimFunc


@dataclasses.dataclass
class Subject:
    """A traced function, and how the program would compile it."""

    func: PrimFunc
    outputs: list[int]
    options: _native.Options


subjects: dict[PrimFunc, Subject] | None = None
"""While this is set, what is traced or compiled is added to it, and calls do nothing."""


def note(func: PrimFunc, outputs: list[int], options: _native.Options) -> None:
    if subjects is not None:
        options.only_inspects = True
        subjects[func] = Subject(func, outputs, options)
