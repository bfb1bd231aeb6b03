"""The serial meaning of tile programs, in NumPy: a stand-in for `T` that shares no code with it."""

import builtins
import itertools

import ml_dtypes
import numpy as np

float16, bfloat16, float32, int32 = np.float16, ml_dtypes.bfloat16, np.float32, np.int32
max, min = builtins.max, builtins.min


class Tensor:
    """Global memory: elements out of bounds read as zero, and are not written."""

    def __init__(self, array):
        self.array = array

    def holds(self, point):
        return all(0 <= i < n for i, n in zip(point, self.array.shape, strict=True))

    def __getitem__(self, point):
        return Element(self, point)

    def __setitem__(self, point, value):
        if self.holds(point):
            self.array[point] = value


class Element(float):
    """A tensor's element as a number, which in a copy is a corner."""

    def __new__(cls, tensor, point):
        element = super().__new__(cls, tensor.array[point] if tensor.holds(point) else 0)
        element.array, element.point = tensor.array, point
        return element

    def overlap(self, shape):
        """The slices of the tensor and of a tile at this corner that lie on each other."""
        starts = [max(i, 0) for i in self.point]
        stops = [min(i + n, m) for i, n, m in zip(self.point, shape, self.array.shape, strict=True)]
        spans = [(a, max(a, b)) for a, b in zip(starts, stops, strict=True)]
        inside = [slice(a - i, b - i) for (a, b), i in zip(spans, self.point, strict=True)]
        return tuple(slice(a, b) for a, b in spans), tuple(inside)


def alloc_shared(shape, dtype):
    return np.full(shape, np.nan, dtype)


alloc_fragment = alloc_shared


def Parallel(*extents):
    return range(extents[0]) if len(extents) == 1 else itertools.product(*map(range, extents))


def Pipelined(extent, num_stages):
    return range(extent)


def cast(value, dtype):
    return int(value) if dtype is int32 else float(value)


def fill(tile, value):
    tile[...] = value


def copy(source, destination):
    if isinstance(source, Element):
        outer, inner = source.overlap(destination.shape)
        destination[...] = 0
        destination[inner] = source.array[outer].astype(np.float64)
    elif isinstance(destination, Element):
        outer, inner = destination.overlap(source.shape)
        destination.array[outer] = source[inner].astype(np.float64)
    else:
        destination[...] = source.astype(np.float64)


def gemm(a, b, c, transpose_A=False, transpose_B=False, clear_accum=False):
    a, b = a.astype(np.float64), b.astype(np.float64)
    product = (a.T if transpose_A else a) @ (b.T if transpose_B else b)
    c[...] = product if clear_accum else c + product


def _reduction(combine):
    def reduce(tile, out, dim, clear):
        result = combine.reduce(tile.astype(np.float64), dim)
        out[...] = result if clear else combine(result, out)

    return reduce


reduce_sum, reduce_max, reduce_min = map(_reduction, (np.add, np.maximum, np.minimum))
