"""TileLang's sized loads and stores, pointers, prefetches, and older names for barriers."""

import functools
from collections.abc import Callable
from typing import Any

import tilewright.language as T
from tilewright import _native
from tilewright._errors import CompileError
from tilewright.compat._tvm import const
from tilewright.language import _asynchrony, _trace
from tilewright.language._buffers import Buffer, Pointer, Tile, further, in_memory, view_of
from tilewright.language._foreign import target_of
from tilewright.language._values import Scalar, Vector


def _room(start: _native.View, bits: int) -> tuple[Buffer, Buffer]:
    """For so many bits: as the elements that they are, and as words."""
    kind = T.uint8 if start.buffer.dtype == "bool" else T.dtype(start.buffer.dtype)
    if kind.bits > bits:
        raise CompileError(f"{bits} bits are less than an element of {start.buffer.name}, a {kind}")
    held = T.alloc_local(bits // kind.bits, kind)
    return held, T.view(held, 1, T.uint32.with_lanes(bits // 32))


def _start(place: Tile | Pointer, scope: str) -> _native.View:
    start = target_of(place, "the place of a sized load or store")
    if start.scope != scope:
        raise CompileError(f"this needs {scope} memory, but '{start.buffer.name}' is {start.scope}")
    return _trace.builder().snapshot_view("start", start)


@T.macro
def _move(
    count: int, source: Callable[..., Any], destination: Callable[..., Any], pred: Any
) -> None:
    if pred is None or const(pred) != 0:
        for k in T.vectorized(count):
            destination(k)._store(source(k))


def _load(scope: str, bits: int, src: Tile | Pointer, pred: Scalar | None = None) -> Any:
    start = _start(src, scope)
    if pred is None and T.dtype(start.buffer.dtype).bits == bits == 32:
        return T.reinterpret(further(start, 0), T.uint32)
    held, words = _room(start, bits)
    count = held.shape[0]
    T.clear(held)
    _move(count, lambda k: further(start, k, count), held.__getitem__, pred)
    return +words[0] if bits == 32 else Vector(words[0]._lanes())


def _store(
    scope: str, bits: int, dst: Tile | Pointer, value: Any, pred: Scalar | None = None
) -> None:
    held, words = _room(start := _start(dst, scope), bits)
    count = held.shape[0]
    words[0] = T.reinterpret(value, words.dtype)
    _move(count, held.__getitem__, lambda k: further(start, k, count), pred)


def _access_ptr(ptype: Any, data: Any, offset: Scalar, extent: Scalar, rw_mask: int) -> Pointer:
    """`offset` counts elements of the type."""
    start = target_of(data, "what is pointed at")
    own, stated = T.dtype(start.buffer.dtype), T.dtype(getattr(ptype, "dtype", ptype))
    if stated.with_lanes(1) != own and isinstance(data, Buffer):
        return T.access_ptr(T.view(data, dtype=stated), offset=offset)
    distance = offset * (stated.bits * stated.lanes) // own.bits if stated != own else offset
    return T.address_of(in_memory(start, distance))


def _add_bytes(handle: Any, offset: Scalar) -> Any:
    return T.int64(handle) + offset


def _tensor_at(
    addr: Any,
    shape: Any,
    dtype: Any = "float32",
    strides: Any = None,
    storage_scope: str = "global",
) -> Buffer:
    return T.make_tensor(addr, shape, dtype, strides)


def _prefetch(addr: Tile, eviction_policy: str | None = None) -> None:
    if view_of(addr, "what is prefetched").scope == "global":
        T.prefetch(addr)


def _ldg(load_or_buf: Any, index: Any = None) -> Any:
    return load_or_buf if index is None else load_or_buf[index]


def _await_copies(barrier_id: object) -> None:
    """Holds the barrier's phase until the thread's copies have landed, by holding the thread."""
    T.ptx_commit_group()
    T.ptx_wait_group(0)


def _fill(dtype: Any, local_size: Scalar, local_ptr: Buffer, offset: Scalar) -> None:
    for number in range(int(local_size)):
        further(view_of(local_ptr, "an accumulator"), offset + number)._store(0)


def _sized(name: str, move: Callable[..., Any], scope: str, *sizes: int) -> dict[str, Any]:
    return {f"{name}{bits}": functools.partial(move, scope, bits) for bits in sizes}


_SPELLINGS: dict[str, Any] = {
    **_sized("ldg", _load, "global", 32, 64, 128, 256),
    **_sized("stg", _store, "global", 32, 64, 128, 256),
    **_sized("lds", _load, "shared", 32, 64, 128),
    **_sized("sts", _store, "shared", 32, 64, 128),
    "__ldg": _ldg,
    "alloc_descriptor": lambda kind="wgmma", dtype=T.uint64: T.alloc_wgmma_desc(dtype),
    "handle_add_byte_offset": _add_bytes,
    "isnullptr": lambda x, span=None: T.int64(x) == 0,
    "make_tensor_from_addr": _tensor_at,
    "mma_fill": _fill,
    "prefetch_l1": _prefetch,
    "prefetch_l2": _prefetch,
    "prefetchu_l1": _prefetch,
    "ptx_arrive_barrier": T.barrier_arrive,
    "ptx_arrive_barrier_expect_tx": T.mbarrier_arrive_expect_tx,
    "ptx_arrive_cluster_barrier": T.barrier_arrive,
    "ptx_cp_async_barrier": _await_copies,
    "ptx_fence_barrier_init": lambda: _trace.builder().order("fence_barrier_init", 0),
    "ptx_init_barrier_thread_count": functools.partial(_asynchrony._signal, "mbarrier_init"),
    "tma_store_arrive": lambda: None,
    "tvm_access_ptr": _access_ptr,
    "type_annotation": T.dtype,
    "warpgroup_wait": lambda num_mma: T.wait_wgmma(num_mma),
}
globals().update(_SPELLINGS)

__all__ = list(_SPELLINGS)
