"""TileLang's names for arithmetic that the language can say already."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import tilewright.language as T
from tilewright._errors import CompileError
from tilewright.compat._tvm import const
from tilewright.language._buffers import Tile, further, view_of
from tilewright.language._values import Expr, Lanewise, Scalar, Vector, lanewise


def _fast(rough: Any, exact: Any) -> Any:
    """The GPU has its approximations for float32 alone."""
    return lanewise(lambda x: rough(x) if const(x).dtype == "float32" else exact(x))


def _bits_below(position: Any) -> Any:
    return T.uint32((T.uint64(1) << position) - 1)


def _find_first_set(value: Scalar) -> Any:
    """Counts from 1, and gives 0 if no bit is set."""
    x = const(value)
    bits = x.astype(f"uint{x.dtype.bits}")
    return T.int32(T.popcount(bits ^ (bits - 1))) * T.int32(x != 0)


def _find_nth_set(mask: Scalar, base: Scalar, offset: Scalar) -> Any:
    """Counts up from the bit `base`, or for a negative `offset` down; all ones if there is none."""
    bits, start, n = T.uint32(mask), T.int32(base), T.int32(offset)

    def set_below(position: Any) -> Expr:
        return T.int32(T.popcount(bits & _bits_below(position)))

    rank = set_below(start + T.int32(n < 0)) + n - T.int32(n > 0)
    position: Any = 0
    for step in (16, 8, 4, 2, 1):
        position = position + step * T.int32(set_below(position + step) <= rank)
    exists = (rank >= 0) & (rank < set_below(32)) & ((n != 0) | (position == start))
    return T.uint32(position) | (T.uint32(exists) - 1)


@lanewise
def _clamp_symmetric(x: Any, limit: Scalar) -> Expr:
    bound = x.dtype(limit)
    return T.if_then_else(
        T.isnan(x) | T.isnan(bound), x + bound, T.copysign(T.min(abs(x), bound), x)
    )


def _dp4a(A: Tile, B: Tile, C: Tile) -> None:
    if (A.dtype, B.dtype, C.dtype) != ("int8", "int8", "int32"):
        raise CompileError(
            f"T.dp4a takes int8, int8 and int32, not {A.dtype}, {B.dtype}, {C.dtype}"
        )
    a, b, c = (view_of(tile, "an operand of T.dp4a") for tile in (A, B, C))
    products = (T.int32(further(a, k, 4)) * T.int32(further(b, k, 4)) for k in range(4))
    further(c, 0)._store(sum(products, start=+further(c, 0)))


def _lanes(*values: Any) -> list[Any]:
    return [
        x for value in values for x in (value._lanes() if isinstance(value, Lanewise) else [value])
    ]


def _shuffle(vectors: Sequence[Any], indices: Sequence[Any], span: object = None) -> Any:
    every = Vector(_lanes(*vectors))
    return every[indices[0]] if len(indices) == 1 else Vector(every[i] for i in indices)


def _half(which: int) -> Any:
    def take(dtype: Any, vec: Any) -> Any:
        count = len(_lanes(vec)) // 2
        return _shuffle([vec], range(which * count, (which + 1) * count))

    return take


def _ramp(base: Scalar, stride: Scalar, lanes: int, span: object = None) -> Vector:
    return Vector(base + stride * lane for lane in range(int(lanes)))


def _broadcast(value: Scalar, lanes: int, span: object = None) -> Vector:
    return Vector([value] * int(lanes))


_SPELLINGS: dict[str, Any] = {
    "__cos": T.fast_cos,
    "__exp": T.fast_exp,
    "__exp10": _fast(lambda x: T.fast_exp(x * math.log(10)), T.exp10),
    "__ffs": _find_first_set,
    "__fns": _find_nth_set,
    "__log": T.fast_log,
    "__log2": T.fast_log2,
    "__log10": _fast(lambda x: T.fast_log2(x) * math.log10(2), T.log10),
    "__sin": T.fast_sin,
    "__tan": _fast(lambda x: T.fast_sin(x) * T.fast_rcp(T.fast_cos(x)), T.tan),
    "abs2": T.abs,
    "add2": T.ieee_add,
    "align_up": lambda x, y: T.ceildiv(x, y) * y,
    "bitwise_not": lambda x, span=None: operator.invert(x),
    "Broadcast": _broadcast,
    "broadcast": _broadcast,
    "cdiv": T.ceildiv,
    "clamp_symmetric": _clamp_symmetric,
    "dp4a": _dp4a,
    "extract_lane": lambda vector, lane, span=None: _shuffle([vector], [lane]),
    "fabs": T.abs,
    "fma2": T.fma,
    "fmul": T.ieee_mul,
    "ieee_fmaf": T.fma,
    "ieee_frcp": lambda x, rounding_mode="rn": T.ieee_fdiv(1.0, x, rounding_mode),
    "max2": T.max,
    "min2": T.min,
    "mul2": T.ieee_mul,
    "Ramp": _ramp,
    "ramp": _ramp,
    "Shuffle": _shuffle,
    "sub2": T.ieee_sub,
    "vectorcombine": lambda dtype, vec1, vec2: Vector(_lanes(vec1, vec2)),
    "vectorhigh": _half(1),
    "vectorlow": _half(0),
}
globals().update(_SPELLINGS)

__all__ = list(_SPELLINGS)
