"""Reductions with any operator, scans, sorts and histograms: of tiles, and across a warp."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from tilewright import _native
from tilewright._errors import CompileError
from tilewright.language import _math, _trace
from tilewright.language._buffers import Tile, axis, scalars_of, view_of
from tilewright.language._dtype_names import is_float
from tilewright.language._scalar_functions import Item, as_python, evaluate, parts
from tilewright.language._values import Expr, converted, node

Tiles: TypeAlias = Tile | tuple[Tile, ...]
Operator: TypeAlias = str | Callable[[Any, Any], Any]
Less: TypeAlias = Callable[[Any, Any], Any]

_NAMED: dict[str, Callable[[Any, Any], Any]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "min": _math.min,
    "max": _math.max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}


def _views(tiles: Tiles | None, role: str) -> list[_native.View]:
    return [scalars_of(tile, role) for tile in parts(tiles)]


def _combiner(op: Operator) -> Callable[[Item, Item], Item]:
    if not callable(op) and op not in list(_NAMED):
        raise CompileError(f"op is a function or one of {', '.join(_NAMED)}, not {op!r}")

    def combine(a: Item, b: Item) -> Item:
        if not callable(op):
            return [node(_NAMED[op](Expr(x), Expr(y))) for x, y in zip(a, b, strict=True)]
        result = evaluate(op, [a, b])
        if len(result) != len(a):
            raise CompileError(f"op returns {len(result)} values, but the items have {len(a)}")
        for total, part in zip(result, a, strict=True):
            if is_float(total.dtype) and not is_float(part.dtype):
                raise CompileError(f"op returns {total.dtype} for items of {part.dtype}; cast it")
        return result

    return combine


def _comparison(less: Less | None) -> Callable[[Item, Item], _native.Expr] | None:
    if less is not None and not callable(less):
        raise CompileError(f"less must be a function, not {less!r}")

    def compare(a: Item, b: Item) -> _native.Expr:
        assert less is not None
        result = evaluate(less, [a, b])
        if len(result) != 1:
            raise CompileError(f"less must return one truth value, not {len(result)} values")
        return _native.truth(result[0])

    return None if less is None else compare


def _initial(init: Any) -> Item:
    return [converted(x, "float64") if isinstance(x, float) else node(x) for x in parts(init)]


def reduce(src: Tiles, out: Tiles, op: Operator, dim: int = -1, *, init: Any = None) -> None:
    """Combines the items along `dim`, in order, by an associative operator."""
    source, result = (_views(tiles, "an operand of T.reduce") for tiles in (src, out))
    _native.reduce_tile(_trace.builder(), source, result, axis(dim), _combiner(op), _initial(init))


def scan(
    src: Tiles,
    dst: Tiles | None = None,
    op: Operator = "sum",
    dim: int = -1,
    *,
    init: Any = None,
    exclusive: bool = False,
    reverse: bool = False,
) -> None:
    """Running totals along `dim`; in place without `dst`. An exclusive scan needs `init`."""
    source = _views(src, "the source of a scan")
    result = source if dst is None else _views(dst, "the result of a scan")
    _native.scan_tile(
        _trace.builder(),
        source,
        result,
        axis(dim),
        _combiner(op),
        _initial(init),
        bool(exclusive),
        bool(reverse),
    )


def cumsum(
    src: Tile,
    dst: Tile | None = None,
    dim: int = 0,
    reverse: bool = False,
    annotations: object = None,
) -> None:
    """Inclusive running sums along `dim`; in place without `dst`."""
    scan(src, dst, "sum", dim, reverse=reverse)


def cummax(
    src: Tile,
    dst: Tile | None = None,
    dim: int = 0,
    reverse: bool = False,
    annotations: object = None,
) -> None:
    """Like `T.cumsum`, for the greatest so far."""
    scan(src, dst, "max", dim, reverse=reverse)


def _find_extreme(src: Tile, out: Tile, dim: int, values: Tile | None, greatest: bool) -> None:
    role = "an operand of T.argmax" if greatest else "an operand of T.argmin"
    _native.find_extreme_in_tile(
        _trace.builder(),
        view_of(src, role),
        view_of(out, role),
        _views(values, role),
        axis(dim),
        greatest,
    )


def argmax(src: Tile, out: Tile, dim: int = -1, *, values: Tile | None = None) -> None:
    """The index of the first greatest element along `dim`, or of the first NaN."""
    _find_extreme(src, out, dim, values, greatest=True)


def argmin(src: Tile, out: Tile, dim: int = -1, *, values: Tile | None = None) -> None:
    """The index of the first least element along `dim`, or of the first NaN."""
    _find_extreme(src, out, dim, values, greatest=False)


def sort(
    keys: Tiles,
    values: Tiles | None = None,
    dim: int = -1,
    *,
    descending: bool = False,
    less: Less | None = None,
) -> None:
    """Sorts along `dim`, stably and in place. `values` move with their keys."""
    tiles = (_views(tiles, "an operand of T.sort") for tiles in (keys, values))
    _native.sort_tile(
        _trace.builder(), next(tiles), next(tiles), axis(dim), _comparison(less), bool(descending)
    )


def top_k(src: Tile, values: Tile, indices: Tile, dim: int = -1, *, largest: bool = True) -> None:
    """The greatest along `dim`, as many as `values` holds, in order, and their indices."""
    source, best, places = (view_of(t, "an operand of T.top_k") for t in (src, values, indices))
    _native.top_k_of_tile(_trace.builder(), source, best, places, axis(dim), bool(largest))


def histogram(src: Tile, counts: Tile, clear: bool = True) -> None:
    """Counts each integer of `src` in that element of `counts`, if there is one."""
    source, result = (view_of(tile, "an operand of T.histogram") for tile in (src, counts))
    _native.histogram_of_tile(_trace.builder(), source, result, bool(clear))


def _item(value: Any) -> Item:
    if not parts(value):
        raise CompileError(f"expected a scalar or a tuple of them, but got {value!r}")
    return list(map(node, parts(value)))


def warp_scan(value: Any, op: Operator = "sum") -> Any:
    """In each lane, the total of the values up to its own. A value may be a tuple."""
    item = _item(value)
    if op in ("sum", "prod"):
        item = [_native.cast("int32", part) if part.dtype == "bool" else part for part in item]
    return as_python(_native.scan_warp(_trace.builder(), item, _combiner(op)))


def warp_reduce(value: Any, op: Operator = "sum") -> Any:
    """In every lane, the total of the warp's values, in the order of the lanes."""
    totals = _item(warp_scan(value, op))
    return as_python([_trace.builder().shuffle(part, node(31), node(-1)) for part in totals])


def warp_sort(
    key: Any, value: Any = None, *, descending: bool = False, less: Less | None = None
) -> Any:
    """In lane i, the key that comes i-th in a stable sort; with `value`, a pair of both."""
    keys = _item(key)
    item = [*keys, *map(node, parts(value))]
    item = _native.sort_warp(_trace.builder(), item, len(keys), _comparison(less), bool(descending))
    return (
        as_python(item)
        if value is None
        else (as_python(item[: len(keys)]), as_python(item[len(keys) :]))
    )
