"""`T.prim_func` and `T.macro`."""

import functools
import inspect
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

from tilewright import _inspection, _native
from tilewright._errors import CompileError
from tilewright._tracebacks import entry_point
from tilewright.language import _trace
from tilewright.language._buffers import Buffer, Element, Variable
from tilewright.language._parameters import Ref, declare
from tilewright.language._rewrite import rewrite
from tilewright.language._source import Source
from tilewright.language._statements import Statements
from tilewright.language._values import Expr


class PrimFunc:
    """A traced program. It prints as its IR."""

    _remake: Callable[[], "PrimFunc"] | None = None  # For a pickle.

    def __init__(self, parameters: Sequence[Buffer | Expr], outputs: Sequence[int] = ()) -> None:
        natives = [p._buffer if isinstance(p, Buffer) else p._node for p in parameters]
        self._function = _trace.builder().finish(natives)
        self._is_plain = _trace.builder().is_plain
        self._is_tensor = [isinstance(parameter, Buffer) for parameter in parameters]
        self._outputs = outputs
        _inspection.note(self, list(outputs), _native.Options())

    @classmethod
    def _made_of(
        cls, function: _native.Function, is_tensor: Sequence[bool], outputs: Sequence[int]
    ) -> "PrimFunc":
        """A program that the compiler has written."""
        made = cls.__new__(cls)
        made._function, made._is_plain = function, False
        made._is_tensor, made._outputs = list(is_tensor), outputs
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        from tilewright._pickling import reduce_program

        return reduce_program(self)

    def __str__(self) -> str:
        return str(self._function)


@entry_point
def prim_func(func: Callable[..., Any]) -> PrimFunc:
    """Traces a function whose parameters are all annotated as tensors or scalars."""
    source = Source(func)
    signature = inspect.signature(func)
    with _trace.tracing(source) as trace:
        parameters = {name: declare(name, source.annotation(name)) for name in signature.parameters}
        arguments = inspect.BoundArguments(signature, parameters)
        if Statements(trace).run(rewrite(source), arguments) is not None:
            raise CompileError("a T.prim_func returns nothing; name its outputs with out_idx")
        program = PrimFunc(list(parameters.values()))
    if "<locals>" not in func.__qualname__:
        name = f"{func.__module__}:{func.__qualname__}"
        program._remake = functools.partial(pkgutil.resolve_name, name)
    return program


def macro(func: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function whose statements are traced into the kernel at each call.

    Buffers are passed by reference. Scalars are passed by value, unless annotated `T.Ref`.
    """
    source = Source(func)
    signature = inspect.signature(func)
    references = {
        name
        for name, annotation in func.__annotations__.items()
        if annotation is Ref or (type(annotation) is str and annotation.split(".")[-1] == "Ref")
    }

    @functools.wraps(func)
    def inline(*args: Any, **kwargs: Any) -> Any:
        trace = _trace.current()
        statements = Statements(trace)
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        for name, value in bound.arguments.items():
            if name not in references:
                bound.arguments[name] = statements.snapshot(name, value)
            elif isinstance(value, Element):
                indices = [trace.builder.snapshot(name + "_index", i) for i in value._indices]
                bound.arguments[name] = Variable(value._buffer, indices)
            else:
                raise CompileError(f"'{name}' is a T.Ref, so it needs a variable or an element")
        return _frozen(statements, statements.run(rewrite(source), bound))

    return inline


def _frozen(statements: Statements, result: Any) -> Any:
    """A macro's result must not change when a later macro in the same expression stores."""
    if type(result) is tuple:
        return tuple(_frozen(statements, item) for item in result)
    if statements.is_new_variable(result):
        return result
    return statements.snapshot("result", result)
