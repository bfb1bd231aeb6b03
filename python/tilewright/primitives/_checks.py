"""Plain arguments, as the compiler wants them."""

import numbers
import operator
from typing import Any

from tilewright._arrays import admit
from tilewright.language import _dtypes
from tilewright.language._dtype_names import is_known


def integer(value: Any, name: str) -> int:
    try:
        n = operator.index(value)
    except TypeError:
        raise TypeError(f"'{name}' must be an integer, not {type(value).__name__}") from None
    if not -(2**63) <= n < 2**63:
        raise ValueError(f"'{name}' is {n}, which does not fit 64 bits")
    return n


def number(value: Any, about: str) -> int | float:
    """A Python number, from one or from a scalar of NumPy's."""
    if getattr(value, "shape", None) == () and not hasattr(value, "data_ptr"):
        admit(value, f"{about} ")
        value = value.item()
    if isinstance(value, numbers.Integral) and -(2**63) <= int(value) < 2**64:
        return int(value)
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{about} must be a number, not {type(value).__name__}")
    return float(value)


def dtype_name(dtype: Any) -> str:
    if not is_known(dtype) or _dtypes.dtype(dtype).startswith("float4"):
        raise TypeError(f"'dtype' is {dtype!r}, which no primitive takes")
    return str(_dtypes.dtype(dtype))


def pair(out: Any) -> tuple[Any, Any]:
    """The two results of a primitive, if they are given."""
    if out is not None and not (isinstance(out, tuple | list) and len(out) == 2):
        raise TypeError("'out' must be a pair, with a member for each result")
    return (None, None) if out is None else (out[0], out[1])
