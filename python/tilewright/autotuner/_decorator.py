"""`tw.autotune`: a jit function that fills in its own configuration."""

import functools
import os
import threading
from collections.abc import Callable, Collection, Hashable
from typing import Any, TypeVar

from tilewright import _devices, _tensors
from tilewright._jit import Args, JITImpl, Kwargs, Method
from tilewright._kernel import JITKernel
from tilewright._tracebacks import entry_point
from tilewright._traces import Traces
from tilewright.autotuner import _inputs
from tilewright.autotuner._candidates import Config, Family, candidate_limit, read_configs
from tilewright.autotuner._search import choose
from tilewright.autotuner._trials import Rules
from tilewright.language._programs import PrimFunc

Made = TypeVar("Made")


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
        self._choices = Traces(function._source, self._configs)
        self._kernels = Traces(function._source, self._configs)
        self._locks: dict[int, threading.RLock] = {}  # By process: a fork may find one held.

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else Method(self, instance)

    def __reduce__(self) -> str:
        return self._function._func.__qualname__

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
        return self._kept(self._kernels, named, lambda: self._make_kernel(args, kwargs, named))

    def get_kernel_source(self, *args: Any, **kwargs: Any) -> str:
        return self.compile(*args, **kwargs).get_kernel_source()

    def get_tir(self, *args: Any, **kwargs: Any) -> PrimFunc:
        return self.compile(*args, **kwargs).prim_func

    @property
    def jit_impl(self) -> JITImpl:
        return self._function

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

    def _kept(self, traces: Traces, named: Kwargs, make: Callable[[], Made]) -> Made:
        """What `make` gave for such arguments and inputs, or else what it gives now."""
        inputs = {name: named[name] for name in self._run_time if name in named}
        values = {**self._defaults, **named}
        constants = {name: values[name] for name in sorted(values) if name not in self._run_time}
        outlines = tuple((name, _tensors.outline(value)) for name, value in inputs.items())

        def key(offered: list[Any]) -> Hashable:
            device = _tensors.device_of([*offered, *inputs.values()]) or _devices.device_for(None)
            given = frozenset(named)  # A tunable argument that is given is not tuned.
            return given, outlines, *map(_tensors.outline, offered), device, candidate_limit()

        offered = _inputs.offered.get() or []
        wanted, traced = key(offered), traces.under(constants)
        if wanted not in traced.made:
            with self._locks.setdefault(os.getpid(), threading.RLock()):
                traced = traces.under(constants)
                # It also serves later calls that offer no inputs.
                traced.made[key([])] = traced.get(wanted, make)
        return traced.get(wanted, make)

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
        choice = self._kept(
            self._choices,
            specialised,
            lambda: choose(family, configs, self._rules, self._arguments(named)),
        )
        return choice.kernel(family)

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
