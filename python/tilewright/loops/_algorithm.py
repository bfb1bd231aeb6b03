"""Computations over domains."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from tilewright import _native
from tilewright._errors import CompileError
from tilewright._tracebacks import entry_point
from tilewright.language import _dtypes, _trace
from tilewright.language._buffers import Buffer, Element
from tilewright.language._values import Expr, Scalar, converted, node, nodes


def _maybe(value: Any) -> _native.Expr | None:
    return None if value is None else node(value)


@contextlib.contextmanager
def _at_the_users_line() -> Iterator[tuple[str, int]]:
    line = _trace.location()
    try:
        yield line
    except CompileError as error:
        _trace.locate(error, *line)
        raise


class Algorithm:
    """What to compute: computations over domains, which run in the order of their declarations.

    Inputs, outputs and scalars are the parameters of its kernels, in the order of theirs.
    """

    __module__ = "tilewright.loops"

    def __init__(self, name: str) -> None:
        self._algorithm = _native.loops.Algorithm(name, *_trace.location())
        self._is_tensor: list[bool] = []

    def _tensor(self, name: str, shape: Any, dtype: Any, is_input: bool) -> Buffer:
        with _at_the_users_line():
            made = self._algorithm.tensor(name, _dtypes.dtype(dtype), nodes(shape), is_input)
        self._is_tensor.append(True)
        return Buffer(made)

    @entry_point
    def input(self, name: str, shape: Any, dtype: Any = "float32") -> Buffer:
        """A tensor that is only read. Its sizes may come from `T.dynamic`."""
        return self._tensor(name, shape, dtype, True)

    @entry_point
    def output(self, name: str, shape: Any, dtype: Any = "float32") -> Buffer:
        """A tensor that is written, and perhaps read."""
        return self._tensor(name, shape, dtype, False)

    @entry_point
    def scalar(self, name: str, dtype: Any = "float32") -> Expr:
        """A number that each call gives."""
        with _at_the_users_line():
            made = self._algorithm.scalar(name, _dtypes.dtype(dtype))
        self._is_tensor.append(False)
        return Expr(made)

    @entry_point
    def temporary(self, name: str, shape: Any, dtype: Any = "float32") -> Buffer:
        """A buffer that callers do not see."""
        with _at_the_users_line():
            return Buffer(self._algorithm.temporary(name, _dtypes.dtype(dtype), nodes(shape)))

    @entry_point
    def iterator(self, name: str, start: Scalar, stop: Scalar | None = None) -> Expr:
        """An index with the bounds of a `range`, which may use other iterators and read buffers."""
        with _at_the_users_line():
            bounds = nodes((0, start) if stop is None else (start, stop))
            return Expr(self._algorithm.iterator(name, *bounds))

    @entry_point
    def update(
        self,
        name: str,
        iterators: Sequence[Expr],
        element: Expr,
        value: Scalar,
        *,
        where: Expr | None = None,
        shares: Expr | None = None,
    ) -> None:
        """Stores `value` in `element` at each point of the iterators at which `where` holds.

        It runs after the computation before it; or, down to the iterator `shares`, in its loops.
        """
        with _at_the_users_line() as line:
            if not isinstance(element, Element):
                raise CompileError(f"an update needs an element of a buffer, not {element!r}")
            domain = nodes(iterators), _maybe(where), _maybe(shares)
            stored = converted(value, element._node.dtype)
            self._algorithm.update(name, *domain, element._node, stored, *line)

    @entry_point
    def computation(
        self,
        name: str,
        iterators: Sequence[Expr],
        value: Scalar,
        *,
        where: Expr | None = None,
        shares: Expr | None = None,
    ) -> Buffer:
        """Like `update`, into a new temporary of that name which the iterators index."""
        with _at_the_users_line() as line:
            domain = nodes(iterators), _maybe(where), _maybe(shares)
            return Buffer(self._algorithm.computation(name, *domain, node(value), *line))
