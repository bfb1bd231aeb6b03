"""Compiled kernels."""

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tilewright import _errors, _inspection, _native, _params, _settings
from tilewright._options import Flags, make_options
from tilewright._supply import TensorSupplyType
from tilewright._tracebacks import entry_point
from tilewright.language._functions import PrimFunc

if TYPE_CHECKING:
    from tilewright.profiler import Profiler

OutIdx = int | Sequence[int] | None

_PLAIN = "this function has no T.Kernel, so one thread runs it; tw.loops.Schedule can do better"


class JITKernel(_native.Callable):
    """A kernel, as `tw.compile` and `tw.jit` make it.

    Call it with a value for each parameter that is not an output. It returns the one output, or
    else a list of them.
    """

    __module__ = "tilewright"

    # What tuning found, if it chose this kernel. Times are in milliseconds.
    config: dict[str, Any] | None = None
    latency: float | None = None
    ref_latency: float | None = None

    def __init__(
        self, func: PrimFunc, out_idx: OutIdx, target: str | None, options: _native.Options
    ) -> None:
        if target is not None and not isinstance(target, str):
            raise TypeError(f"target must be a string, not {type(target).__name__}")
        self.prim_func = func
        self.out_idx = _output_positions(func, out_idx)
        self._options = options
        self._named_target = target
        _inspection.note(func, self.out_idx, options)
        if not options.only_inspects:
            _check(func, self.out_idx, options)
            if func._is_plain and _native.admit_warning(_PLAIN, *func._function.place):
                _errors.remark(_PLAIN, *func._function.place)
        _settings.share_package_folders()
        super().__init__(
            func._function, self.out_idx, None if target == "auto" else target, options
        )

    @entry_point
    def get_kernel_source(self, kernel_only: bool = True) -> str:
        """The emitted C or CUDA C++: of the variant last compiled for a call, or the usual one."""
        return self._source()

    def get_profiler(
        self, tensor_supply_type: TensorSupplyType = TensorSupplyType.Auto
    ) -> "Profiler":
        """Something to check and time this kernel with, on made-up inputs."""
        from tilewright.profiler import Profiler

        return Profiler(self, tensor_supply_type)

    @functools.cached_property
    def params(self) -> list[_params.KernelParam]:
        """All parameters, the outputs among them."""
        return _params.describe(self)

    def __reduce__(self) -> tuple[Any, ...]:
        from tilewright._pickling import reduce_kernel

        return reduce_kernel(self)

    def __deepcopy__(self, memo: object) -> "JITKernel":
        return self

    @property
    def _inputs(self) -> list[_params.KernelParam]:
        return [param for at, param in enumerate(self.params) if at not in self.out_idx]


def _check(func: PrimFunc, outputs: list[int], options: _native.Options) -> None:
    """Refuses what is provably wrong, and warns of reads before any write."""
    for subject, verdict, reason, filename, line in _native.examine(func._function, outputs, False):
        if verdict != "refuted" or (
            subject in ("iterations", "blocks") and not options.race_checks
        ):
            continue
        if subject != "initialization":
            raise _errors.CompileError(reason, filename, line)
        _errors.warn(reason, filename, line)


def _output_positions(func: PrimFunc, out_idx: OutIdx) -> list[int]:
    if func._outputs:
        if out_idx is not None:
            raise ValueError("out_idx cannot be combined with outputs from T.empty")
        return list(func._outputs)
    if out_idx is None:
        return []
    count = len(func._is_tensor)
    positions: list[int] = []
    for given in out_idx if isinstance(out_idx, Sequence) else [out_idx]:
        if not -count <= operator.index(given) < count:
            raise ValueError(f"out_idx has {given}, but there are only {count} parameters")
        if not func._is_tensor[given]:
            raise ValueError(f"out_idx has {given}, which is not a tensor")
        if given % count in positions:
            raise ValueError(f"out_idx names parameter {given % count} twice")
        positions.append(given % count)
    return positions


@entry_point
def compile(
    func: PrimFunc,
    out_idx: OutIdx = None,
    execution_backend: object = None,
    target: str | None = None,
    target_host: object = None,
    verbose: object = None,
    pass_configs: Mapping[str, Any] | None = None,
    compile_flags: Flags = None,
) -> JITKernel:
    """Makes a kernel of a `T.prim_func`.

    `out_idx` names the tensors that callers leave out and get back. With a `target`, the usual
    variant is compiled now; without one, each call's tensors decide. `execution_backend`,
    `target_host` and `verbose` are TileLang's, and have no effect.
    """
    if not isinstance(func, PrimFunc):
        raise TypeError(f"func must be a T.prim_func, not {type(func).__name__}")
    kernel = JITKernel(func, out_idx, target, make_options(pass_configs, compile_flags))
    kernel._precompile()
    return kernel
