"""TVMScript's statements and declarations, as the language says them."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from tilewright import language as T
from tilewright._errors import CompileError
from tilewright.compat._tvm import Var
from tilewright.language import _trace
from tilewright.language._buffers import Buffer, Variable
from tilewright.language._names import Formula
from tilewright.language._parameters import at_address, buffer
from tilewright.language._statements import Statements
from tilewright.language._values import Expr, Scalar

__all__ = [
    "Assert",
    "Ptr",
    "Unroll",
    "Vectorized",
    "WarpSpecialize",
    "While",
    "allocate",
    "bind",
    "boolean",
    "break_loop",
    "buffer",
    "buffer_decl",
    "buffer_store",
    "continue_loop",
    "decl_buffer",
    "func_attr",
    "func_name",
    "get_let_value",
    "handle",
    "has_let_value",
    "ignore_loop_partition",
    "index_to_coordinates",
    "likely",
    "match_buffer",
    "meta_var",
    "sblock_alloc_buffer",
    "tvm_thread_invariant",
    "var",
]

Value = TypeVar("Value")

Unroll, Vectorized, WarpSpecialize, boolean = T.unroll, T.vectorized, T.ws, T.bool


# Values.


def likely(cond: Value, span: object = None) -> Value:
    return cond


def ignore_loop_partition(predicate: Value) -> Value:
    return predicate


tvm_thread_invariant = likely


def var(dtype: Any, name: str = "") -> Any:
    return Var(name or _trace.target_name() or "size", dtype)


def bind(value: Scalar, type_annotation: object = None) -> Any:
    """What `name = value` keeps."""
    trace = _trace.current()
    return Statements(trace).snapshot(trace.target_name or "value", value)


def meta_var(value: Any) -> Any:
    """What a name stands for as it is written, so that each use reads memory anew."""
    return Formula(value._node) if isinstance(value, Expr) else value


def get_let_value(var: object) -> Any:
    """The expression that was assigned to a name, or None."""
    return getattr(var, "_definition", None)


def has_let_value(var: object) -> bool:
    return get_let_value(var) is not None


def index_to_coordinates(index: Any, shape: Sequence[Any]) -> list[Any]:
    """Those of an element, by its number row by row."""
    if not shape:
        return []
    return [*index_to_coordinates(index // shape[-1], shape[:-1]), index % shape[-1]]


# Buffers.


def handle(dtype: Any = None, storage_scope: str = "global", *, is_size_var: bool = False) -> Any:
    """Annotates a parameter that is an address."""
    return T.ptr


Ptr = handle


class TensorOfAnyKind(T.Tensor):
    """TileLang's `T.Buffer`."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return buffer(*args, **kwargs)


buffer_decl = buffer


def decl_buffer(
    shape: Any,
    dtype: Any = "float32",
    data: Any = None,
    strides: Any = None,
    elem_offset: Scalar | None = None,
    scope: str = "global",
    *hints: Any,
    **named_hints: Any,
) -> Any:
    """A view of `data`, or without that an allocation."""
    made = buffer(shape, dtype, data, strides, elem_offset, scope, *hints, **named_hints)
    if data is None and strides:
        raise CompileError("an allocation cannot be given strides")
    return T.alloc_buffer(shape, dtype, scope) if data is None else made


sblock_alloc_buffer = decl_buffer


def allocate(
    shape: Any, dtype: Any = "float32", scope: str = "global", annotations: object = None
) -> Buffer:
    return T.alloc_buffer(shape, dtype, scope)


def match_buffer(
    param: Any,
    shape: Any = None,
    dtype: Any = "float32",
    data: None = None,
    *more: Any,
    **named: Any,
) -> Buffer:
    """The tensor that a `T.handle` parameter stands for."""
    if not isinstance(param, Expr) or shape is None or data is not None:
        raise CompileError("T.match_buffer takes a T.handle and a shape, and no data")
    return at_address(param, buffer(shape, dtype, None, *more, **named))


def buffer_store(
    buffer: Buffer | Variable, value: Scalar, indices: Any, predicate: Scalar | None = None
) -> None:
    with T.If(True if predicate is None else predicate), T.Then():
        buffer[tuple(indices) if isinstance(indices, Sequence) else indices] = value


# Control flow.


def Assert(
    condition: Scalar, message: Any, error_kind: str = "RuntimeError"
) -> contextlib.AbstractContextManager[None]:
    """An `assert`, on its own or at the head of a `with`."""
    text = message if isinstance(message, str) else "".join(map(str, message))
    if not Statements(_trace.current()).holds(condition, lambda: text):
        raise CompileError(f"assertion failed: {text}")
    return contextlib.nullcontext()


@contextlib.contextmanager
def While(condition: Scalar) -> Iterator[None]:
    trace = _trace.current()
    if trace.has_line_emitted():
        raise CompileError("the condition of a T.While cannot have effects; use 'while'")
    statements = Statements(trace)
    statements.begin_while()
    statements.test_while(meta_var(condition))
    yield
    statements.end_while()


def break_loop(span: object = None) -> None:
    T.loop_break()


def continue_loop(span: object = None) -> None:
    _trace.builder().jump(False)


# The function.


def func_attr(attrs: Mapping[str, Any]) -> None:
    _trace.current().attributes.update(attrs)


def func_name(name: str) -> None:
    func_attr({"global_symbol": name})
