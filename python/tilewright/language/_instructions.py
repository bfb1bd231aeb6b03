"""The instructions of the tensor cores and of TMA, one at a time.

Their operands lie in each thread's own arrays, as NVIDIA's PTX manual has it.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Sequence
from typing import Any

from tilewright import _native
from tilewright._errors import CompileError
from tilewright.language import _dtypes, _math, _trace
from tilewright.language._asynchrony import Barrier, wait_wgmma
from tilewright.language._buffers import Buffer, Pointer, Tile, further, view_of
from tilewright.language._dtypes import float32, uint32, uint64
from tilewright.language._foreign import target_of
from tilewright.language._functions import macro
from tilewright.language._loops import unroll
from tilewright.language._storage import alloc_local, view
from tilewright.language._threads import get_lane_idx, shfl_sync
from tilewright.language._values import Expr, Scalar, node, nodes

Place = Pointer | Tile

_SHORT_NAMES = {
    "fp16": "float16",
    "bf16": "bfloat16",
    "tf32": "float32",
    "fp32": "float32",
    "fp64": "float64",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
}
# The types that multiply each other, and what they may be summed in.
_ACCUMULATORS = {
    ("float16",): ("float32", "float16"),
    ("bfloat16",): ("float32",),
    ("float32",): ("float32",),
    ("float64",): ("float64",),
    ("float8_e4m3fn", "float8_e5m2"): ("float32", "float16"),
    ("int8", "uint8"): ("int32",),
}
_DEPTH_BYTES = 32
_SWIZZLES = (0, 32, 64, 128)
# By the numbers of CUtensorMapDataType.
_MAP_TYPES = (
    *("uint8", "uint16", "uint32", "int32", "uint64", "int64", "float16"),
    *("float32", "float64", "bfloat16"),
)


def _types(*names: str) -> list[_dtypes.dtype]:
    a, b, total = kinds = [_dtypes.dtype(_SHORT_NAMES.get(name, name)) for name in names]
    if not any({a, b} <= {*inputs} and total in totals for inputs, totals in _ACCUMULATORS.items()):
        raise CompileError(f"no instruction multiplies {a} by {b} into {total}")
    return kinds


def _shape(name: str) -> tuple[int, ...]:
    if not (sizes := re.fullmatch(r"m(\d+)n(\d+)k(\d+)", name)):
        raise CompileError(f"the shape of an instruction is written as 'm16n8k16', not {name!r}")
    return tuple(map(int, sizes.groups()))


def _at(array: Place, offset: Scalar) -> _native.View:
    start = target_of(array, "an operand of a matrix instruction")
    return view_of(further(start, offset * getattr(array, "_width", 1)), "an operand")


def _as(start: _native.View, kind: _dtypes.dtype) -> Any:
    """What a run of registers holds as a type, by the number of an element."""
    array = Buffer(start.buffer)
    place = sum(Expr(i) * stride for i, stride in zip(start.origin, array.strides, strict=True))
    bits = array.strides[0] * array.shape[0] * array.dtype.bits
    flat = view(array, bits // kind.bits, kind)
    return lambda number: flat[place * array.dtype.bits // kind.bits + number]


def _copy(count: int, source: Any, destination: Any) -> None:
    for number in range(count):
        destination(number)._store(source(number))


def ptx_ldmatrix(trans: Scalar, num: int, src_access_ptr: Place, dst_access_ptr: Place) -> None:
    """Loads `num` matrices of 8 rows of 16 bytes. Each lane in turn points at a row."""
    rows = target_of(src_access_ptr, "the source of T.ptx_ldmatrix")
    registers = target_of(dst_access_ptr, "the result of T.ptx_ldmatrix")
    _trace.builder().load_matrices(rows, registers, operator.index(num), bool(trans))


def ptx_mma(
    dtype: Any,
    shape: str,
    A_layout: str,
    B_layout: str,
    A_dtype: str,
    B_dtype: str,
    C_dtype: str,
    multiplicand_a: Place,
    a_index: Scalar,
    multiplicand_b: Place,
    b_index: Scalar,
    accumulator: Place,
    c_index: Scalar,
    saturate: Scalar = False,
    operator: None = None,
) -> None:
    """A warp's `mma.sync`, on the registers that start at each index of an array."""
    a_type, b_type, total = _types(A_dtype, B_dtype, C_dtype)
    if (A_layout, B_layout) != ("row", "col") or saturate or operator:
        raise CompileError("T.ptx_mma multiplies 'row' by 'col', without saturation or operator")
    a, b = _at(multiplicand_a, a_index), _at(multiplicand_b, b_index)
    d, (rows, columns, depth) = _at(accumulator, c_index), _shape(shape)
    if total == "float64" and (rows, columns, depth) == (8, 8, 4):
        _multiply_doubles(_as(a, total), _as(b, total), _as(d, total))
        return None
    halves, rest = divmod(2 * depth * a_type.bytes, _DEPTH_BYTES)
    is_short = (rows, halves, total) == (8, 1, "int32")
    if (
        total == "float64"
        or rest
        or halves not in (1, 2)
        or columns != 8
        or (rows != 16 and not is_short)
    ):
        raise CompileError(f"there is no mma of {a_type} with the shape {shape}")

    # A smaller instruction is the whole one with zeros, and float16 accumulators are wider.
    if halves == 1:
        a, b = _padded(a, rows // 8, 4), _padded(b, 1, 2)
    acc = (
        alloc_local(4, "int32" if is_short else float32) if is_short or total == "float16" else None
    )
    if acc is None:
        return _trace.builder().multiply_in_warp(d, a, b, [a_type, b_type])
    own = _as(d, total)
    _copy(4, lambda number: own(number) if number < rows // 4 else 0, acc.__getitem__)
    _trace.builder().multiply_in_warp(view_of(acc, "acc"), a, b, [a_type, b_type])
    return _copy(rows // 4, acc.__getitem__, own)


def _padded(start: _native.View, count: int, wanted: int) -> _native.View:
    words, given = alloc_local(wanted, uint32), _as(start, uint32)
    _copy(wanted, lambda number: given(number) if number < count else 0, words.__getitem__)
    return view_of(words, "an operand")


@macro
def _multiply_doubles(a: Any, b: Any, d: Any) -> None:
    lane = get_lane_idx()
    for k in unroll(4):
        left = shfl_sync(a(0), lane // 4 * 4 + k)
        for j in unroll(2):
            right = shfl_sync(b(0), (lane % 4 * 2 + j) * 4 + k)
            d(j)._store(d(j) + left * right)


def alloc_wgmma_desc(dtype: Any = uint64) -> Buffer:
    """Room for the description of an operand of wgmma, which is a uint64."""
    return alloc_local(1, dtype)


def _descriptor(descriptor: Tile) -> Any:
    return further(view_of(descriptor, "a descriptor"), 0)


def initialize_wgmma_descriptor(
    descriptor: Tile,
    start_address: Any,
    layout_type_: int = 0,
    leading_byte_offset: int = 0,
    stride_byte_offset: int = 0,
) -> None:
    """Describes an operand in a shared tile. The offsets count 16 bytes.

    The types 1, 2 and 3 are swizzles of 128, 64 and 32 bytes.
    """
    fields = int(leading_byte_offset), int(stride_byte_offset)
    if layout_type_ not in range(4) or not all(0 <= field < 2**14 for field in fields):
        raise CompileError(f"a descriptor cannot have the type {layout_type_} and offsets {fields}")
    if isinstance(start_address, Tile):
        start_address = Pointer(view_of(start_address, "an operand of wgmma"))
    bits = int(layout_type_) << 62 | fields[1] << 32 | fields[0] << 16
    _descriptor(descriptor)._store(uint64(uint32(start_address) >> 4 & 0x3FFF) | uint64(bits))


def increase_descriptor_offset(descriptor: Tile, offset: Scalar) -> None:
    """Moves a descriptor by so many bytes."""
    bits = _descriptor(descriptor)
    bits._store(bits + uint64(_dtypes.int64(offset) >> 4))


def _wgmma(
    shape: str,
    kinds: Sequence[str],
    a: _native.Expr | _native.View,
    b: _native.Expr,
    d: _native.View,
    accumulates: Scalar,
    k_major: Sequence[Scalar],
    signs: Sequence[Scalar],
) -> None:
    a_type, b_type, total = _types(*kinds)
    rows, columns, depth = _shape(shape)
    if rows != 64 or depth * a_type.bytes != _DEPTH_BYTES or total == "float64":
        raise CompileError(f"there is no wgmma of {a_type} with the shape {shape}")
    a_flips, b_flips = (not each for each in k_major)
    negates = (int(signs[0]) > 0) != (int(signs[1]) > 0)

    def start(acc: _native.View) -> None:
        _trace.builder().multiply_in_warpgroup(
            acc, a, b, node(accumulates), [a_type, b_type], columns, a_flips, b_flips, negates
        )

    if total != "float16":
        return start(d)
    wide, own = alloc_local(columns // 2, float32), _as(d, total)
    _copy(columns // 2, lambda n: _math.if_then_else(accumulates, own(n), 0), wide.__getitem__)
    warpgroup_arrive()
    start(view_of(wide, "acc"))
    warpgroup_commit_batch()
    wait_wgmma(0)
    return _copy(columns // 2, wide.__getitem__, own)


def _moved(descriptor: Tile, offset: Scalar) -> _native.Expr:
    return node(_descriptor(descriptor) + uint64(offset))


def ptx_wgmma_ss(
    dtype: Any,
    wgmma_prefix: str,
    a_is_k_major: Scalar,
    b_is_k_major: Scalar,
    a_dtype_abbrv: str,
    b_dtype_abbrv: str,
    accum_dtype_abbrv: str,
    A_desc: Tile,
    A_offset: Scalar,
    B_desc: Tile,
    B_offset: Scalar,
    C_data: Place,
    C_offset: Scalar,
    scale_out: Scalar,
    scale_in_a: Scalar,
    scale_in_b: Scalar,
) -> None:
    """Starts a warpgroup's MMA of two shared operands, whose offsets count 16 bytes.

    It adds to C if `scale_out`. A `scale_in` that is false or -1 negates its operand.
    """
    kinds = a_dtype_abbrv, b_dtype_abbrv, accum_dtype_abbrv
    a, b, d = _moved(A_desc, A_offset), _moved(B_desc, B_offset), _at(C_data, C_offset)
    majors, signs = (a_is_k_major, b_is_k_major), (scale_in_a, scale_in_b)
    _wgmma(wgmma_prefix, kinds, a, b, d, scale_out, majors, signs)


def ptx_wgmma_rs(
    dtype: Any,
    wgmma_prefix: str,
    b_is_k_major: Scalar,
    a_dtype_abbrv: str,
    b_dtype_abbrv: str,
    accum_dtype_abbrv: str,
    A_buf: Place,
    A_offset: Scalar,
    B_desc: Tile,
    B_offset: Scalar,
    C_data: Place,
    C_offset: Scalar,
    scale_out: Scalar,
    scale_in_a: Scalar,
    scale_in_b: Scalar,
) -> None:
    """The same, with A in registers."""
    kinds = a_dtype_abbrv, b_dtype_abbrv, accum_dtype_abbrv
    a, b, d = _at(A_buf, A_offset), _moved(B_desc, B_offset), _at(C_data, C_offset)
    _wgmma(wgmma_prefix, kinds, a, b, d, scale_out, (True, b_is_k_major), (scale_in_a, scale_in_b))


def warpgroup_arrive() -> None:
    """The fence between the uses of registers and a wgmma that takes them."""
    _trace.builder().order("wgmma_fence", 0)


def warpgroup_commit_batch() -> None:
    """Makes a group, for `T.wait_wgmma`, of the wgmmas that have started since the last."""
    _trace.builder().order("wgmma_commit", 0)


def create_tma_descriptor(data_type: int, rank: int, tensor: Buffer, *numbers: Scalar) -> Expr:
    """Describes a tensor to TMA, by the arguments of `cuTensorMapEncodeTiled`.

    Each axis, innermost first, has an extent, a stride in bytes, a side of the box and a step. Then
    come the interleaving, the swizzle, the promotion and the filling.
    """
    if len(numbers) != 4 * rank + 4 or data_type not in range(len(_MAP_TYPES)):
        raise CompileError(
            f"a TMA descriptor of rank {rank} takes a type from 0 to {len(_MAP_TYPES) - 1}, "
            f"the rank, a tensor and {4 * rank + 4} numbers"
        )
    extents, strides, box, steps = (numbers[i * rank : (i + 1) * rank] for i in range(4))
    interleave, swizzle, _, fill = map(int, numbers[-4:])
    if interleave or fill or swizzle not in range(len(_SWIZZLES)) or any(n != 1 for n in steps):
        raise CompileError(
            "a TMA descriptor takes steps of 1, no interleaving, a swizzle from 0 to 3, and zeros "
            "to fill with"
        )
    whole, kind = (
        Buffer(view_of(tensor, "what is described").buffer),
        _dtypes.dtype(_MAP_TYPES[data_type]),
    )
    if whole.dtype.bytes != kind.bytes:
        whole = view(whole, dtype=kind)
    sides = list(map(int, box))
    return Expr(
        _trace.builder().describe_tensor(
            whole._buffer, nodes(extents), nodes(strides[1:]), sides, _SWIZZLES[swizzle]
        )
    )


def tma_load(descriptor: Expr, mbarrier: Barrier, smem_addr: Place, *coordinates: Scalar) -> None:
    """Starts to load a box, whose bytes count on the barrier. The last number is a cache policy."""
    barrier = target_of(mbarrier, "an mbarrier")
    tile = target_of(smem_addr, "the destination of T.tma_load")
    _trace.builder().load_box(node(descriptor), barrier, tile, nodes(coordinates[:-1]))
