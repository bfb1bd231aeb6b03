"""`tw.jit`: functions that compile a kernel for each set of compile-time arguments."""

import contextlib
import functools
import inspect
import pkgutil
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tilewright import _native
from tilewright._kernel import JITKernel, OutIdx, compile, par_compile
from tilewright._options import Flags
from tilewright._targets import TargetLike
from tilewright._tracebacks import entry_point
from tilewright._traces import Traced, Traces, is_constant, is_itself
from tilewright.language._eager import EagerFunction, Interface, is_eager
from tilewright.language._programs import PrimFunc
from tilewright.language._source import Source

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


def _is_learnable(value: object) -> bool:
    """Whether later calls are likely to pass this again, and the dispatcher can tell if they do."""
    if type(value) is tuple:
        return all(map(_is_learnable, value))
    return isinstance(value, float) or is_constant(value) or is_itself(value)


def _setting(name: str) -> property:
    return property(lambda function: function._settings[name])


class Method:
    """A jit or autotuned function that is bound to an object."""

    def __init__(self, function: Any, instance: object) -> None:
        self.__func__, self.__self__ = function, instance
        self.__wrapped__ = types.MethodType(function, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__func__, name)
        takes_arguments = name in ("compile", "get_kernel_source", "get_tir")
        return types.MethodType(found, self.__self__) if takes_arguments else found

    def __reduce__(self) -> tuple[Any, ...]:
        return Method, (self.__func__, self.__self__)


class JITImpl(_native.Dispatcher):
    """What `tw.jit` makes of a function.

    Calls that were seen before are served by the base class; the others come to `_call_slowly`.
    """

    def __init__(self, func: Callable[..., Any], **settings: Any) -> None:
        super().__init__()
        functools.update_wrapper(self, func)
        self.signature = inspect.signature(func)
        self._func = func
        self._source = Source(func)
        self._settings = settings
        self._traces = Traces(self._source)
        self._was_traced = False

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else Method(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        name = self._func.__qualname__
        with contextlib.suppress(AttributeError, ValueError):
            outer = pkgutil.resolve_name(f"{self._func.__module__}:{name}")
            if outer._function is self:  # Its name is that of an autotuned function.
                return getattr, (outer, "_function")
        return name

    out_idx, target, pass_configs, compile_flags = map(
        _setting, ("out_idx", "target", "pass_configs", "compile_flags")
    )

    @property
    def func(self) -> Callable[..., Any]:
        return self._func

    @property
    def func_source(self) -> str:
        return self._source.text

    @property
    def mode(self) -> str:
        return "lazy" if self.is_lazy_mode() else "eager"

    def is_lazy_mode(self) -> bool:
        return self._eager is None

    @functools.cached_property
    def _eager(self) -> EagerFunction | None:
        return EagerFunction(self._source, self.signature) if is_eager(self._source) else None

    @entry_point
    def compile(self, *args: Any, **kwargs: Any) -> JITKernel:
        """The kernel for these arguments, not launched. Keywords may stand in for tensors."""
        if self._eager is None:
            return self._lazy_kernel(args, kwargs)[0]
        kernel = self._eager_kernel(self._eager, *self._eager.bind(args, kwargs))[0]
        kernel._precompile()
        return kernel

    @entry_point
    def par_compile(
        self,
        configs: Iterable[Kwargs | Args],
        num_workers: int | None = None,
        ignore_error: bool = False,
        executor: str = "thread",
    ) -> list[JITKernel | None]:
        """The kernel for each dict or tuple of arguments. See `tw.par_compile`."""
        programs = [
            self.get_tir(**each) if isinstance(each, Mapping) else self.get_tir(*each)
            for each in configs
        ]
        pool: Kwargs = {"num_workers": num_workers, "ignore_error": ignore_error}
        return par_compile(programs, **self._settings, **pool)

    @entry_point
    def get_kernel_source(self, *args: Any, **kwargs: Any) -> str:
        """The emitted source of the kernel for these arguments."""
        return self.compile(*args, **kwargs).get_kernel_source()

    @entry_point
    def get_tir(self, *args: Any, **kwargs: Any) -> PrimFunc:
        """The program for these arguments, traced afresh and not compiled."""
        self._was_traced = True
        if self._eager is not None:
            values, given_sizes = self._eager.bind(args, kwargs)
            constants = {k: v for k, v in values.items() if k not in self._eager.inputs}
            sizes = self._eager.discover(constants).sizes(values, given_sizes)
            return self._trace(constants, sizes)
        program = self._func(*args, **kwargs)
        if not isinstance(program, PrimFunc):
            raise TypeError(
                f"{self._func.__name__} must return a T.prim_func or launch a T.Kernel, "
                f"but it returned {type(program).__name__}"
            )
        program._remake = functools.partial(JITImpl.get_tir, self, *args, **kwargs)
        return program

    def _trace(self, constants: Kwargs, sizes: dict[str, int]) -> PrimFunc:
        assert self._eager is not None
        program = self._eager.trace(constants, sizes)
        program._remake = functools.partial(JITImpl._trace, self, constants, sizes)
        return program

    def _lazy_kernel(self, args: Args, kwargs: Kwargs) -> tuple[JITKernel, Traced]:
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        traced = self._traces.under(bound.arguments)
        kernel = traced.get((), lambda: compile(self.get_tir(*args, **kwargs), **self._settings))
        return kernel, traced

    def _eager_kernel(
        self, eager: EagerFunction, values: Kwargs, given_sizes: Kwargs
    ) -> tuple[JITKernel, Interface, dict[str, int], Traced]:
        constants = {name: value for name, value in values.items() if name not in eager.inputs}
        traced, settings = self._traces.under(constants), self._settings
        self._was_traced = True
        interface = traced.get(Interface, lambda: eager.discover(constants))
        sizes = interface.sizes(values, given_sizes)

        def make() -> JITKernel:
            if settings["out_idx"] is not None:
                raise ValueError("out_idx is for functions that return a T.prim_func; use T.empty")
            return JITKernel(self._trace(constants, sizes), **settings)

        return traced.get(tuple(sizes.items()), make), interface, sizes, traced

    @entry_point
    def _call_slowly(self, args: Args, kwargs: Kwargs) -> Any:
        given = [*args, *kwargs.values()]
        eager = self._eager
        if eager is None:
            kernel, traced = self._lazy_kernel(args, kwargs)
            if all(map(_is_learnable, given)):
                constants = list(enumerate(given))
                self._learn_result(len(given), list(kwargs), constants, traced.record, kernel)
            return kernel

        values, given_sizes = eager.bind(args, kwargs)
        for name in eager.inputs:
            if name not in values:
                raise TypeError(f"{self._func.__name__}: argument '{name}' is missing")
        kernel, interface, sizes, traced = self._eager_kernel(eager, values, given_sizes)
        result = kernel(*(values[name] for name in eager.inputs))

        named = [p.name for p in self.signature.parameters.values() if p.kind <= p.VAR_POSITIONAL]
        names = [*(named[min(at, len(named) - 1)] for at in range(len(args))), *kwargs]
        constants = [(at, given[at]) for at, name in enumerate(names) if name not in eager.inputs]
        if all(_is_learnable(value) for _, value in constants):
            defaulted = [name for name in eager.inputs if name not in names]
            measured = [name for name in sizes if name not in given_sizes]
            self._learn_launch(
                len(given),
                list(kwargs),
                constants,
                traced.record,
                [values[name] for name in defaulted],
                [(names + defaulted).index(name) for name in eager.inputs],
                [interface.pins[name][:3] for name in measured],
                [sizes[name] // interface.pins[name].packed for name in measured],
                kernel,
            )
        return result


def jit(
    func: Callable[..., Any] | None = None,
    *,
    out_idx: OutIdx = None,
    target: TargetLike = None,
    target_host: object = None,
    execution_backend: object = None,
    verbose: object = None,
    pass_configs: Mapping[str, Any] | None = None,
    debug_root_path: object = None,
    compile_flags: Flags = None,
) -> Any:
    """Decorates a function of either style, with the options of `tw.compile`.

    A function that returns a `T.prim_func` gives a kernel when called. One that is itself the
    program, with annotated tensors and a `T.Kernel`, runs when called and returns its outputs.
    """

    def decorate(function: Callable[..., Any]) -> JITImpl:
        return JITImpl(
            function,
            out_idx=out_idx,
            target=target,
            pass_configs=pass_configs,
            compile_flags=compile_flags,
        )

    return decorate if func is None else decorate(func)
