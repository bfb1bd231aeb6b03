"""`tw.autotune`: a jit function that fills in its own configuration."""

import functools
import os
import threading
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import Any

from tilewright import _devices, _tensors
from tilewright._jit import Args, JITImpl, Kwargs, _key
from tilewright._kernel import JITKernel
from tilewright._tracebacks import entry_point
from tilewright.autotuner import _inputs
from tilewright.autotuner._candidates import Config, Family, candidate_limit, read_configs
from tilewright.autotuner._search import Choice, choose
from tilewright.autotuner._trials import Rules
from tilewright.language._functions import PrimFunc


class Autotuned:
    """What `tw.autotune` makes of a jit function. It is used like one."""

    def __init__(
        self, function: JITImpl, configs: Any, rules: Rules, unspecialised: Collection[str]
    ) -> None:
        functools.update_wrapper(self, function._func)
        self.signature = function.signature
        self._function = function
        self._name = function._func.__name__
        self._configs = configs if callable(configs) else self._read(configs)
        self._rules = rules
        self._unspecialised = set(unspecialised)
        parameters = self.signature.parameters.values()
        self._positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self._choices: dict[Hashable, Choice] = {}
        self._kernels: dict[Hashable, JITKernel] = {}
        self._locks: dict[int, threading.RLock] = {}  # By process: a fork may find one held.

    @entry_point
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._function._eager is None:
            return self.compile(*args, **kwargs)
        values = {**self._defaults, **self._by_name(args, kwargs)}
        for name in self._run_time:
            if name not in values:
                raise TypeError(f"{self._name}: argument '{name}' is missing")
        return self.compile(*args, **kwargs)(*(values[name] for name in self._run_time))

    @entry_point
    def compile(self, *args: Any, **kwargs: Any) -> JITKernel:
        """The fastest kernel for these arguments, not launched."""
        named = self._by_name(args, kwargs)
        key = self._key(named, _inputs.offered.get())
        if key not in self._kernels:
            with self._locks.setdefault(os.getpid(), threading.RLock()):
                if key not in self._kernels:
                    # It also serves later calls that offer no inputs.
                    kernel = self._make_kernel(args, kwargs, named)
                    self._kernels[key] = self._kernels[self._key(named, None)] = kernel
        return self._kernels[key]

    def get_kernel_source(self, *args: Any, **kwargs: Any) -> str:
        return self.compile(*args, **kwargs).get_kernel_source()

    def get_tir(self, *args: Any, **kwargs: Any) -> PrimFunc:
        return self.compile(*args, **kwargs).prim_func

    @property
    def _run_time(self) -> list[str]:
        eager = self._function._eager
        return eager.inputs if eager else []

    def _read(self, configs: object) -> list[Config]:
        return read_configs(configs, self._name, self.signature)

    def _by_name(self, args: Args, kwargs: Kwargs) -> Kwargs:
        named = dict(zip(self._positional, args, strict=False))
        for name in named.keys() & kwargs.keys():
            raise TypeError(f"{self._name} got two values for the argument '{name}'")
        further = args[len(named) :]
        return {**named, **kwargs, **({"*": further} if further else {})}

    def _key(self, named: Kwargs, offered: list[Any] | None) -> Hashable:
        def parts() -> Iterator[Hashable]:
            for name, value in sorted(named.items()):
                is_input = name in self._run_time
                yield name, _tensors.outline(value) if is_input else _key(name, value)

        tensors = [*(offered or ()), *named.values()]
        device = _tensors.device_of(tensors) or _devices.device_for(None)
        return *parts(), tuple(map(_tensors.outline, offered or ())), device, candidate_limit()

    def _make_kernel(self, args: Args, kwargs: Kwargs, named: Kwargs) -> JITKernel:
        configs = self._configs
        if callable(configs):
            configs = self._read(configs(*args, **kwargs))
        tunable = {name for config in configs for name in config}
        for name in tunable.intersection(self._run_time):
            raise ValueError(f"configs has the key '{name}', which is a run-time parameter")
        specialised = {k: v for k, v in named.items() if k not in self._unspecialised}
        if tunable & specialised.keys():
            return self._function.compile(*args, **kwargs)

        def trace(config: Config) -> PrimFunc:
            given = self._positional[: len(args)]
            leading = [config.get(name, named[name]) for name in given]
            keywords = {k: v for k, v in {**kwargs, **config}.items() if k not in given}
            return self._function.get_tir(*leading, *args[len(given) :], **keywords)

        family = Family(self._name, trace, self._function._settings)
        key = self._key(specialised, _inputs.offered.get())
        if key not in self._choices:
            choice = choose(family, configs, self._rules, self._arguments(named))
            self._choices[key] = self._choices[self._key(specialised, None)] = choice
        return self._choices[key].kernel(family)

    def _arguments(self, named: Kwargs) -> list[Any] | None:
        """What the call would launch the kernel with, if it says."""
        values = {**self._defaults, **named}
        if self._function._eager is None or not values.keys() >= set(self._run_time):
            return None
        return [values[name] for name in self._run_time]


def autotune(
    *, configs: Any, do_not_specialize: Collection[str] | None = None, **options: Any
) -> Callable[[Any], Autotuned]:
    """Decorates a `tw.jit` function, so that it takes the fastest of `configs`.

    `configs` is a list of dicts of keywords, or a function from a call's arguments to one. A call
    that gives any of those keywords itself is not tuned. The options are `warmup`, `rep`,
    `timeout`, `backend`, `early_stop` and `early_stop_factor` for timing; `supply_type` and
    `supply_prog` for inputs; and `ref_prog`, `rtol`, `atol`, `max_mismatched_ratio`, `skip_check`
    and `manual_check_prog` for checking.
    """
    rules = Rules(**options)
    names = [do_not_specialize] if isinstance(do_not_specialize, str) else do_not_specialize

    def decorate(function: Any) -> Autotuned:
        if not isinstance(function, JITImpl):
            raise TypeError(f"tw.autotune goes above tw.jit, but was given {function!r}")
        return Autotuned(function, configs, rules, names or ())

    return decorate
