"""`T.prim_func` and `T.macro`."""

import functools
import inspect
import pkgutil
from collections.abc import Callable
from typing import Any

from tilewright._errors import CompileError
from tilewright._tracebacks import entry_point
from tilewright.language import _trace
from tilewright.language._buffers import Element, Elements, Slice, Variable, VectorVariable
from tilewright.language._eager import EagerFunction
from tilewright.language._rewrite import rewrite
from tilewright.language._source import Source
from tilewright.language._statements import Statements


@entry_point
def prim_func(func: Callable[..., Any] | None = None) -> Any:
    """Traces a function whose parameters are all annotated as tensors or scalars."""
    if func is None:
        return prim_func
    function = EagerFunction(Source(func), inspect.signature(func), has_constants=False)
    program = function.trace({}, {})
    if "<locals>" not in func.__qualname__:
        name = f"{func.__module__}:{func.__qualname__}"
        program._remake = functools.partial(pkgutil.resolve_name, name)
    return program


def _last_name(annotation: object) -> str:
    name = annotation if type(annotation) is str else getattr(annotation, "__name__", "")
    return name.split(".")[-1]


def macro(func: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """Makes a function whose statements are traced into the kernel at each call.

    Buffers are passed by reference. Scalars are passed by value, unless annotated `T.Ref`.
    """
    if func is None:
        return macro
    source = Source(func)
    signature = inspect.signature(func)
    kinds = {name: _last_name(each) for name, each in func.__annotations__.items()}

    @functools.wraps(func)
    def inline(*args: Any, **kwargs: Any) -> Any:
        trace = _trace.current()
        statements = Statements(trace)
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        for name, value in bound.arguments.items():
            if kinds.get(name) in ("Ref", "Var") and isinstance(value, Element):
                bound.arguments[name] = _variable_at(name, value)
            elif kinds.get(name) in ("Ref", "Var") and isinstance(value, Elements):
                bound.arguments[name] = VectorVariable(
                    [_variable_at(name, at) for at in value._places]
                )
            elif kinds.get(name) == "Ref" and not isinstance(value, Slice):
                raise CompileError(f"'{name}' is a T.Ref, so it needs a variable or an element")
            else:
                bound.arguments[name] = statements.snapshot(name, value)
        return _frozen(statements, statements.run(rewrite(source), bound))

    return inline


def _variable_at(name: str, element: Element) -> Variable:
    indices = [_trace.builder().snapshot(name + "_index", i) for i in element._indices]
    return Variable(element._buffer, indices)


def _frozen(statements: Statements, result: Any) -> Any:
    """A macro's result must not change when a later macro in the same expression stores."""
    if type(result) is tuple:
        return tuple(_frozen(statements, item) for item in result)
    if statements.is_new_variable(result):
        return result
    return statements.snapshot("result", result)
