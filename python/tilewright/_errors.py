"""The errors and warnings that point at a line of the user's program."""

import warnings


class _LocatedError(Exception):
    def __init__(self, message: str, filename: str | None = None, lineno: int = 0) -> None:
        super().__init__(message)
        self.filename = filename
        self.lineno = lineno

    def __str__(self) -> str:
        message = super().__str__()
        return f"{self.filename}:{self.lineno}: {message}" if self.filename else message


class CompileError(_LocatedError):
    """The program is wrong, and the compiler saw it at `filename` and `lineno`."""

    __module__ = "tilewright"


class KernelFault(_LocatedError):
    """The program is wrong, and the simulator saw it at `filename` and `lineno`."""

    __module__ = "tilewright"


class PerformanceWarning(UserWarning):
    """A valid program will be slower than it could be."""

    __module__ = "tilewright"


def remark(message: str, filename: str, lineno: int) -> None:
    warnings.warn_explicit(message, PerformanceWarning, filename, lineno)
