"""A program as it is being written: its text, and what is known at the end of it."""

import contextlib
import importlib.util
import math
import re
from dataclasses import dataclass

from fuzz.dice import Dice

# Tiles can have these in any case, but NumPy cannot make tensors of them by itself.
_NEED_ML_DTYPES = ("bfloat16", "float8_e4m3fn", "float8_e5m2")
_HAS_ML_DTYPES = importlib.util.find_spec("ml_dtypes") is not None

ENDING = """

if __name__ == "__main__":
    from fuzz.compare import replay

    replay(__file__)
"""


@dataclass(eq=False)
class Tile:
    name: str
    shape: tuple
    dtype: str
    scope: str
    is_small: bool  # Its values are below 8, so any dtype holds them and they can be multiplied.
    is_seen: bool = False  # Its latest values have been read.

    def __str__(self):
        return self.name


@dataclass(frozen=True)
class Index:
    name: str
    count: int  # It is less than this.

    def __str__(self):
        return self.name


@dataclass(frozen=True)
class Program:
    source: str
    idioms: dict  # What wrote each line, by the line's number.


def bytes_of(dtype):
    return int(re.search(r"\d+", dtype)[0]) // 8


def listed(parts):
    return ", ".join(map(str, parts))


def as_tuple(parts):
    return f"({listed(parts)}{',' * (len(parts) == 1)})"


class Draft(Dice):
    def __init__(self, seed):
        super().__init__(seed)
        self.parameters, self.sizes, self.offsets, self.pass_configs = [], {}, {}, {}
        self.allocations, self.lines = [], []
        self.tiles, self.indices = [], []
        self.depth = self.names = self.shared_bytes = 0
        self.idiom = ""
        self.has_dynamic_sizes, self.has_odd_tensors = self.chance(0.25), self.chance(0.3)

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def say(self, line):
        self.lines.append(("    " * self.depth + line, self.idiom))

    @contextlib.contextmanager
    def nested(self, head):
        self.say(f"{head}:")
        self.depth += 1
        yield
        self.depth -= 1

    @contextlib.contextmanager
    def doing(self, idiom):
        outer, self.idiom = self.idiom, idiom
        yield
        self.idiom = outer

    def declare(self, stem, call):
        name = self.name(stem)
        if self.chance(0.85):
            self.allocations.append((f"{name} = {call}", "allocation"))
        else:
            self.say(f"{name} = {call}")
        return name

    def allocate(self, shape, dtype, scope, is_small=True):
        name = self.declare(scope[0], f"T.alloc_{scope}({tuple(shape)}, T.{dtype})")
        self.shared_bytes += math.prod(shape) * bytes_of(dtype) * (scope == "shared")
        return Tile(name, tuple(shape), dtype, scope, is_small)

    def tensor(self, stem, shape, dtype):
        """A new parameter, which may be dynamic, strided or misaligned."""
        name = self.name(stem)
        if dtype in _NEED_ML_DTYPES and not _HAS_ML_DTYPES:
            dtype = "float16"
        written = list(shape)
        for axis, extent in enumerate(shape):
            if self.has_dynamic_sizes and self.chance(0.4):
                written[axis] = self.name("n")
                self.sizes[written[axis]] = extent
        annotation = f"T.Tensor({as_tuple(written)}, T.{dtype})"
        if self.has_odd_tensors and self.chance(0.25):
            strides, reach = [0] * len(shape), 1
            for axis in sorted(range(len(shape)), reverse=self.chance(0.8)):
                strides[axis], reach = reach, reach * shape[axis] + self.pick(0, 3, 8, 16)
            annotation = f"T.StridedTensor({as_tuple(written)}, {tuple(strides)}, T.{dtype})"
        if self.has_odd_tensors and self.chance(0.25):
            self.offsets[name] = self.pick(1, 2, 4)
        self.parameters.append(f"{name}: {annotation}")
        return name

    def finish(self, launch):
        head = ["import tilewright.language as T", ""]
        head += [f"SIZES = {self.sizes}", f"OFFSETS = {self.offsets}"]
        head += [f"PASS_CONFIGS = {self.pass_configs}"]
        head += [f'{name} = T.dynamic("{name}")' for name in self.sizes]
        head += ["", "", "@T.prim_func", "def program("]
        head += [f"    {parameter}," for parameter in self.parameters]
        head += ["):", f"    with {launch}:"]
        body = self.allocations + self.lines
        source = "\n".join(head + [" " * 8 + line for line, _ in body]) + "\n" + ENDING
        return Program(source, {n: idiom for n, (_, idiom) in enumerate(body, len(head) + 1)})
