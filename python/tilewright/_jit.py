"""`tw.jit`: functions that compile a kernel for each set of compile-time arguments."""

import enum
import functools
import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from tilewright import _native
from tilewright._kernel import JITKernel, OutIdx, compile
from tilewright._options import Flags, make_options
from tilewright._tracebacks import entry_point
from tilewright.language._eager import EagerFunction, Interface, is_eager
from tilewright.language._functions import PrimFunc
from tilewright.language._source import Source
from tilewright.language._values import Expr

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


def _key(name: str, value: Any) -> Hashable:
    """A key that is equal only for values that trace alike: 1, 1.0 and True all differ."""
    if isinstance(value, list | tuple):
        return type(value), tuple(_key(name, item) for item in value)
    if isinstance(value, set | frozenset):
        return type(value), frozenset(_key(name, item) for item in value)
    if isinstance(value, dict):
        return dict, tuple((_key(name, k), _key(name, v)) for k, v in value.items())
    if isinstance(value, float):
        return "float", value.hex()
    if isinstance(value, Expr):
        return Expr, value._node
    if hasattr(value, "__dlpack__") or not isinstance(value, Hashable):
        raise TypeError(
            f"argument '{name}' has no tensor or dtype annotation, so it is a compile-time value, "
            f"which a {type(value).__name__} cannot be"
        )
    return type(value), value


def _is_immutable(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_is_immutable, value))
    if type(value).__name__ == "dtype" or inspect.isfunction(value):
        return True
    return value is None or isinstance(value, int | float | str | enum.Enum | type)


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
        self._interfaces: dict[Hashable, Interface] = {}
        self._kernels: dict[Hashable, JITKernel] = {}
        self._was_traced = False

    @functools.cached_property
    def _eager(self) -> EagerFunction | None:
        return EagerFunction(self._source, self.signature) if is_eager(self._source) else None

    @entry_point
    def compile(self, *args: Any, **kwargs: Any) -> JITKernel:
        """The kernel for these arguments, not launched. Keywords may stand in for tensors."""
        if self._eager is None:
            return self._lazy_kernel(args, kwargs)
        kernel = self._eager_kernel(self._eager, *self._eager.bind(args, kwargs))[0]
        kernel._precompile()
        return kernel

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
            return self._eager.trace(constants, sizes)
        program = self._func(*args, **kwargs)
        if not isinstance(program, PrimFunc):
            raise TypeError(
                f"{self._func.__name__} must return a T.prim_func or launch a T.Kernel, "
                f"but it returned {type(program).__name__}"
            )
        return program

    def _lazy_kernel(self, args: Args, kwargs: Kwargs) -> JITKernel:
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        key = tuple(_key(name, value) for name, value in bound.arguments.items())
        if key not in self._kernels:
            self._kernels.setdefault(key, compile(self.get_tir(*args, **kwargs), **self._settings))
        return self._kernels[key]

    def _eager_kernel(
        self, eager: EagerFunction, values: Kwargs, given_sizes: Kwargs
    ) -> tuple[JITKernel, Interface, dict[str, int]]:
        constants = {name: value for name, value in values.items() if name not in eager.inputs}
        key = tuple(_key(name, value) for name, value in constants.items())
        self._was_traced = True
        if key not in self._interfaces:
            self._interfaces[key] = eager.discover(constants)
        interface = self._interfaces[key]
        sizes = interface.sizes(values, given_sizes)
        specialised = key, tuple(sizes.values())
        if specialised not in self._kernels:
            settings = self._settings
            if settings["out_idx"] is not None:
                raise ValueError("out_idx is for functions that return a T.prim_func; use T.empty")
            options = make_options(settings["pass_configs"], settings["compile_flags"])
            kernel = JITKernel(eager.trace(constants, sizes), None, settings["target"], options)
            self._kernels.setdefault(specialised, kernel)
        return self._kernels[specialised], interface, sizes

    @entry_point
    def _call_slowly(self, args: Args, kwargs: Kwargs) -> Any:
        given = [*args, *kwargs.values()]
        eager = self._eager
        if eager is None:
            kernel = self._lazy_kernel(args, kwargs)
            if all(map(_is_immutable, given)):
                self._learn_result(len(given), list(kwargs), list(enumerate(given)), kernel)
            return kernel

        values, given_sizes = eager.bind(args, kwargs)
        for name in eager.inputs:
            if name not in values:
                raise TypeError(f"{self._func.__name__}: argument '{name}' is missing")
        kernel, interface, sizes = self._eager_kernel(eager, values, given_sizes)
        result = kernel(*(values[name] for name in eager.inputs))

        names = [*list(self.signature.parameters)[: len(args)], *kwargs]
        constants = [(at, given[at]) for at, name in enumerate(names) if name not in eager.inputs]
        if all(_is_immutable(value) for _, value in constants):
            defaulted = [name for name in eager.inputs if name not in names]
            measured = [name for name in sizes if name not in given_sizes]
            self._learn_launch(
                len(given),
                list(kwargs),
                constants,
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
    target: str | None = None,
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
