"""What operations that keep symmetric memory of their own have in common."""

import operator
from collections.abc import Sequence
from typing import Any

from tilewright.comm import _teams
from tilewright.comm._overlap import require_apart
from tilewright.language import _dtypes
from tilewright.language._dtype_names import is_known
from tilewright.ops._operands import FLOATS, Tensor, dense, is_dense, require, result


class Plan:
    """All ranks of the world make one together. It is for the team that is current then."""

    def __init__(self, dtype: Any, **sizes: int) -> None:
        for name, value in sizes.items():
            if operator.index(value) < 1:
                raise ValueError(f"{name} must be at least 1, but is {value}")
        if not is_known(dtype) or _dtypes.dtype(dtype) not in FLOATS:
            raise TypeError(f"dtype is {dtype}, but must be {' or '.join(FLOATS)}")
        self._team, self._dtype = _teams.team(), _dtypes.dtype(dtype)
        self._place = self._team._place

    def _input(
        self, name: str, tensor: Tensor, shape: Sequence[int | None], dtype: str | None = None
    ) -> Tensor:
        require(name, tensor, shape, [dtype or self._dtype])
        self._place.require(name, tensor)
        return dense(tensor)

    def _result(self, shape: Sequence[int], out: Tensor | None, **inputs: Tensor) -> Tensor:
        y = result(next(iter(inputs.values())), shape, self._dtype, out)
        if not is_dense(y):
            raise ValueError("'out' must be dense and row-major")
        require_apart(out, **inputs)
        return y
