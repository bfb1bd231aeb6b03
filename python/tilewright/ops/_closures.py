"""Lets traced values index the NumPy arrays that a function holds, which NumPy itself refuses."""

import copy
import functools
import types
from typing import Any

import numpy

from tilewright.ops._formulas import Indexable

_DEEPEST = 6


def _names_in(code: types.CodeType) -> set[str]:
    inner = (_names_in(c) for c in code.co_consts if isinstance(c, types.CodeType))
    return set(code.co_names).union(*inner)


def with_indexable_arrays(value: Any, depth: int = _DEEPEST) -> Any:
    """A copy in which such views stand for all arrays within so many steps, or else the value."""
    if type(value) is numpy.ndarray:
        view = value.view(Indexable)
        view.original = value
        return view
    if isinstance(value, types.CellType) and value != types.CellType():
        held = with_indexable_arrays(value.cell_contents, depth)
        return value if held is value.cell_contents else types.CellType(held)
    if depth == 0 or isinstance(value, type | types.ModuleType):
        return value
    changed = False

    def see(part: Any) -> Any:
        nonlocal changed
        seen = with_indexable_arrays(part, depth - 1)
        changed |= seen is not part
        return seen

    def see_all(named: dict[Any, Any]) -> dict[Any, Any]:
        return {name: see(part) for name, part in named.items()}

    made: Any = value
    if isinstance(value, types.FunctionType):
        scope = value.__globals__
        used = see_all({name: scope[name] for name in _names_in(value.__code__) & scope.keys()})
        cells = tuple(map(see, value.__closure__ or ()))
        defaults = tuple(map(see, value.__defaults__ or ()))
        made = types.FunctionType(value.__code__, scope | used, None, defaults, cells)
        made.__kwdefaults__ = see_all(value.__kwdefaults__ or {})
    elif isinstance(value, types.MethodType):
        made = types.MethodType(see(value.__func__), see(value.__self__))
    elif isinstance(value, functools.partial):
        made = functools.partial(see(value.func), *map(see, value.args), **see_all(value.keywords))
    elif type(value) in (tuple, list):
        made = type(value)(map(see, value))
    elif type(value) is dict:
        made = see_all(value)
    elif isinstance(getattr(value, "__dict__", None), dict):
        attributes = see_all(vars(value))
        if changed:
            made = copy.copy(value)
            vars(made).update(attributes)
    return made if changed else value
