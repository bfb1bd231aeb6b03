"""TileLang's votes, elections and reductions among threads."""

import contextvars
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tilewright.language as T
from tilewright._errors import CompileError
from tilewright.compat._tvm import const
from tilewright.language import _threads, _trace
from tilewright.language._values import Expr, Scalar, node

_LANES = 32
_ALL = 0xFFFFFFFF


class CommReducer(NamedTuple):
    """A commutative operator, which takes the values of one item and then those of another."""

    combiner: Callable[..., Any]
    identity: Sequence[Scalar]

    def __call__(self, a: Sequence[Any], b: Sequence[Any]) -> list[Expr]:
        result = self.combiner(*a, *b)
        results = result if isinstance(result, Sequence) else [result]
        kept = (node(old.dtype(new)) for old, new in zip(a, results, strict=True))
        return [Expr(_trace.builder().snapshot("total", each)) for each in kept]


_reducer: contextvars.ContextVar[CommReducer] = contextvars.ContextVar("reducer")


def _attr(node: Any, attr_key: str, value: Any) -> Any:
    if attr_key == "reduce_scope":
        _reducer.set(node)
    return T.attr(node, attr_key, value)


def _along(values: list[Any], combine: CommReducer, stride: int, count: int) -> list[Any]:
    """Combines the values of `count` threads whose numbers are `stride` apart."""
    thread, threads = _threads._thread(), math.prod(_trace.current().thread_counts)
    by_shuffles = threads % _LANES == 0 and _LANES % stride == 0
    while by_shuffles and count % 2 == 0 and stride < _LANES:
        values = combine(values, [T.shfl_xor(value, stride) for value in values])
        stride, count = 2 * stride, count // 2
    if count == 1:
        return values
    offers = [T.alloc_shared(threads, value.dtype) for value in values]
    for offer, value in zip(offers, values, strict=True):
        offer[thread] = value
    T.sync_threads()
    first = thread - thread // stride % count * stride
    totals = [T.alloc_var(offer.dtype, offer[first]) for offer in offers]
    loop = T.serial(1, count)
    other = first + loop.begin(("other",), unpacked=False) * stride
    for total, value in zip(
        totals, combine(totals, [offer[other] for offer in offers]), strict=True
    ):
        total._store(value)
    loop.end()
    T.sync_threads()
    return [+total for total in totals]


def _all_reduce(size: Scalar, *operands: Any, dtype: object = None) -> None:
    """Takes so many values, a condition, as many results, and the indices to reduce over."""
    count, counts = int(size), _trace.current().thread_counts
    if (combine := _reducer.get(None)) is None:
        raise CompileError("T.tvm_thread_allreduce needs a T.attr with a T.comm_reducer around it")
    given, takes_part = operands[:count], operands[count]
    results, indices = operands[count + 1 : 2 * count + 1], operands[2 * count + 1 :]
    triples = zip(given, combine.identity, results, strict=True)
    values = [to.dtype(T.if_then_else(takes_part, x, idle)) for x, idle, to in triples]
    for index in (each for each in indices if node(each).constant is None):
        is_it = functools.partial(_trace.builder().are_equal, node(index))
        axis = next((i for i in range(len(counts)) if is_it(node(T.get_thread_binding(i)))), None)
        if axis is None:
            raise CompileError(f"T.tvm_thread_allreduce goes over threads' indices, not {index}")
        values = _along(values, combine, math.prod(counts[:axis]), counts[axis])
    for result, value in zip(results, values, strict=True):
        result._store(value)


def _count_in_block(predicate: Scalar) -> Any:
    T.sync_threads()
    threads = math.prod(_trace.current().thread_counts)
    return _along([T.int32(const(predicate) != 0)], CommReducer(operator.add, [0]), 1, threads)[0]


def _ballot(predicate: Scalar, mask: Scalar = _ALL) -> Expr:
    return T.uint64(T.ballot(predicate, mask))


def _match_all(value: Scalar, mask: Scalar = _ALL) -> Expr:
    peers = T.match_any_sync(value, mask)
    return T.if_then_else(peers == T.ballot(True, mask), T.uint32(mask), T.uint32(0))


def _warp_group(warp_size: Scalar | None = None, warps_per_group: Scalar | None = None) -> Expr:
    return T.get_warp_idx(warp_size) // (4 if warps_per_group is None else warps_per_group)


def _elect(thread_extent: int) -> Any:
    """The first of each so many threads, or for 0 of the block."""
    thread = _threads._thread()
    return (thread % thread_extent if thread_extent else thread) == 0


_SPELLINGS: dict[str, Any] = {
    "CommReducer": CommReducer,
    "activemask": lambda: T.uint64(T.activemask()),
    "all_sync": lambda predicate, mask=_ALL: T.int32(T.ballot(const(predicate) == 0, mask) == 0),
    "any_sync": lambda predicate, mask=_ALL: T.int32(T.ballot(predicate, mask) != 0),
    "attr": _attr,
    "ballot": _ballot,
    "ballot_sync": _ballot,
    "comm_reducer": CommReducer,
    "get_warp_group_idx": _warp_group,
    "get_warp_idx_sync": T.get_warp_idx,
    "match_all_sync": _match_all,
    "shuffle_elect": _elect,
    "syncthreads_and": lambda predicate: T.int32(_count_in_block(const(predicate) == 0) == 0),
    "syncthreads_count": _count_in_block,
    "syncthreads_or": lambda predicate: T.int32(_count_in_block(predicate) != 0),
    "tvm_storage_sync": lambda scope, *more: (
        T.sync_warp if scope == "warp" else T.sync_grid if scope == "global" else T.sync_threads
    )(*more),
    "tvm_thread_allreduce": _all_reduce,
    "tvm_warp_activemask": T.activemask,
    "tvm_warp_shuffle": lambda mask, value, warp_id, width, warp_size: T.shfl_sync(
        value, warp_id, width, mask
    ),
    "tvm_warp_shuffle_down": lambda mask, value, offset, width, warp_size: T.shfl_down(
        value, offset, width, mask
    ),
    "warp_reduce_bitand": lambda value: _threads.over_warp(value, operator.and_),
    "warp_reduce_bitor": lambda value: _threads.over_warp(value, operator.or_),
}
globals().update(_SPELLINGS)

__all__ = list(_SPELLINGS)
