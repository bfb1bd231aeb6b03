"""The ways to name a target."""

from __future__ import annotations

import types
from collections.abc import Mapping
from typing import Any

from tilewright import _devices, _native

TargetLike = str | Mapping[str, Any] | None

_KINDS = {"c": "cpu", "llvm": "cpu"}  # TVM's names.


def spelt(target: TargetLike) -> str | None:
    """A target as the compiler takes it, or "auto". A dict has a "kind", and perhaps an "arch"."""
    if isinstance(target, Mapping):
        if "kind" not in target or target.keys() - {"kind", "arch"}:
            raise ValueError(f"a target has a 'kind' and perhaps an 'arch', but this is {target}")
        kind = spelt(target["kind"])
        return f"{kind} -arch={target['arch']}" if "arch" in target else kind
    if target is not None and not isinstance(target, str):
        raise TypeError(f"target must be a string, not {type(target).__name__}")
    return target and _KINDS.get(target, str(target))


class Target(str):
    """A target's name, checked, with the attributes of TVM's object for it."""

    def __new__(cls, target: TargetLike = None, host: object = None) -> Target:
        name = spelt(target)
        if name is None or name == "auto":
            name = _devices.usual_target()
        _native.resolve_target(name)
        return super().__new__(cls, name)

    @property
    def kind(self) -> types.SimpleNamespace:
        return types.SimpleNamespace(name=self.split()[0])

    @property
    def arch(self) -> str:
        return _native.resolve_target(self).partition("=")[2]

    @property
    def attrs(self) -> dict[str, str]:
        return {"arch": self.arch}
