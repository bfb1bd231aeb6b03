"""The bits of a scalar or a vector, as another type."""

import functools
import operator
from typing import Any

from tilewright import _native
from tilewright._errors import CompileError
from tilewright.language import _dtypes
from tilewright.language._values import Expr, Lanewise, Vector, node


def _unsigned(bits: int) -> _dtypes.dtype:
    return _dtypes.dtype(f"uint{max(bits, 8)}")


def _bitcast(value: Any, kind: _dtypes.dtype) -> Expr:
    return Expr(_native.reinterpret(kind, node(value)))


def reinterpreted(value: Any, kind: _dtypes.dtype) -> Any:
    """The same bits as another type. A vector's first lane has the lowest."""
    if not isinstance(value, Lanewise) and kind.lanes == 1:
        return _bitcast(value, kind)
    lanes = value._lanes() if isinstance(value, Lanewise) else [Expr(node(value))]
    had, wanted = lanes[0].dtype.bits, kind.bits
    if had * len(lanes) != wanted * kind.lanes:
        raise CompileError(f"cannot reinterpret {value} as {kind}: their widths differ")
    old, word = [_bitcast(lane, _unsigned(had)) for lane in lanes], _unsigned(wanted)

    def piece(start: int) -> Any:
        if wanted < had:
            return word(old[start // had] >> start % had) & word(2**wanted - 1)
        parts = (word(old[(start + bit) // had]) << word(bit) for bit in range(0, wanted, had))
        return functools.reduce(operator.or_, parts)

    new = [_bitcast(piece(lane * wanted), kind.with_lanes(1)) for lane in range(kind.lanes)]
    return new[0] if kind.lanes == 1 else Vector(new)
