"""Schedules: their making, their automatic completion, and their kernels."""

import copy
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tilewright import _devices, _native
from tilewright._kernel import JITKernel, OutIdx
from tilewright._tracebacks import entry_point
from tilewright.language._programs import PrimFunc
from tilewright.loops import _search
from tilewright.loops._algorithm import Algorithm
from tilewright.loops._commands import Commands


def _target_for(arguments: Sequence[Any]) -> str:
    on_gpu = any(getattr(argument, "is_cuda", False) for argument in arguments)
    return _native.default_target() or ("cuda" if on_gpu else "cpu")


class _Open(NamedTuple):
    """An `auto` that was given no target, and is repeated for another kind."""

    before: _native.loops.Schedule
    commands: int
    for_gpu: bool
    reorder_sums: bool
    verbose: bool


class _ByDevice:
    """Stands for the kernel that suits each call's tensors."""

    def __init__(self, make: Callable[[str], JITKernel]) -> None:
        self._make = functools.cache(make)

    def __call__(self, *arguments: Any) -> Any:
        return self._make(_target_for(arguments))(*arguments)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._make(_devices.usual_target()), name)


class Schedule(Commands):
    """How to run a `T.prim_func` of plain loops, or an `Algorithm`. It prints as its loops."""

    __module__ = "tilewright.loops"

    @entry_point
    def __init__(self, func: PrimFunc | Algorithm) -> None:
        if isinstance(func, PrimFunc):
            self._schedule, self._outputs = _native.loops.Schedule(func._function), func._outputs
        elif isinstance(func, Algorithm):
            self._schedule, self._outputs = func._algorithm.schedule(), ()
        else:
            raise TypeError(
                f"func must be a T.prim_func or an Algorithm, not {type(func).__name__}"
            )
        self._is_tensor = list(func._is_tensor)
        self._open: _Open | None = None

    def __str__(self) -> str:
        return str(self._schedule)

    def __copy__(self) -> "Schedule":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _schedule=self._schedule.copy())
        return twin

    def copy(self) -> "Schedule":
        """A schedule that goes on from here by itself."""
        return copy.copy(self)

    @property
    def commands(self) -> list[str]:
        """Those that have been accepted, each as a call."""
        return self._schedule.commands

    @entry_point
    def auto(
        self,
        target: str | None = None,
        *,
        reorder_sums: bool = True,
        measure: Sequence[Any] | None = None,
        beam: int = 2,
        verbose: bool = True,
    ) -> "Schedule":
        """Schedules the nest for a target, and prints the commands that it chose.

        Without a target it chooses for the usual one, and again if `compile` then needs another.
        `measure` has a call's arguments, on copies of which the cost model's choices are timed.
        """
        if operator.index(beam) < 1:
            raise ValueError(f"beam must be at least 1, but is {beam}")
        is_open = target in (None, "auto") and measure is None
        if target is None or target == "auto":
            target = _devices.usual_target() if measure is None else _target_for(measure)
        for_gpu, before = _native.loops.is_for_gpu(target), self._schedule

        def scheduled(choices: Sequence[int]) -> tuple[_native.loops.Schedule, list[int]]:
            made = before.copy()
            return made, made.auto(for_gpu, bool(reorder_sums), list(choices))

        def build(choices: Sequence[int]) -> tuple[list[int], Sequence[str], Callable[[], Any]]:
            made, options = scheduled(choices)
            return options, tuple(made.commands), lambda: self._kernel(made, target, None, None)

        device = _devices.device_for(target)
        choices = () if measure is None else _search.best_choices(build, measure, beam, device)
        self._schedule = scheduled(choices)[0]
        self._open = (
            _Open(before, len(self.commands), for_gpu, reorder_sums, verbose) if is_open else None
        )
        if verbose:
            chosen = [f"s.{command}" for command in self.commands[len(before.commands) :]]
            print(
                f"# For a {'GPU' if for_gpu else 'CPU'}:", *chosen or ["# No commands."], sep="\n"
            )
        return self

    def _for(self, target: str) -> _native.loops.Schedule:
        last = self._open
        if (
            last is None
            or last.commands != len(self.commands)
            or last.for_gpu == _native.loops.is_for_gpu(target)
        ):
            return self._schedule
        other = self.copy()
        other._schedule = last.before
        return other.auto(target, reorder_sums=last.reorder_sums, verbose=last.verbose)._schedule

    def _kernel(
        self,
        schedule: _native.loops.Schedule,
        target: str,
        out_idx: OutIdx,
        pass_configs: Mapping[str, Any] | None,
    ) -> JITKernel:
        function = schedule.generate(_native.loops.is_for_gpu(target))
        program = PrimFunc._made_of(function, self._is_tensor, self._outputs)
        kernel = JITKernel(program, out_idx, target=target, pass_configs=pass_configs)
        kernel._precompile()
        return kernel

    @entry_point
    def compile(
        self,
        target: str | None = None,
        *,
        out_idx: OutIdx = None,
        pass_configs: Mapping[str, Any] | None = None,
    ) -> Any:
        """A kernel, as `tw.compile` makes it. Without a target, each call's tensors decide."""
        now = self.copy()

        def make(where: str) -> JITKernel:
            return now._kernel(now._for(where), where, out_idx, pass_configs)

        if target is not None and target != "auto":
            return make(target)
        usual = _devices.usual_target()
        return make(usual) if _native.default_target() or usual == "cpu" else _ByDevice(make)
