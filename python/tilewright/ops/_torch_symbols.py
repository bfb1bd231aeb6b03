"""Lets Dynamo follow a traced function, by showing it the symbols as tensors.

It knows every operator on a tensor. On other objects it lacks `~`, comparisons with a dynamic size,
and several indices in one bracket.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilewright.ops._formulas import Indexed, Symbol, trace_among


class _Disguises(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Tensors that only have the dtype and the device of the values that they stand for."""

    def __init__(self) -> None:
        self._hidden: dict[torch.Tensor, Symbol | Indexed] = {}

    def hide(self, value: Symbol | Indexed) -> torch.Tensor:
        dtype = value.dtype if isinstance(value, Symbol) else None
        disguise = torch.empty((), dtype=dtype, device=value.trace.operand.device)
        self._hidden[disguise] = value
        return disguise

    def reveal(self, value: Any) -> Any:
        if isinstance(value, tuple | list):
            return [self.reveal(part) for part in value]
        return self._hidden.get(value, value) if isinstance(value, torch.Tensor) else value

    def __torch_function__(self, function: Any, _: Any, args: Any = (), named: Any = None) -> Any:
        values = self.reveal(args)
        by_name = {key: self.reveal(value) for key, value in (named or {}).items()}
        if trace_among([*values, *by_name.values()]) is None or function.__name__ == "__get__":
            return function(*args, **(named or {}))
        return self.hide(Symbol.__torch_function__(function, (), values, by_name))


def call_in_disguise(function: Callable[..., Any], symbols: Sequence[Symbol]) -> Any:
    disguises = _Disguises()
    tensors = [disguises.hide(symbol) for symbol in symbols]
    with disguises:
        result = function(*tensors)
    return disguises.reveal(result)
