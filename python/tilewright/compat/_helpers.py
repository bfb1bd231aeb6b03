"""Small names that only TileLang's programs have a use for."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

from tilewright.language import dtype

__version__ = "0.1.16"
"""The release of TileLang whose behaviour is followed."""

DataType = dtype


def determine_fp8_type(fp8_format: str = "e4m3") -> dtype:
    formats = {"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"}
    if fp8_format not in formats:
        raise ValueError(f"fp8_format must be 'e4m3' or 'e5m2', not {fp8_format!r}")
    return dtype(formats[fp8_format])


def determine_torch_fp8_type(fp8_format: str = "e4m3") -> Any:
    return determine_fp8_type(fp8_format).as_torch()


def simplify_prim_func(func: Any) -> Any:
    """Gives back its argument, because every program is simplified when it is compiled."""
    return func


def is_float8_dtype(dtype: object) -> bool:
    return str(dtype).removeprefix("torch.").startswith("float8")


@contextlib.contextmanager
def suppress_stdout_stderr() -> Iterator[None]:
    """Discards what the process writes to either, from C too."""
    with open(os.devnull, "w") as nowhere, contextlib.ExitStack() as afterwards:
        for number, stream in (1, sys.stdout), (2, sys.stderr):
            stream.flush()
            afterwards.callback(os.close, saved := os.dup(number))
            afterwards.callback(os.dup2, saved, number)
            os.dup2(nowhere.fileno(), number)
        with contextlib.redirect_stdout(nowhere), contextlib.redirect_stderr(nowhere):
            yield
