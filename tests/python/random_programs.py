"""Writes random tile programs whose every value is a small integer, so that results are exact."""

import contextlib
import random
from dataclasses import dataclass

BLOCKS = (2, 2)
INPUT_SHAPE = (168, 200)


@dataclass(frozen=True)
class Tile:
    name: str
    shape: tuple
    is_sum: bool = False  # A result of summing, too large to be multiplied again as it is.


class Program:
    """The body of a block that reads the tensor X and writes its own rows of the tensor Y."""

    def __init__(self, seed):
        self.random = r = random.Random(seed)
        self.dtype = r.choice(["float16", "bfloat16", "float16", "float32"])
        self.threads = r.choice([32, 48, 64, 96, 128, 128, 128, 256, 256])
        round_sizes = (
            [16, 32, 64, 64, 64, 128] if r.random() < 0.6 else [1, 5, 8, 20, 24, 33, 48, 64]
        )
        self.sizes = [r.choice(round_sizes) for _ in range(2)] + [r.choice([8, 16, 32, 48])]
        self.allocations, self.lines = [], []
        self.tiles, self.indices = [], ["bx", "by"]
        self.depth = self.count = self.rows = 0

        for _ in range(r.randint(2, 5)):
            self.statement()
        for tile in self.tiles:
            self.output(tile)
        self.output_shape = (BLOCKS[0] * BLOCKS[1] * self.rows, 136 if r.random() < 0.8 else 131)

    def body(self):
        first_row = f"row = (by * {BLOCKS[0]} + bx) * {self.rows}"
        return "\n".join([first_row, *self.allocations, *self.lines])

    def say(self, line):
        self.lines.append("    " * self.depth + line)

    @contextlib.contextmanager
    def nested(self, head):
        """What is first written within may not have been written after it."""
        self.say(head)
        self.depth += 1
        known = list(self.tiles)
        yield
        self.tiles = known
        self.depth -= 1

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def allocate(self, shape, scope=None, is_sum=False):
        tile = Tile(self.name("t"), shape, is_sum)
        dtype = "float32" if is_sum else self.dtype
        scope = scope or self.random.choice(["shared", "fragment"])
        self.allocations.append(f"{tile.name} = T.alloc_{scope}({shape}, T.{dtype})")
        return tile

    def shape(self):
        return tuple(self.random.sample(self.sizes, 2))

    def corner(self):
        r = self.random
        unit = r.choice([8, 8, 8, 8, 1])
        steps = [f"{r.choice(self.indices)} * {unit * r.randint(0, 5)}" for _ in range(2)]
        return ", ".join(f"{step} + {unit * r.randint(0, 9)}" for step in steps)

    def loaded(self, shape, scope=None):
        reusable = [t for t in self.tiles if t.shape == shape and not t.is_sum]
        reuse = reusable and self.random.random() < 0.3
        tile = self.random.choice(reusable) if reuse else self.allocate(shape, scope)
        self.say(f"T.copy(X[{self.corner()}], {tile.name})")
        if not reuse and (self.depth > 0 or self.random.random() < 0.5):
            self.tiles.append(tile)
        return tile

    def operand(self, shape):
        known = [t for t in self.tiles if t.shape == shape and not t.is_sum]
        if known and self.random.random() < 0.5:
            return self.random.choice(known).name
        if self.random.random() < 0.15:
            skip = self.random.choice([1, 8, 16])
            wider = self.loaded((shape[0], shape[1] + skip), "shared")
            return f"{wider.name}[:, {skip}:{shape[1] + skip}]"
        return self.loaded(shape, "shared" if self.random.random() < 0.85 else "fragment").name

    def new_sum(self):
        scope = "fragment" if self.random.random() < 0.9 else "shared"
        tile = self.allocate(self.shape(), scope, is_sum=True)
        self.say(f"T.fill({tile.name}, {self.random.randint(0, 2)})")
        self.tiles.append(tile)
        return tile

    def gemm(self):
        r = self.random
        sums = [t for t in self.tiles if t.is_sum and len(t.shape) == 2]
        c = r.choice(sums) if sums else self.new_sum()
        (m, n), k = c.shape, r.choice(self.sizes)
        ta, tb = r.random() < 0.3, r.random() < 0.5
        a, b = self.operand((k, m) if ta else (m, k)), self.operand((n, k) if tb else (k, n))
        clear = r.choice(["False"] * 4 + ["True", f"{self.indices[-1]} == 0"])
        self.say(
            f"T.gemm({a}, {b}, {c.name}, transpose_A={ta}, transpose_B={tb}, clear_accum={clear})"
        )

    def element(self, tile, shape):
        """A read of `tile` in a loop over `shape`, by its own variables where they fit."""
        r = self.random
        for variables in (
            r.sample([("i", "j"), ("j", "i")], 2) if r.random() < 0.2 else [("i", "j")]
        ):
            extents = [shape["ij".index(v)] for v in variables]
            if len(tile.shape) == 2 and all(
                a <= b for a, b in zip(extents, tile.shape, strict=True)
            ):
                return f"{tile.name}[{', '.join(variables)}]"

        def index(extent):
            fitting = [v for v, n in zip("ij", shape, strict=True) if n <= extent]
            if fitting and r.random() < 0.7:
                return r.choice(fitting)
            return r.choice(
                [str(r.randrange(extent)), f"(i + 3 * j) % {extent}", f"j // 2 % {extent}"]
            )

        return f"{tile.name}[{', '.join(map(index, tile.shape))}]"

    def elementwise(self):
        r = self.random
        source = r.choice(self.tiles) if self.tiles else self.loaded(self.shape())
        shape = source.shape if len(source.shape) == 2 and r.random() < 0.8 else self.shape()
        in_place = source.shape == shape and source in self.tiles and r.random() < 0.4
        result = source if in_place else self.allocate(shape)
        others = [t for t in self.tiles if t != result]
        terms = [f"{source.name}[i, j]" if in_place else self.element(source, shape)]
        terms += [
            self.element(t, shape) for t in r.sample(others, min(len(others), r.randint(0, 2)))
        ]
        terms += r.choice(
            [[], [], ["i", "j"], [f"X[i + {r.choice(self.indices)}, j]"], ["X[3, j + 8]"]]
        )
        value = " + ".join(f"T.cast({term}, T.int32)" for term in terms)
        with self.nested(f"for i, j in T.Parallel{shape}:"):
            guarded = in_place and r.random() < 0.4
            with self.nested("if j < i + 8:") if guarded else contextlib.nullcontext():
                self.say(f"{result.name}[i, j] = ({value}) % 7 - 3")
        if not in_place:
            self.tiles.append(result)

    def vector(self):
        extent = self.random.choice(self.sizes)
        tile = self.allocate((extent,))
        matrices = [t for t in self.tiles if len(t.shape) == 2 and t.shape[0] == extent]
        with self.nested(f"for i in T.Parallel({extent}):"):
            self.say(f"{tile.name}[i] = X[{self.random.choice(self.indices)}, i]")
            if matrices:
                matrix = self.random.choice(matrices)
                with self.nested(f"for j in range({min(matrix.shape[1], 5)}):"):
                    total = (
                        f"T.cast({tile.name}[i], T.int32) + T.cast({matrix.name}[i, j], T.int32)"
                    )
                    self.say(f"{tile.name}[i] = ({total}) % 5")
        self.tiles.append(tile)

    def reduction(self):
        r = self.random
        matrices = [t for t in self.tiles if len(t.shape) == 2]
        source, dim = r.choice(matrices) if matrices else self.loaded(self.shape()), r.randint(0, 1)
        result = self.allocate((source.shape[1 - dim],), is_sum=True)
        op, clear = r.choice(["max", "min"] + ["sum"] * 2 * (not source.is_sum)), r.random() < 0.5
        if not clear:
            self.say(f"T.fill({result.name}, 1)")
        self.say(f"T.reduce_{op}({source.name}, {result.name}, dim={dim}, clear={clear})")
        self.tiles.append(result)

    def copy(self):
        source = self.random.choice(self.tiles) if self.tiles else self.loaded(self.shape())
        result = self.allocate(source.shape, is_sum=source.is_sum)
        self.say(f"T.copy({source.name}, {result.name})")
        self.tiles.append(result)

    def scalar(self):
        tile = self.random.choice(self.tiles) if self.tiles else self.loaded(self.shape())
        first, last = (", ".join(str((n - 1) * end) for n in tile.shape) for end in (0, 1))
        self.say(f"{tile.name}[{last}] = T.cast({tile.name}[{first}], T.int32) % 3")

    def loop(self):
        r = self.random
        if self.depth == 0 or r.random() < 0.3:
            self.new_sum()
        index = self.name("k")
        trips = r.choice(["0", "1", "2", "3", "5", "bx + 1", f"{self.indices[-1]} * 2"])
        with self.nested(f"for {index} in T.Pipelined({trips}, num_stages={r.randint(1, 4)}):"):
            self.indices.append(index)
            for step in r.choice(
                [[self.gemm]] * 3 + [[self.gemm, self.statement], [self.statement] * 2]
            ):
                step()
            self.indices.pop()

    def branch(self):
        r = self.random
        test = r.choice([f"{self.indices[-1]} % 2 == 0", f"X[{self.indices[-1]}, 0] > 0"])
        with self.nested(f"if {test}:"):
            self.statement()
        if r.random() < 0.4:
            with self.nested("else:"):
                self.statement()

    def statement(self):
        kinds = {
            self.gemm: 3,
            self.elementwise: 5,
            self.reduction: 2.5,
            self.vector: 1.5,
            self.copy: 1.5,
            self.scalar: 0.4,
        }
        if self.depth < 3:
            kinds |= {self.loop: 5 / (1 + 2 * self.depth), self.branch: 1}
        self.random.choices(list(kinds), list(kinds.values()))[0]()

    def output(self, tile):
        row = f"row + {self.rows}"
        if len(tile.shape) == 1:
            with self.nested(f"for i in T.Parallel({tile.shape[0]}):"):
                self.say(f"Y[{row}, i] = {tile.name}[i]")
        elif self.random.random() < 0.3:
            with self.nested(f"for i, j in T.Parallel{tile.shape}:"):
                self.say(f"Y[{row} + i, j] = {tile.name}[i, j]")
        else:
            self.say(f"T.copy({tile.name}, Y[{row}, 0])")
        self.rows += tile.shape[0] if len(tile.shape) == 2 else 1
