"""The loops that `for` can run over."""

import functools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tilewright import _native
from tilewright._errors import CompileError
from tilewright._native import LoopKind
from tilewright.language import _trace
from tilewright.language._buffers import Buffer, Slice
from tilewright.language._layouts import Fragment
from tilewright.language._values import Expr, Scalar, node, nodes


class Loop:
    """A run-time loop with `rank` indices, whose body is traced once."""

    def __init__(self, rank: int) -> None:
        self._rank = rank
        self._frames = 1

    def __iter__(self) -> Iterator[Any]:
        raise CompileError(
            "T's loops work only in a 'for' statement of a T.prim_func, a T.macro or a tw.jit "
            "function that launches a T.Kernel"
        )

    def _open(self, builder: _native.Builder, names: list[str]) -> list[_native.Expr]:
        raise NotImplementedError

    def begin(self, names: tuple[str, ...], unpacked: bool) -> Any:
        if unpacked and len(names) != self._rank:
            raise CompileError(f"this loop has {self._rank} indices, but {len(names)} are named")
        trace = _trace.current()
        fitting = list(names) if len(names) == self._rank else ["i"] * self._rank
        indices = tuple(map(Expr, self._open(trace.builder, fitting)))
        trace.open("loop")
        return indices if unpacked or self._rank > 1 else indices[0]

    def iterations(self, names: tuple[str, ...], unpacked: bool) -> Iterable[Any]:
        return [self.begin(names, unpacked)]

    def jump(self, leaves_loop: bool) -> bool:
        """Says whether Python itself is to jump."""
        _trace.builder().jump(leaves_loop)
        return False

    def end(self) -> None:
        trace = _trace.current()
        trace.close()
        for _ in range(self._frames):
            trace.builder.end()


class Expansion:
    """A loop over Python's own objects, whose body is traced once for each."""

    def __init__(self, items: Any) -> None:
        if isinstance(items, Expr | Buffer | Slice) and not isinstance(items, Iterable):
            raise CompileError(f"a loop cannot run over {items}; use range, or one of T's loops")
        self._items: Iterable[Any] = items
        self._depth = len(_trace.current().scopes)

    def iterations(self, names: tuple[str, ...], unpacked: bool) -> Iterable[Any]:
        return self._items

    def jump(self, leaves_loop: bool) -> bool:
        if any(scope.kind != "kernel" for scope in _trace.current().scopes[self._depth :]):
            raise CompileError(
                f"a loop over a {type(self._items).__name__} is over before the kernel runs, so "
                f"its '{'break' if leaves_loop else 'continue'}' cannot be in a run-time branch"
            )
        return True

    def end(self) -> None:
        pass


class _Nest(Loop):
    def __init__(
        self,
        ranges: list[tuple[Scalar, Scalar | None, Scalar | None]],
        kind: LoopKind = LoopKind.SERIAL,
        stages: int = 0,
        splits: int = 0,
    ) -> None:
        super().__init__(len(ranges))
        self._frames = len(ranges)
        self._kind = kind
        self._hints = stages, splits
        self._ranges = [
            nodes([*((0, start) if stop is None else (start, stop)), 1 if step is None else step])
            for start, stop, step in ranges
        ]

    def _open(self, builder: _native.Builder, names: list[str]) -> list[_native.Expr]:
        return [
            builder.begin_for(name, start, stop, step, self._kind, *self._hints)
            for name, (start, stop, step) in zip(names, self._ranges, strict=True)
        ]


class _Parallel(Loop):
    def __init__(self, extents: tuple[Scalar, ...], layout: object = None) -> None:
        super().__init__(len(extents))
        self._layout = layout
        self._extents = [node(extent) for extent in extents]

    def _open(self, builder: _native.Builder, names: list[str]) -> list[_native.Expr]:
        indices = builder.begin_parallel(names, self._extents)
        if isinstance(self._layout, Fragment):
            self._layout._impose(indices[0])
        return indices


def Parallel(
    *extents: Scalar,
    coalesced_width: int | None = None,
    loop_layout: object = None,
    prefer_async: bool | None = None,
    annotations: object = None,
) -> Loop:
    """Independent iterations over a box, shared among the threads.

    `loop_layout`, a `T.Fragment`, says which thread runs which. The other keywords are hints.
    """
    return _Parallel(extents, loop_layout)


def parallel(start: Scalar, stop: Scalar | None = None, *, annotations: object = None) -> Loop:
    """A Parallel loop with one index, which counts from 0."""
    if stop is not None and node(start).constant != 0:
        raise CompileError(f"T.parallel starts at 0, not at {start}")
    return _Parallel((start if stop is None else stop,))


class _Persistent(Loop):
    def __init__(
        self, domain: Sequence[Scalar], wave_size: Scalar, index: Scalar, group: Scalar
    ) -> None:
        super().__init__(len(domain))
        self._frames = 2
        self._domain = [Expr(extent) for extent in nodes(domain)]
        self._tiles, self._group = nodes([index, wave_size]), Expr(node(group))

    def _open(self, builder: _native.Builder, names: list[str]) -> list[_native.Expr]:
        *others, last = self._domain
        radices = [self._group, *reversed(others)]
        count = functools.reduce(operator.mul, radices, (last + self._group - 1) // self._group)
        first, step = self._tiles
        number = Expr(builder.begin_for("tile", first, node(count), step, LoopKind.SERIAL, 0, 0))
        digits = []
        for radix in radices:
            digits.append(number % radix)
            number //= radix
        point = [*reversed(digits[1:]), number * self._group + digits[0]]
        indices = [builder.snapshot(name, node(i)) for name, i in zip(names, point, strict=True)]
        builder.begin_if(node(Expr(indices[-1]) < last))
        return indices


def Persistent(
    domain: Sequence[Scalar],
    wave_size: Scalar,
    index: Scalar,
    group_size: Scalar = 8,
    num_stages: int = 0,
    *,
    annotations: object = None,
) -> Loop:
    """The tiles `index`, `index + wave_size` and so on of a box, numbered in groups of columns.

    The other keywords are hints.
    """
    return _Persistent(domain, wave_size, index, group_size)


def serial(
    start: Scalar,
    stop: Scalar | None = None,
    step: Scalar | None = None,
    *,
    annotations: object = None,
) -> Loop:
    """Like `range`, with bounds that may be run-time values."""
    return _Nest([(start, stop, step)])


Serial = serial


def unroll(
    start: Scalar,
    stop: Scalar | None = None,
    step: Scalar | None = None,
    *,
    explicit: bool = False,
    unroll_factor: int | None = None,
    annotations: object = None,
) -> Loop:
    """A serial loop that is worth unrolling. Its index is still a run-time value."""
    return _Nest([(start, stop, step)], LoopKind.UNROLLED)


def vectorized(start: Scalar, stop: Scalar | None = None, *, annotations: object = None) -> Loop:
    """Independent iterations of one thread, done as vector operations where possible."""
    return _Nest([(start, stop, None)], LoopKind.VECTORIZED)


def grid(*extents: Scalar) -> Loop:
    """Nested serial loops."""
    if not extents:
        raise CompileError("T.grid needs at least one extent")
    return _Nest([(extent, None, None) for extent in extents])


def Pipelined(
    start: Scalar,
    stop: Scalar | None = None,
    num_stages: int = 0,
    order: object = None,
    stage: object = None,
    sync: object = None,
    group: object = None,
    annotations: object = None,
    *,
    splits: int = 0,
) -> Loop:
    """A serial loop whose copies may run `num_stages` iterations ahead. Other keywords are hints.

    If the loop only accumulates, `splits` blocks may share its iterations (split-K).
    """
    stages, splits = operator.index(num_stages), operator.index(splits)
    return _Nest([(start, stop, None)], stages=stages, splits=splits)


def loop_break() -> None:
    """The same as `break`."""
    _trace.builder().jump(True)
