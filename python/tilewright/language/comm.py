"""Communication from inside a kernel: `T.comm`. docs/comm.md says what is ordered, and what is not.

A `peer` is a rank of the current team. What is on its side must be in a symmetric tensor.
"""

from __future__ import annotations

from collections.abc import Callable as _Callable

from tilewright._errors import CompileError as _CompileError
from tilewright._native import Expr as _Node
from tilewright._native import View as _View
from tilewright._native import comm as _comm
from tilewright.language import _buffers, _trace, _values

__all__ = [
    "atomic_add",
    "atomic_and",
    "atomic_cas",
    "atomic_exchange",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_xor",
    "barrier",
    "fence",
    "get",
    "load",
    "put",
    "put_signal",
    "quiet",
    "rank",
    "signal",
    "size",
    "store",
    "wait",
]

_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


def rank() -> _values.Expr:
    """This rank's number in the team that makes the call. It may also stand in shapes and grids."""
    return _values.Expr(_comm.rank())


def size() -> _values.Expr:
    """The number of ranks in that team."""
    return _values.Expr(_comm.size())


def _sides(src: _buffers.Tile, dst: _buffers.Tile, name: str) -> tuple[_View, _View]:
    source = _buffers.view_of(src, f"the source of T.comm.{name}")
    return source, _buffers.view_of(dst, f"the destination of T.comm.{name}")


def _element(place: _buffers.Element, value: _values.Scalar, role: str) -> tuple[_View, _Node]:
    return _buffers.view_of(place, role), _values.converted(value, place.dtype)


def _signal(place: _buffers.Element, value: _values.Scalar, op: str) -> tuple[_View, _Node, bool]:
    if op not in ("set", "add"):
        raise _CompileError(f"a signal's op is 'set' or 'add', not {op!r}")
    return *_element(place, value, "a signal"), op == "add"


def put(
    src: _buffers.Tile, dst: _buffers.Tile, peer: _values.Scalar, *, blocking: bool = True
) -> None:
    """`T.copy` into the peer's `dst`. Unless `blocking`, `src` is in use until `quiet`."""
    sides = _sides(src, dst, "put")
    _comm.put(_trace.builder(), *sides, _values.node(peer), bool(blocking), None)


def put_signal(
    src: _buffers.Tile,
    dst: _buffers.Tile,
    signal: _buffers.Element,
    value: _values.Scalar,
    peer: _values.Scalar,
    *,
    op: str = "set",
    blocking: bool = True,
) -> None:
    """A put, and then a signal which shows the peer that this put has arrived."""
    sides, flag = _sides(src, dst, "put_signal"), _signal(signal, value, op)
    _comm.put(_trace.builder(), *sides, _values.node(peer), bool(blocking), flag)


def get(
    src: _buffers.Tile, dst: _buffers.Tile, peer: _values.Scalar, *, blocking: bool = True
) -> None:
    """`T.copy` from the peer's `src`. Unless `blocking`, the data is there only after `quiet`."""
    sides = _sides(src, dst, "get")
    _comm.get(_trace.builder(), *sides, _values.node(peer), bool(blocking))


def store(dst: _buffers.Element, value: _values.Scalar, peer: _values.Scalar) -> None:
    """A put of one value."""
    operands = _element(dst, value, "what is stored to")
    _comm.store(_trace.builder(), *operands, _values.node(peer))


def load(src: _buffers.Element, peer: _values.Scalar) -> _values.Expr:
    """A get of one value."""
    element = _buffers.view_of(src, "what is loaded")
    return _values.Expr(_comm.load(_trace.builder(), element, _values.node(peer)))


def signal(
    dst: _buffers.Element, value: _values.Scalar, peer: _values.Scalar, *, op: str = "set"
) -> None:
    """Sets or adds to the peer's signal, after all the block's own reads and writes so far."""
    flag = _signal(dst, value, op)
    _comm.signal(_trace.builder(), flag, _values.node(peer))


def wait(signal: _buffers.Element, value: _values.Scalar, *, cmp: str = ">=") -> None:
    """Waits until this rank's own signal compares so with `value`."""
    if cmp not in _COMPARISONS:
        raise _CompileError(f"cmp is one of {', '.join(_COMPARISONS)}, not {cmp!r}")
    element, wanted = _element(signal, value, "a signal")
    _comm.wait(_trace.builder(), element, cmp, wanted)


def fence() -> None:
    """What the block has sent to a rank so far arrives there before what it sends later."""
    _comm.fence(_trace.builder())


def quiet() -> None:
    """Waits until all the block's puts, gets and atomic operations are complete."""
    _comm.quiet(_trace.builder())


def barrier() -> None:
    """Waits for all blocks of all ranks of the team, and for all that they have done."""
    _comm.barrier(_trace.builder())


def _atomic(
    action: str,
    dst: _buffers.Element,
    value: _values.Scalar,
    peer: _values.Scalar,
    previous: bool,
    expected: _Node | None = None,
) -> _values.Expr | None:
    operands = _element(dst, value, "the target of a remote atomic operation")
    old = _comm.atomic(_trace.builder(), *operands, _values.node(peer), action, previous, expected)
    return None if old is None else _values.Expr(old)


def atomic_exchange(
    dst: _buffers.Element, value: _values.Scalar, peer: _values.Scalar
) -> _values.Expr | None:
    """Sets the peer's element, and returns what it held."""
    return _atomic("store", dst, value, peer, True)


def atomic_cas(
    dst: _buffers.Element, expected: _values.Scalar, value: _values.Scalar, peer: _values.Scalar
) -> _values.Expr | None:
    """Sets the peer's element if it has the bits of `expected`, and returns what it held."""
    return _atomic("swap", dst, value, peer, True, _element(dst, expected, "what is compared")[1])


def _combining(name: str, op: str) -> _Callable[..., _values.Expr | None]:
    def function(
        dst: _buffers.Element,
        value: _values.Scalar,
        peer: _values.Scalar,
        *,
        return_prev: bool = False,
    ) -> _values.Expr | None:
        return _atomic(op, dst, value, peer, bool(return_prev))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Combines a value into the peer's element by `{op}`, indivisibly."
    return function


atomic_add = _combining("atomic_add", "+")
atomic_min = _combining("atomic_min", "min")
atomic_max = _combining("atomic_max", "max")
atomic_and = _combining("atomic_and", "&")
atomic_or = _combining("atomic_or", "|")
atomic_xor = _combining("atomic_xor", "^")
