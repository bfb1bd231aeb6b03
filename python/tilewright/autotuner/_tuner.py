"""`AutoTuner`: tuning as an object, for a plain function that returns a `T.prim_func`."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

from tilewright._jit import JITImpl, jit
from tilewright._kernel import JITKernel, OutIdx
from tilewright._targets import TargetLike
from tilewright.autotuner._candidates import Config, Family, read_configs
from tilewright.autotuner._search import choose
from tilewright.autotuner._trials import Rules
from tilewright.language._programs import PrimFunc


@dataclasses.dataclass(frozen=True)
class AutotuneResult:
    kernel: JITKernel
    config: Config
    latency: float
    ref_latency: float | None

    @property
    def func(self) -> PrimFunc:
        return self.kernel.prim_func

    @property
    def libcode(self) -> str:
        return self.kernel.get_kernel_source()


class AutoTuner:
    """`AutoTuner.from_kernel(f, configs).set_compile_args(...).set_profile_args(...).run()`."""

    def __init__(self, fn: Callable[..., Any], configs: Any) -> None:
        self._function: JITImpl = fn if isinstance(fn, JITImpl) else jit(fn)
        self._name: str = fn.__name__
        self._configs = read_configs(
            configs() if callable(configs) else configs, self._name, self._function.signature
        )
        self._settings = dict(self._function._settings)
        self._rules = Rules()

    @classmethod
    def from_kernel(cls, kernel: Callable[..., Any], configs: Any) -> "AutoTuner":
        return cls(kernel, configs)

    def set_compile_args(
        self, out_idx: OutIdx = None, target: TargetLike = None, **options: Any
    ) -> "AutoTuner":
        """Takes the options of `tw.jit`."""
        given = {"out_idx": out_idx, "target": target}
        options.update((name, value) for name, value in given.items() if value is not None)
        for name in options.keys() - inspect.signature(jit).parameters.keys():
            raise TypeError(f"set_compile_args got an unexpected keyword argument '{name}'")
        self._settings.update(options)
        return self

    def set_profile_args(self, *leading: Any, **options: Any) -> "AutoTuner":
        """Takes those options of `tw.autotune` that concern checking and timing."""
        names = (field.name for field in dataclasses.fields(Rules))
        self._rules = dataclasses.replace(
            self._rules, **dict(zip(names, leading, strict=False)), **options
        )
        return self

    def run(
        self,
        warmup: float | None = None,
        rep: float | None = None,
        timeout: float | None = None,
        use_pipeline: bool = False,
        enable_grouped_compile: bool = False,
        group_compile_size: int = 2,
        benchmark_devices: object = None,
        benchmark_multi_gpu: bool = False,
        **options: Any,
    ) -> AutotuneResult:
        """Tunes, with any further options. Those that share out the work have no effect."""
        budgets = {"warmup": warmup, "rep": rep, "timeout": timeout}
        options.update((name, value) for name, value in budgets.items() if value is not None)
        rules = dataclasses.replace(self._rules, **options)
        family = Family(self._name, lambda config: self._function.get_tir(**config), self._settings)
        choice = choose(family, self._configs, rules)
        kernel = choice.kernel(family)
        return AutotuneResult(kernel, dict(choice.config), choice.latency, choice.ref_latency)

    __call__ = run
