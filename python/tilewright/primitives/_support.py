"""What the compiled half of the primitives asks of Python."""

from collections.abc import Callable
from typing import Any

from tilewright import _native
from tilewright.language import _scalar_functions
from tilewright.primitives._checks import dtype_name, number
from tilewright.primitives._scratch import take_scratch
from tilewright.primitives._sequences import Sequence

__all__ = ["Sequence", "dtype_name", "evaluate", "number", "take_scratch"]


def evaluate(function: Callable[..., Any], arguments: Any) -> list[_native.Expr]:
    if type(function).__name__ == "ufunc":
        raise TypeError(
            f"NumPy's {function.__name__} cannot be traced; name an operator, such as 'sum' or "
            "'max', or give a function of Python's operators and T's, such as T.sqrt"
        )
    return _scalar_functions.evaluate(function, arguments)
