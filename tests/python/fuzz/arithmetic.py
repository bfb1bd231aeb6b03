"""What the language's arithmetic means, on NumPy arrays that have an element for each thread."""

import operator
from dataclasses import dataclass

import numpy as np

INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
FLOATS = ("float16", "float32", "float64")
DTYPES = ("bool", *INTEGERS, *FLOATS)  # Operands meet in the later one.

COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_PLAIN = COMPARISONS | {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.mod,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
    # NumPy's fmin and fmax pass a signalling NaN on, in some loops.
    "min": lambda a, b: np.fmin(np.where(a != a, b, a), np.where(b != b, a, b)),
    "max": lambda a, b: np.fmax(np.where(a != a, b, a), np.where(b != b, a, b)),
    "truncmod": np.fmod,
    "truncdiv": lambda a, b: (a - np.fmod(a, b)) // b,
}
_DIVISIONS = ("//", "%", "truncdiv", "truncmod")


@dataclass(frozen=True)
class Number:
    """An index is made of indices and constants alone. It is exact, so its array is of int64."""

    array: np.ndarray
    dtype: str
    is_index: bool = False
    is_constant: bool = False


def literal(value):
    if isinstance(value, float):
        return Number(np.array([value], "float32"), "float32", is_constant=True)
    if value >= 2**63:
        return Number(np.array([value], "uint64"), "uint64", is_constant=True)
    return Number(
        np.array([value], "int64"), "int32" if abs(value + 0.5) < 2**31 else "int64", True, True
    )


def index(array):
    return Number(array.astype("int64"), "int32", is_index=True)


def data(array):
    return Number(array, array.dtype.name)


def converted(x, dtype):
    """An array. A float stops at the limits of an integer type, or for a narrow one of int32."""
    if x.dtype not in FLOATS or dtype not in INTEGERS:
        return x.array.astype(dtype)
    limits = np.iinfo(dtype if np.dtype(dtype).itemsize >= 4 else "int32")
    wide = x.array.astype("float64")
    whole = np.where((wide > limits.min) & (wide < limits.max), wide, 0).astype(limits.dtype)
    whole[wide >= limits.max], whole[wide <= limits.min] = limits.max, limits.min
    return whole.astype(dtype)


def cast(x, dtype):
    if dtype == x.dtype and x.is_index:
        return x
    return Number(converted(x, dtype), dtype, is_constant=x.is_constant)


def _meeting(a, b):
    dtype = max(a.dtype, b.dtype, key=DTYPES.index)
    too_large = (
        x.is_constant and x.dtype in INTEGERS and abs(int(x.array[0])) > 65504 for x in (a, b)
    )
    return "float32" if dtype == "float16" and any(too_large) else dtype


def _shift(op, a, b, dtype):
    value, width = converted(a, dtype), 8 * np.dtype(dtype).itemsize
    inside = (b.array >= 0) & (b.array < width)
    amount = np.where(inside, b.array, 0).astype(dtype)
    if op == "<<":
        return np.where(inside, value << amount, 0).astype(dtype)
    return np.where(inside, value >> amount, value >> (width - 1) >> 1)


def _of_mixed_signs(op, a, b, dtype):
    """Order and division go by the true values. What is no larger than the signed one is signed."""
    signed = a if a.dtype.startswith("int") else b
    wide = "int64" if dtype == "uint32" else "int32"
    if op in COMPARISONS:
        return COMPARISONS[op](a.array.astype(object), b.array.astype(object)).astype(bool)
    if op in ("min", "max"):
        x, y = a.array.astype(object), b.array.astype(object)
        result = (np.where((x < y) == (op == "min"), x, y) % 2**64).astype("uint64")
    elif op in _DIVISIONS and dtype != "uint64":
        result = _PLAIN[op](converted(a, wide), converted(b, wide))
    else:
        return None
    if signed.is_constant and dtype != "uint64":
        return result.astype(wide)
    is_small = op == "min" or (signed is a and op in _DIVISIONS and op != "%")
    return result.astype(dtype[1:] if is_small else dtype)


def binary(op, a, b):
    dtype = _meeting(a, b)
    if a.is_index and b.is_index and op not in ("<<", ">>"):
        result = _PLAIN[op](a.array, b.array)
        return data(result) if op in COMPARISONS else Number(result, dtype, is_index=True)
    if dtype == "bool" and op not in ("&", "|", "^", "==", "!="):
        dtype = "int32"
    negative = [
        x.dtype.startswith("int") and not (x.is_constant and x.array[0] >= 0) for x in (a, b)
    ]
    if op in ("<<", ">>"):
        return data(_shift(op, a, b, dtype.lstrip("u") if op == ">>" and negative[0] else dtype))
    if dtype.startswith("uint") and any(negative):
        result = _of_mixed_signs(op, a, b, dtype)
        if result is not None:
            return data(result)
    wide = "float32" if dtype == "float16" else dtype
    result = _PLAIN[op](converted(a, wide), converted(b, wide))
    return data(result if op in COMPARISONS else result.astype(dtype))


def choose(condition, a, b):
    dtype = _meeting(a, b)
    return data(np.where(condition.array, converted(a, dtype), converted(b, dtype)))


def unary(op, x):
    array = converted(x, "int32" if x.dtype == "bool" and op == "-" else x.dtype)
    if op == "popcount":
        bits = np.unpackbits(array.view("uint8")).reshape(len(array), -1)
        return data(bits.sum(1).astype(x.dtype))
    functions = {"-": np.negative, "~": np.invert, "abs": np.abs, "nearbyint": np.rint}
    return data((functions.get(op) or getattr(np, op))(array))
