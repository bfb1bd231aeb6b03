"""The errors and warnings that point at a line of the user's program."""

import linecache
import warnings

from tilewright import _native


def _quote(filename: str, lineno: int) -> str:
    source = linecache.getline(filename, lineno).strip()
    return f"\n{lineno:5} | {source}" if source else ""


class _LocatedError(Exception):
    def __init__(self, message: str, filename: str | None = None, lineno: int = 0) -> None:
        super().__init__(message)
        self.filename = filename
        self.lineno = lineno

    def __str__(self) -> str:
        message = super().__str__()
        if not self.filename:
            return message
        return f"{self.filename}:{self.lineno}: {message}{_quote(self.filename, self.lineno)}"


class CompileError(_LocatedError):
    """The program is wrong, and the compiler saw it at `filename` and `lineno`."""

    __module__ = "tilewright"


class KernelFault(_LocatedError, RuntimeError):
    """The program or its data is wrong, and a run showed it at `filename` and `lineno`."""

    __module__ = "tilewright"


class PerformanceWarning(UserWarning):
    """A valid program will be slower than it could be."""

    __module__ = "tilewright"


def warn(message: str, filename: str, lineno: int) -> None:
    """Warns of something doubtful, unless the settings ignore that or make it an error."""
    if _native.admit_warning(message, filename, lineno):
        warnings.warn_explicit(message, UserWarning, filename, lineno)


def remark(message: str, filename: str, lineno: int) -> None:
    """Shows a remark of the compiler's, to which it has applied the settings."""
    warnings.warn_explicit(message, PerformanceWarning, filename, lineno)
