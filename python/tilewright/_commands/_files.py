"""Keeping a script's files as they were, while it runs with kernels that compute nothing."""

import builtins
import contextlib
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

from tilewright import _inspection

# Functions that open files in C, and the place of the path among their arguments.
_WRITERS = {
    "torch.serialization": ("_open_zipfile_writer", 0),
    "safetensors.numpy": ("serialize_file", 1),
    "safetensors.torch": ("serialize_file", 1),
}

# Python's audit events that change a file, and the places of the paths among their arguments.
_CHANGES = {"os.remove": [0], "os.rename": [0, 1], "os.truncate": [0], "sqlite3.connect": [0]}


class Withheld(PermissionError):
    """The script was about to change a file, in a way that cannot be turned to a copy."""


class _Guard:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._began = os.stat(folder).st_ctime
        self._copies: dict[str, str] = {}
        self._new: set[str] = set()
        self.doubtful: set[str] = set()  # New files that may hold what no kernel has computed.
        self._unwrapped = dict(_WRITERS)
        self.is_on = True

    def _is_old(self, path: str) -> bool:
        return os.path.isfile(path) and path not in self._new and not path.startswith(self._folder)

    def _has_old_files(self, folder: str) -> bool:
        """By their times, since other programs may have filled a temporary folder meanwhile."""
        paths = (os.path.join(at, name) for at, _, names in os.walk(folder) for name in names)
        return any(os.lstat(path).st_ctime < self._began for path in paths)

    def divert(self, given: Any, mode: str = "w") -> Any:
        """What to open in place of a file: a copy, if it was there before and is written."""
        if not isinstance(given, str | bytes | os.PathLike) or not self.is_on:
            return given
        path, writes = os.path.realpath(os.fsdecode(given)), bool(set(mode) & set("wa+"))
        if writes and path not in self._copies and self._is_old(path):
            copy = os.path.join(self._folder, str(len(self._copies)))
            if "w" not in mode:
                shutil.copyfile(path, copy)
            self._copies[path] = copy
        elif (writes or "x" in mode) and not os.path.exists(path):
            self._new.add(path)
            if _inspection.subjects:
                self.doubtful.add(path)
        return self._copies.get(path, given)

    def opener(self, real: Callable[..., Any]) -> Callable[..., Any]:
        def opened(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
            return real(self.divert(file, mode), mode, *args, **kwargs)

        return opened

    def _writer(self, real: Callable[..., Any], at: int) -> Callable[..., Any]:
        def write(*args: Any, **kwargs: Any) -> Any:
            diverted = (self.divert(each) if i == at else each for i, each in enumerate(args))
            return real(*diverted, **kwargs)

        return write

    def audit(self, event: str, args: tuple[Any, ...]) -> None:
        # No event tells of an import's end, but many come between that and a kernel's results.
        for module in [name for name in self._unwrapped if name in sys.modules]:
            name, at = self._unwrapped.get(module, ("", 0))
            if real := vars(sys.modules[module]).get(name):
                del self._unwrapped[module]
                setattr(sys.modules[module], name, self._writer(real, at))
        if event == "shutil.rmtree" and self.is_on and self._has_old_files(os.fsdecode(args[0])):
            raise Withheld(f"'{args[0]}' is left as it is, since no kernel is run")
        writes = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
        for given in (args[at] for at in ([0] if writes else _CHANGES.get(event, ()))):
            if self.is_on and isinstance(given, str | bytes | os.PathLike):
                path = os.path.realpath(os.fsdecode(given))
                if self._is_old(path):
                    raise Withheld(f"'{path}' is left as it is, since no kernel is run")
                self._new.add(path)


@contextlib.contextmanager
def untouched() -> Iterator[None]:
    """Meanwhile writes go to copies, or are refused. Results in new files are removed after."""
    with tempfile.TemporaryDirectory() as folder:
        guard = _Guard(os.path.realpath(folder))
        for module in (builtins, io):
            vars(module).update(open=guard.opener(module.open))
        sys.addaudithook(guard.audit)
        try:
            yield
        finally:
            guard.is_on = False
            for path in guard.doubtful:
                with contextlib.suppress(OSError):
                    os.remove(path)
