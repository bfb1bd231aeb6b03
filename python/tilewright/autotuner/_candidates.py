"""From a list of configurations to the programs that compete."""

import dataclasses
import hashlib
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tilewright import _native
from tilewright._kernel import JITKernel
from tilewright._targets import spelt
from tilewright.language._programs import PrimFunc

Config = dict[str, Any]

# Stored records are keyed by these. A later option may join a key only when it is not the default.
_OPTIONS = (
    "automatic_barriers",
    "early_launch",
    "exact_float32",
    "explains",
    "fast_math",
    "foreign_flags",
    "multicast",
    "only_inspects",
    "overlap",
    "persistence",
    "race_checks",
    "tma",
    "verify",
    "warp_specialization",
    "wgmma",
)


def read_configs(configs: object, name: str, signature: inspect.Signature) -> list[Config]:
    """The configurations, each of which must name only the function's parameters."""
    if isinstance(configs, Mapping | str) or not isinstance(configs, Iterable):
        raise TypeError(f"configs must be a list of dicts, not a {type(configs).__name__}")
    listed = list(configs)
    if not listed:
        raise ValueError(f"{name} has no configs to choose from")
    takes_any = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    for config in listed:
        if not isinstance(config, Mapping):
            raise TypeError(f"each of configs must be a dict of keywords, but one is {config!r}")
        for key in config.keys() - signature.parameters.keys() - {"pass_configs"}:
            if not takes_any:
                raise ValueError(f"configs has the key {key!r}, which is no parameter of {name}")
    return list(map(dict, listed))


def candidate_limit() -> int | None:
    return _native.settings().autotune_candidates


@dataclasses.dataclass
class Family:
    """The kernels that one call could give: `trace` makes the program for a configuration."""

    name: str
    trace: Callable[[Config], PrimFunc]
    settings: Mapping[str, Any]  # Those of `tw.jit`.

    def kernel(self, config: Config, target: str | None = None) -> JITKernel:
        """A new kernel, not yet compiled."""
        keywords = dict(config)
        pass_configs = keywords.pop("pass_configs", None) or {}
        pass_configs = {**(self.settings["pass_configs"] or {}), **pass_configs}
        return JITKernel(
            self.trace(keywords),
            self.settings["out_idx"],
            target=target or self.settings["target"],
            pass_configs=pass_configs,
            compile_flags=self.settings["compile_flags"],
        )

    def named_target(self) -> str | None:
        target = spelt(self.settings["target"])
        return _native.default_target() if target in (None, "auto") else target


@dataclasses.dataclass
class Candidate:
    """A configuration, and what has become of it. It has a kernel until it has an error."""

    config: Config
    kernel: JITKernel | None = None
    error: Exception | None = None
    latency: float | None = None

    def fail(self, error: Exception) -> None:
        self.kernel, self.error = None, error

    def failure(self) -> str | None:
        return None if self.error is None else f"{type(self.error).__name__}: {self.error}"

    def fingerprint(self) -> str | None:
        """A hash of all that the compiler is given, however the program came by it."""
        if self.kernel is None:
            return None
        options = self.kernel._options
        chosen = [(name, getattr(options, name)) for name in _OPTIONS]
        chosen += [] if options.widening else [("widening", False)]
        text = f"{self.kernel.prim_func}\n{self.kernel.out_idx}\n{chosen}"
        return hashlib.sha256(text.encode()).hexdigest()
