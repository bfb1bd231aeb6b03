"""The modules that stand in for TileLang's, and the import hook that makes them.

Any module under `tilelang` or `tvm` can be imported. Python takes the `y` of `from x import y` for
a module too when `x` lacks it, so an unsupported name can be imported, and fails only when used.
"""

import importlib
import importlib.abc
import importlib.machinery
import os
import pkgutil
import types
from typing import Any, NoReturn

from tilewright.compat._names import MODULES


class Unsupported(AttributeError, NotImplementedError):
    def __init__(self, name: str) -> None:
        super().__init__(f"Tilewright does not support '{name}'; see docs/compatibility.md")


def _table_name(module: str) -> str:
    return module.replace("tilelang.tvm", "tvm", 1)


def _is_known(module: str) -> bool:
    return any(f"{name}.".startswith(f"{_table_name(module)}.") for name in MODULES)


def _exports(module: str) -> dict[str, str]:
    """Where each of a module's names is found. Read afresh, so that it follows its sources."""
    exports = {}
    for entry in MODULES.get(_table_name(module), ()):
        place, _, alias = entry.partition(" as ")
        source, _, name = place.partition(":")
        for each in importlib.import_module(source).__all__ if name == "*" else [name]:
            exports[alias or each] = f"{source}:{each}"
    return exports


class Facade(types.ModuleType):
    """A module that looks its names up in Tilewright. What is assigned to it stays in it."""

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [each for each in _exports(self.__name__) if each[0] != "_"]
        submodule = f"{self.__name__}.{name}"
        if _is_known(submodule):
            return importlib.import_module(submodule)
        if place := _exports(self.__name__).get(name):
            value = pkgutil.resolve_name(place)
            if self.__name__.endswith(".language"):  # Tracing asks for these at every line.
                setattr(self, name, value)
            return value
        raise Unsupported(submodule)

    def __dir__(self) -> list[str]:
        return sorted({*vars(self), *_exports(self.__name__)})


class _Namesake(Facade):
    """A module that hides a function of the same name, and so is called in its place."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return getattr(self, self.__name__.rpartition(".")[2])(*args, **kwargs)


class _Placeholder(Facade):
    """Whatever Tilewright does not have: a module, a function, a class or a constant."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Unsupported(self.__name__)

    __call__ = __getitem__ = __iter__ = __index__ = __float__ = _refuse
    __instancecheck__ = __subclasscheck__ = __mro_entries__ = _refuse

    def __or__(self, other: object) -> object:
        """Lets an annotation mention it."""
        return Any

    __ror__ = __or__

    def __repr__(self) -> str:
        return f"<{Unsupported(self.__name__)}>"


class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(
        self, fullname: str, path: object = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        if fullname.partition(".")[0] not in ("tilelang", "tvm"):
            return None
        return importlib.machinery.ModuleSpec(fullname, self, is_package=True)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> Facade:
        if not _is_known(spec.name):
            return _Placeholder(spec.name)
        hides = spec.name.rpartition(".")[2] in _exports(spec.name)
        return _Namesake(spec.name) if hides else Facade(spec.name)

    def exec_module(self, module: types.ModuleType) -> None:
        if module.__name__ == "tilelang":
            module.__path__ = [os.path.dirname(__file__)]
            module.__file__ = os.path.join(module.__path__[0], "__init__.py")
