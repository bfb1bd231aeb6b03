"""Compiled kernels."""

import operator
import os
import pathlib
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tilewright import _devices, _errors, _inspection, _native, _settings
from tilewright._callable import CallableKernel
from tilewright._options import Flags, make_options
from tilewright._supply import TensorSupplyType
from tilewright._targets import Target, TargetLike, spelt
from tilewright._tracebacks import entry_point
from tilewright.language._programs import PrimFunc

if TYPE_CHECKING:
    from tilewright.profiler import Profiler

OutIdx = int | Sequence[int] | None
Path = str | os.PathLike[str]

_PLAIN = "this function has no T.Kernel, so one thread runs it; tw.loops.Schedule can do better"


class JITKernel(CallableKernel):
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
        self,
        func: PrimFunc,
        out_idx: OutIdx = None,
        execution_backend: object = None,
        target: TargetLike = None,
        target_host: object = None,
        verbose: object = None,
        pass_configs: Mapping[str, Any] | None = None,
        from_database: bool = False,
        compile_flags: Flags = None,
        *,
        _options: _native.Options | None = None,
    ) -> None:
        """As `tw.compile`, but nothing is compiled before it is needed."""
        if not isinstance(func, PrimFunc):
            raise TypeError(f"func must be a T.prim_func, not {type(func).__name__}")
        target = spelt(target)
        options = _options or make_options(pass_configs, compile_flags, func.attrs)
        self.pass_configs, self.compile_flags = dict(pass_configs or {}), compile_flags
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

    kernel_source = property(get_kernel_source)

    def get_host_source(self) -> str:
        """Nothing: the runtime launches all kernels, so no code is generated for the host."""
        return ""

    host_source = property(get_host_source)

    def show_source(self, which: str = "kernel") -> None:
        """Prints the source of the "kernel", of the "host", or "both"."""
        if which not in ("kernel", "host", "both"):
            raise ValueError(f"which must be 'kernel', 'host' or 'both', not {which!r}")
        print(self.host_source if which == "host" else self.kernel_source)

    def export_sources(
        self, kernel_path: Path | None = None, host_path: Path | None = None
    ) -> None:
        if kernel_path is None and host_path is None:
            raise ValueError("export_sources needs a kernel_path or a host_path")
        for path, source in (
            (kernel_path, self.get_kernel_source),
            (host_path, self.get_host_source),
        ):
            if path is not None:
                pathlib.Path(path).parent.mkdir(parents=True, exist_ok=True)
                pathlib.Path(path).write_text(source())

    def print_source_code(self, which: str = "kernel", file: Path | None = None) -> None:
        """`show_source`, and with a `file` also `export_sources`."""
        self.show_source(which)
        if file is not None:
            self.export_sources(*((None, file) if which == "host" else (file, None)))

    @property
    def target(self) -> Target:
        """The one that was named, or else the usual one."""
        return Target(self._named_target)

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        return self.get_profiler().run_once(func)

    def update_tuner_result(
        self, latency: float, config: dict[str, Any], ref_latency: float | None
    ) -> "JITKernel":
        self.latency, self.config, self.ref_latency = latency, config, ref_latency
        return self

    def get_tuner_result(self) -> dict[str, Any]:
        if self.latency is None:
            raise ValueError("this kernel was not chosen by tuning")
        return {"latency": self.latency, "config": self.config, "ref_latency": self.ref_latency}

    def get_profiler(
        self, tensor_supply_type: TensorSupplyType = TensorSupplyType.Auto
    ) -> "Profiler":
        """Something to check and time this kernel with, on made-up inputs."""
        from tilewright.profiler import Profiler

        return Profiler(self, tensor_supply_type)

    def __reduce__(self) -> tuple[Any, ...]:
        chosen = {
            name: getattr(self._options, name) for name in dir(self._options) if name[0] != "_"
        }
        findings = {"config": self.config, "latency": self.latency, "ref_latency": self.ref_latency}
        return _unpickle, (self.prim_func, self.out_idx, self._named_target, chosen), findings

    def __deepcopy__(self, memo: object) -> "JITKernel":
        return self


def _unpickle(
    func: PrimFunc, outputs: list[int], target: str | None, chosen: Mapping[str, Any]
) -> JITKernel:
    options = _native.Options()
    for name, value in chosen.items():
        setattr(options, name, value)
    return JITKernel(func, None if func._outputs else outputs, target=target, _options=options)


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
    target: TargetLike = None,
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
    kernel = JITKernel(
        func, out_idx, target=target, pass_configs=pass_configs, compile_flags=compile_flags
    )
    kernel._precompile()
    return kernel


@entry_point
def par_compile(
    funcs: Iterable[PrimFunc],
    *args: Any,
    num_workers: int | None = None,
    ignore_error: bool = False,
    executor: str = "thread",
    **kwargs: Any,
) -> list[JITKernel | None]:
    """`tw.compile` of each program with the further arguments, in threads whatever the `executor`.

    With `ignore_error`, one that cannot be compiled gives a warning and None.
    """
    from concurrent.futures import ThreadPoolExecutor

    def attempt(func: PrimFunc) -> JITKernel | None:
        try:
            return compile(func, *args, **kwargs)
        except Exception as error:
            if not ignore_error:
                raise
            warnings.warn(f"a program was not compiled: {error}", stacklevel=1)
            return None

    with ThreadPoolExecutor(num_workers or _devices.usable_cpus()) as pool:
        return list(pool.map(attempt, funcs))
