"""Random programs, put together from what kernels commonly do. All their values are integers."""

import contextlib
import functools
import math

from fuzz.draft import Draft, Index, Tile, as_tuple, bytes_of, listed

_OPERAND_DTYPES = {
    "float16": 10,
    "bfloat16": 5,
    "float32": 3,
    "int8": 1.5,
    "float8_e4m3fn": 1,
    "float8_e5m2": 0.3,
    "float64": 0.3,
}
_SWITCHES = (
    "tl.disable_warp_specialized",
    "tl.disable_tma_lower",
    "tl.disable_wgmma",
    "tl.enable_fast_math",
    "tw.exact_float32",
    "tw.disable_persistence",
    "tw.disable_overlap",
)


def idiom(method):
    """Marks the lines that a method writes with its name."""

    @functools.wraps(method)
    def marked(self, *arguments):
        with self.doing(method.__name__.replace("_", " ")):
            return method(self, *arguments)

    return marked


class Writer(Draft):
    def __init__(self, seed):
        super().__init__(seed)
        self.dtype = self.weighted(_OPERAND_DTYPES)
        self.sum_dtype = {"int8": "int32", "float64": "float64"}.get(self.dtype, "float32")
        self.threads = self.weighted(
            {32: 2, 48: 0.5, 64: 2, 96: 1, 128: 10, 160: 0.4, 256: 6, 384: 0.7, 512: 0.4}
        )
        # A tuned kernel keeps to what the fastest instructions need, and is built round a pipeline.
        self.is_tuned = self.chance(0.25)
        if self.is_tuned:
            self.threads, self.has_odd_tensors = self.pick(128, 256), False
        self.team = range(self.threads)
        if self.is_tuned:
            self.extents = [self.pick(64, 128), self.pick(64, 64, 128), self.pick(32, 64, 64)]
        elif self.chance(0.04):
            self.extents = [self.pick(128, 192), self.pick(128, 176, 256), self.pick(16, 32)]
        elif self.chance(0.5):
            self.extents = [self.pick(16, 32, 64, 64, 64, 128) for _ in range(2)]
            self.extents.append(self.pick(16, 32, 32, 64))
        else:
            usual = (1, 4, 8, 16, 24, 32, 40, 48, 64, 80, 96)
            self.extents = [self.pick(self.pick(*usual), self.random.randint(2, 70)) for _ in "mnk"]
        self.variables = []
        self.pass_configs = {key: True for key in _SWITCHES if self.chance(0.05)}

    def write(self):
        grid = self.pick((1,), (2,), (3,), (5,), (1, 2), (2, 1), (2, 2), (2, 2), (3, 2), (2, 1, 2))
        if self.chance(0.03):  # Enough blocks for persistent ones to take several turns.
            grid = self.pick((4, 4), (11,), (2, 7))
        is_wide = self.is_tuned and self.chance(0.025)
        if is_wide:  # More blocks than an H100 holds, so that they pair up.
            grid, self.extents = self.pick((12, 12), (2, 67), (23, 6)), [64, 32, 32]
        self.indices = [Index(f"b{axis}", n) for axis, n in zip("xyz", grid, strict=False)]
        self.blocks = list(self.indices)
        if is_wide:
            self.plain_pipeline()
        else:
            for step in [self.pipeline] * self.is_tuned + [self.statement] * self.length():
                step()
        self.show(self.tiles)
        launch = f"T.Kernel({listed(grid)}, threads={self.threads}) as {as_tuple(self.blocks)}"
        return self.finish(launch)

    def length(self):
        return self.pick(0, 1, 1, 2) if self.is_tuned else self.pick(1, 2, 2, 3, 3, 4)

    def statement(self):
        kinds = {
            self.product: 3,
            self.elementwise: 4,
            self.reduction: 2.5,
            self.softmax: 1,
            self.chained_product: 1,
            self.reducer: 0.7,
            self.scan: 0.2,
            self.ranking: 0.2,
            self.copy: 1.2,
            self.patch: 0.6,
            self.row_loop: 0.4,
            self.grouped_reduction: 0.4,
            self.atomic: 0.7,
            self.histogram: 0.3,
            self.round_trip: 0.3,
            self.scalar: 0.3,
            self.per_thread: 1,
            self.in_runs: 0.4,
            self.in_place: 0.5,
            self.short_copy: 0.5,
            self.first_thread: 0.3,
            self.double_buffer: 0.5 * (self.depth < 2),
            self.early_return: 0.2 * (self.depth < 2 and len(self.team) == self.threads),
        }
        if self.depth < 3:
            kinds |= {self.pipeline: 5 / (1 + 2 * self.depth), self.branch: 1, self.counted: 0.4}
        if self.depth < 2 and len(self.team) >= 64 and self.threads % 32 == 0:
            kinds[self.teams] = 0.8
        self.weighted(kinds)()

    # Tiles.

    def shape(self):
        if self.is_tuned and self.chance(0.7):
            return tuple(self.extents[:2])
        return tuple(self.random.sample(self.extents, 2))

    def small_dtype(self):
        return (
            self.dtype if self.chance(0.75) else self.pick("float32", "float16", "int32", "int16")
        )

    def any_scope(self):
        return "fragment" if self.chance(0.65) else "shared"

    def wrote(self, tile):
        tile.is_seen = False
        if tile not in self.tiles:
            self.tiles.append(tile)
        return tile

    def known(self, suits):
        """A tile that has been written, most often the latest that suits."""
        tiles = [tile for tile in self.tiles if suits(tile)]
        return tiles and (tiles[-1] if self.chance(0.6) else self.pick(*tiles))

    def source(self, suits=lambda tile: True):
        tile = self.known(lambda t: len(t.shape) == 2 and suits(t))
        tile = tile or self.load(self.shape(), self.small_dtype(), self.any_scope())
        tile.is_seen = True
        return tile

    def accumulator(self, shape):
        scope = "fragment" if self.chance(0.95) else "shared"
        tile = self.allocate(shape, self.sum_dtype, scope, is_small=False)
        self.say(f"T.clear({tile})" if self.chance(0.7) else f"T.fill({tile}, {self.pick(-1, 2)})")
        return self.wrote(tile)

    def each(self, shape):
        variables = listed("ijl"[: len(shape)])
        return self.nested(f"for {variables} in T.Parallel({listed(shape)})")

    @contextlib.contextmanager
    def scope(self, head, index=None):
        """What is first written within may not have been written after it."""
        outer = list(self.tiles), list(self.indices), list(self.variables)
        with self.nested(head):
            self.indices += [index] * bool(index)
            yield
            self.show([tile for tile in self.tiles if tile not in outer[0]])
        self.tiles, self.indices, self.variables = outer

    # Tensors.

    def oddness(self, weight):
        return weight / 8 if self.is_tuned else weight

    def ragged(self, reach):
        """An extent that tiles cover up to `reach`."""
        cut = self.weighted({0: 5, 8: 2, self.random.randint(1, 9): self.oddness(1.5)})
        return reach - cut if cut < reach * 0.7 else reach

    def start(self, extent, index):
        """Where a tile starts along an axis of an input, and how far it then reaches."""
        step = self.pick(1, 8, 16) if self.chance(self.oddness(0.15)) else extent
        shift = self.pick(8, 8, -8, 1, -1) if index and self.chance(self.oddness(0.15)) else 0
        terms = [f"{index} * {step}" if index else "0", *[str(shift)] * bool(shift)]
        reach = (index.count - 1) * step + extent + max(shift, 0) if index else extent
        return " + ".join(terms), self.ragged(reach)

    def window(self, shape, dtype):
        """A new input, and the place of a tile in it: a start for each axis, and which are its."""
        movers = [self.indices[-1], *self.random.choices([*self.indices, None], k=len(shape) - 1)]
        self.random.shuffle(movers)
        axes = [(*self.start(n, index), n) for n, index in zip(shape, movers, strict=True)]
        for _ in range(self.weighted({0: 6, 1: 2, 2: 0.7})):
            index = self.pick(*self.indices)
            axes.insert(self.pick(0, 0, len(axes) - 1), (str(index), index.count, None))
        starts, extents, spans = zip(*axes, strict=True)
        return self.tensor("X", extents, dtype), starts, spans

    def as_region(self, tensor, starts, spans):
        trailing = all(spans[-sum(map(bool, spans)) :])
        if trailing and self.chance(0.6):
            return f"{tensor}[{listed(starts)}]"
        return self.as_slices(tensor, starts, spans)

    def as_slices(self, tensor, starts, spans):
        parts = (f"{s}:{s} + {n}" if n else s for s, n in zip(starts, spans, strict=True))
        return f"{tensor}[{listed(parts)}]"

    def as_element(self, tensor, starts, spans, variables="ijl"):
        names = iter(variables)
        parts = (f"{s} + {next(names)}" if n else s for s, n in zip(starts, spans, strict=True))
        return f"{tensor}[{listed(parts)}]"

    @idiom
    def load(self, shape, dtype, scope):
        tile = self.known(
            lambda t: (t.shape, t.dtype, t.scope, t.is_small) == (shape, dtype, scope, True)
        )
        if not tile or not tile.is_seen or self.chance(0.6):
            tile = self.allocate(shape, dtype, scope)
        stored = dtype if self.chance(0.85) else self.small_dtype()
        at = f"{tile}[{listed('ijl'[: len(shape)])}]"
        may_start = scope == "shared" and stored == dtype
        way = self.weighted(
            {"copy": 16, "loop": 2, "gather": 1.5 * (len(shape) == 2), "start": 0.8 * may_start}
        )
        if way == "gather":
            self.gather(tile, stored)
        elif way == "start":
            self.start_and_wait(self.as_region(*self.window(shape, stored)), tile)
        elif way == "copy":
            self.say(f"T.copy({self.as_region(*self.window(shape, stored))}, {tile})")
        else:
            value = self.as_element(*self.window(shape, stored))
            if self.chance(0.5):
                value = f"T.if_then_else({self.mask(shape)}, {value}, {self.pick(0, 0, -2)})"
            with self.each(shape):
                self.say(f"{at} = {value}")
        return self.wrote(tile)

    @idiom
    def gather(self, tile, dtype):
        index, (rows, columns) = self.indices[-1], tile.shape
        table = self.tensor("X", (20, self.ragged(columns)), dtype)
        picks = self.tensor("I", (index.count, rows), self.pick("int32", "int32", "int64"))
        row = f"{picks}[{index}, i]"
        if self.chance(0.3):
            staged = self.allocate((rows,), "int32", self.any_scope())
            self.say(f"T.copy({picks}[{index}, :], {staged})")
            row = f"{staged}[i]"
        value = f"{table}[{row}, j]"
        if self.chance(0.3):
            value = f"T.if_then_else({row} >= 2, {value}, 0)"
        with self.each(tile.shape):
            self.say(f"{tile}[i, j] = {value}")

    def start_and_wait(self, region, tile):
        if self.chance(0.5):
            self.say(f"T.async_copy({region}, {tile})")
            self.say("T.ptx_wait_group(0)")
            return
        barrier, phase = self.name("full"), self.name("phase")
        self.allocations.append((f"{barrier} = T.alloc_barrier({len(self.team)})", ""))
        self.allocations.append((f"{phase} = T.alloc_var(T.int32, init=0)", ""))
        self.say(f"T.tma_copy({region}, {tile}, barrier={barrier})")
        self.say(f"T.barrier_arrive({barrier})")
        self.say(f"T.barrier_wait({barrier}, {phase})")
        self.say(f"{phase} = 1 - {phase}")

    def own_window(self, shape, dtype):
        """A new output, and a place in it that is this block's, and mostly this turn's."""
        indices = self.blocks + [i for i in self.indices[len(self.blocks) :] if self.chance(0.8)]
        self.random.shuffle(indices)
        axes = []
        for n in shape:
            index = indices.pop() if indices and self.chance(0.7) else None
            start, reach = (f"{index} * {n}", index.count * n) if index else ("0", n)
            axes.append((start, self.ragged(reach) + 8 * self.chance(0.1), n))
        for index in indices:
            axes.insert(self.pick(0, 0, 0, len(axes) - 1), (str(index), index.count, None))
        starts, extents, spans = zip(*axes, strict=True)
        return self.tensor("Y", extents, dtype), starts, spans

    def show(self, tiles):
        for tile in tiles:
            if not tile.is_seen or self.chance(0.1):
                self.store(tile)

    @idiom
    def store(self, tile):
        tile.is_seen = True
        dtype = tile.dtype if not tile.is_small or self.chance(0.6) else self.small_dtype()
        window = self.own_window(tile.shape, dtype)
        if self.chance(0.2):
            with self.each(tile.shape), self.perhaps_masked(tile.shape, 0.3):
                self.say(f"{self.as_element(*window)} = {tile}[{listed('ijl'[: len(tile.shape)])}]")
            return
        if tile.scope == "fragment" and self.chance(0.25):
            staged = self.allocate(tile.shape, dtype, "shared")
            self.say(f"T.copy({tile}, {staged})")
            tile = staged
        self.say(f"T.copy({tile}, {self.as_region(*window)})")

    @idiom
    def round_trip(self):
        tile = self.source()
        window = self.own_window(tile.shape, tile.dtype)
        back = self.allocate(tile.shape, tile.dtype, self.any_scope(), tile.is_small)
        self.say(f"T.copy({tile}, {self.as_region(*window)})")
        self.say(f"T.copy({self.as_region(*window)}, {self.wrote(back)})")

    @idiom
    def atomic(self):
        tile = self.source()
        op = self.pick("add", "add", "add", "max", "min")
        dtype = self.pick("float32", "int32", *["float16"] * tile.is_small)
        rows, columns = tile.shape
        index = self.pick(*self.indices)
        total = self.tensor("S", (self.ragged(rows * index.count), self.ragged(columns)), dtype)
        if self.chance(0.5):
            self.say(f"T.atomic_{op}({total}[{index} * {rows}, 0], {tile})")
            return
        row = self.pick(f"{index} * {rows} + i", f"{index} * {rows} + i", "i // 2")
        with self.each(tile.shape), self.perhaps_masked(tile.shape, 0.2):
            self.say(f"T.atomic_{op}({total}[{row}, j], {tile}[i, j])")

    @idiom
    def in_place(self):
        """Updates a part of a tensor that is this block's, as a recurrence does its state."""
        shape, index = self.shape(), self.indices[-1]
        steps = index.count + 1 if index not in self.blocks and self.chance(0.6) else 1
        extents = (*(block.count for block in self.blocks), steps, shape[0], self.ragged(shape[1]))
        state = self.tensor("S", extents, self.dtype)
        old, new = (index, f"{index} + 1") if steps > 1 else (0, 0)
        tile = self.allocate(shape, self.dtype, self.pick("shared", "fragment"))
        self.say(f"T.copy({state}[{listed(self.blocks)}, {old}, 0, 0], {self.wrote(tile)})")
        with self.each(shape):
            value = self.made_small(f"{self.read(tile, 'i, j')} + j")
            self.say(f"{state}[{listed(self.blocks)}, {new}, i, j] = {value}")

    @idiom
    def short_copy(self):
        """The last rows of a sequence: a slice whose length is known only at run time."""
        tile = self.source(lambda t: t.scope == "shared" or self.chance(0.5))
        tensor, starts, spans = self.own_window(tile.shape, tile.dtype)
        rows = self.name("x")
        self.say(f"{rows} = T.max({tile.shape[0]} - {self.number()} * 3, 1)")
        if tile.scope == "fragment" or self.chance(0.3):
            with self.each(tile.shape), self.nested(f"if i < {rows}"):
                self.say(f"{self.as_element(tensor, starts, spans)} = {tile}[i, j]")
        elif self.chance(0.5):
            with self.each((rows, tile.shape[1])):
                self.say(f"{self.as_element(tensor, starts, spans)} = {tile}[i, j]")
        else:
            lengths = iter((rows, tile.shape[1]))
            region = self.as_slices(tensor, starts, [n and next(lengths) for n in spans])
            self.say(f"T.copy({tile}[0:{rows}, :], {region})")

    # Expressions.

    def number(self):
        return self.pick(*self.indices, *self.variables)

    def mask(self, shape):
        index, last = self.pick(*self.indices), "ijl"[len(shape) - 1]
        return self.pick(
            f"{index} * {shape[-1]} + {last} < {self.ragged(index.count * shape[-1]) - 1}",
            f"i + {self.number()} * 8 >= {last}",
            f"i < {self.random.randint(1, shape[0])}",
            f"i % 3 != 1 and {last} >= {self.number()}",
        )

    def perhaps_masked(self, shape, probability):
        if self.chance(probability):
            return self.nested(f"if {self.mask(shape)}")
        return contextlib.nullcontext()

    def read(self, tile, subscript):
        tile.is_seen = True
        element = f"{tile}[{subscript}]"
        return element if tile.dtype == self.sum_dtype else f"T.cast({element}, T.{self.sum_dtype})"

    def term(self, shape, result):
        """Something to combine with an element, in a loop over a matrix that writes `result`."""
        rows, columns = shape
        kind = self.weighted(
            {"tile": 4, "row": 3, "column": 2, "tensor": 1.5, "index": 1, "far": 1}
        )
        if kind == "index":
            return self.pick("i", "j", str(self.number()), "(i - j) // 4")
        if kind == "tensor":
            part, variables = self.pick((shape, "ij"), (shape[:1], "i"), (shape[1:], "j"))
            element = self.as_element(*self.window(part, self.small_dtype()), variables)
            return f"T.cast({element}, T.{self.sum_dtype})"
        scope = self.any_scope()
        if kind == "far":
            wanted, subscript = self.pick(
                ((columns, rows), "j, i"),
                ((columns, rows), "j, i"),
                ((rows, -(-columns // 8)), "i, j // 8"),
                ((rows, 2 * columns), "i, 2 * j + 1"),
                (shape, f"i, (j + {columns // 2}) % {columns}"),
                (shape, f"{rows - 1} - i, j"),
                (shape, f"{rows - 1}, j"),
            )
            scope = "shared" if self.chance(0.8) else "fragment"
            self.idiom = f"elementwise, with [{'j, i' if subscript == 'j, i' else 'other indices'}]"
        else:
            choices = {"tile": (shape, "i, j"), "row": ((rows,), "i"), "column": ((columns,), "j")}
            wanted, subscript = choices[kind]
        tile = self.known(
            lambda t: t.shape == wanted and t is not result and (kind != "far" or t.scope == scope)
        )
        return self.read(tile or self.load(wanted, self.small_dtype(), scope), subscript)

    def made_small(self, value):
        return f"T.cast({value}, T.int32) % 7 - 3"

    # Work on tiles.

    @idiom
    def elementwise(self):
        source = result = self.source()
        shape, in_place = source.shape, self.chance(0.45)
        value = self.read(source, "i, j")
        if not in_place:
            is_small = self.chance(0.6)
            dtype = self.small_dtype() if is_small else self.sum_dtype
            result = self.allocate(shape, dtype, self.any_scope(), is_small)
        source.is_seen = False  # No load may reuse it.
        for _ in range(self.pick(0, 1, 1, 2)):
            term = self.term(shape, result if in_place else None)
            value = self.pick(
                f"{value} + {term}",
                f"{value} - {term}",
                f"({value}) * 2 + {term}",
                f"T.max({value}, {term})",
                f"T.abs({value}) - {term}",
                f"T.if_then_else({self.mask(shape)}, {value}, {term})",
                *[f"({value}) * {term}"] * source.is_small,
            )
        source.is_seen = True
        with self.each(shape), self.perhaps_masked(shape, 0.25 * in_place):
            if self.chance(0.2):
                name = self.name("x")
                self.say(f"{name} = {value}")
                value = name
            self.say(f"{result}[i, j] = {self.made_small(value) if result.is_small else value}")
        self.wrote(result)

    def operand(self, shape, may_be_fragment):
        tile = self.known(lambda t: (t.shape, t.dtype, t.is_small) == (shape, self.dtype, True))
        if tile and self.chance(0.5):
            tile.is_seen = True
            return tile.name
        subscript, scope = "", "fragment" if self.chance(may_be_fragment) else "shared"
        if scope == "shared" and self.chance(0.12):
            axis = self.pick(0, 1)
            skip = self.pick(1, 8, 16, shape[axis], shape[axis])
            parts = [f"{skip}:{skip + n}" if a == axis else ":" for a, n in enumerate(shape)]
            subscript = f"[{listed(parts)}]"
            shape = tuple(n + skip * (a == axis) for a, n in enumerate(shape))
        tile = self.load(shape, self.dtype, scope)
        self.tiles.remove(tile)  # So that the other operand does not overwrite it.
        self.operands.append(tile)
        return f"{tile}{subscript}"

    def multiply(self, c, a=None):
        (m, n), k = c.shape, a.shape[1] if a else self.pick(*self.extents)
        flip_a = not a and self.chance(0.15)
        flip_b = self.chance(0.85 if bytes_of(self.dtype) == 1 else 0.5)
        self.operands = []
        b = self.operand((n, k) if flip_b else (k, n), 0.04)
        a = a or self.operand((k, m) if flip_a else (m, k), 0.15)
        options = ["transpose_A=True"] * flip_a + ["transpose_B=True"] * flip_b
        if self.chance(0.3):
            options.append(f"policy=T.GemmWarpPolicy.{self.pick('FullRow', 'FullRow', 'FullCol')}")
        if self.chance(0.2):
            options.append(f"clear_accum={self.pick(True, f'{self.indices[-1]} == 0')}")
        started = self.chance(0.05)
        self.say(f"T.{'wgmma_' * started}gemm({listed([a, b, c, *options])})")
        if started:
            self.say("T.wait_wgmma(0)")
        for tile in self.operands:
            self.wrote(tile).is_seen = True
        self.tiles.remove(c)
        return self.wrote(c)

    def is_sum(self, tile):
        return not tile.is_small and len(tile.shape) == 2 and tile.dtype == self.sum_dtype

    @idiom
    def product(self):
        self.multiply(self.known(self.is_sum) or self.accumulator(self.shape()))

    @idiom
    def chained_product(self):
        scores = self.multiply(self.accumulator(self.shape()))
        if self.chance(0.4):
            self.softmax(scores)
        narrow = self.allocate(scores.shape, self.dtype, self.pick(*["fragment"] * 3, "shared"))
        with self.each(scores.shape):
            self.say(f"{narrow}[i, j] = {self.made_small(self.read(scores, 'i, j'))}")
        out = self.known(lambda t: self.is_sum(t) and t.shape[0] == scores.shape[0] and t != scores)
        self.multiply(out or self.accumulator((scores.shape[0], self.pick(*self.extents))), narrow)

    def reduce(self, tile, axis, op):
        shape = tile.shape[:axis] + tile.shape[axis + 1 :] or (1,)
        scope = "fragment" if self.chance(0.9) else "shared"
        out = self.known(lambda t: t.shape == shape and not t.is_small and t is not tile)
        goes_on = out and op != "absmax" and self.chance(0.6)
        if not goes_on:
            out = self.allocate(shape, self.sum_dtype, scope, is_small=False)
            if goes_on := self.chance(0.25):
                self.say(f"T.fill({out}, 1)")
        self.say(f"T.reduce_{op}({tile}, {out}, dim={axis}{', clear=False' * goes_on})")
        tile.is_seen = True
        return self.wrote(out)

    @idiom
    def reduction(self):
        if self.chance(0.1):
            shape = (self.pick(2, 3, 4), self.pick(4, 5, 16), self.pick(*self.extents))
            tile = self.load(shape, self.small_dtype(), self.any_scope())
        else:
            tile = self.source()
        axis = len(tile.shape) - 1 if self.chance(0.55) else self.random.randrange(len(tile.shape))
        out = self.reduce(tile, axis, self.pick("sum", "sum", "max", "min", "absmax"))
        if len(out.shape) == 1 and self.chance(0.15):
            self.reduce(out, 0, self.pick("sum", "max"))

    @idiom
    def softmax(self, tile=None):
        """The flow of data of a softmax or a norm."""
        tile, axis = tile or self.source(), self.pick(1, 1, 1, 0)
        line = self.reduce(tile, axis, self.pick("max", "sum"))
        if self.chance(0.5):
            with self.each(line.shape):
                self.say(f"{line}[i] = {self.made_small(f'{line}[i]')}")
        value = f"{self.read(tile, 'i, j')} - {self.read(line, 'ji'[axis])}"
        with self.each(tile.shape):
            self.say(f"{tile}[i, j] = {self.made_small(value) if tile.is_small else value}")
        if self.chance(0.5):
            self.reduce(tile, axis, "sum")
        self.wrote(tile)

    @idiom
    def grouped_reduction(self):
        """A scale for each group of columns, as in quantisation."""
        rows, groups, width = self.pick(*self.extents), self.pick(1, 2, 3, 4), self.pick(8, 16, 32)
        tile = self.load((rows, groups * width), self.small_dtype(), self.any_scope())
        view = Tile(self.name("v"), (rows, groups, width), tile.dtype, tile.scope, True)
        self.say(f"{view} = T.reshape({tile}, {view.shape})")
        scale = self.reduce(view, 2, self.pick("absmax", "sum"))
        value = f"{self.read(tile, 'i, j')} + {scale}[i, j // {width}]"
        with self.each(tile.shape):
            self.say(f"{tile}[i, j] = {self.made_small(value)}")
        self.wrote(tile)

    @idiom
    def reducer(self):
        tile, op = self.source(), self.pick("sum", "sum", "max", "min")
        extent, index = self.pick((tile.shape[0], "i"), (tile.shape[1], "j"), (1, "0"))
        name = self.declare("r", f'T.alloc_reducer(({extent},), T.{self.sum_dtype}, op="{op}")')
        self.say(f"T.fill({name}, {({'sum': 0, 'max': -1000, 'min': 1000})[op]})")
        at, value = f"{name}[{index}]", self.read(tile, "i, j")
        with self.each(tile.shape), self.perhaps_masked(tile.shape, 0.3):
            self.say(f"{at} += {value}" if op == "sum" else f"{at} = T.{op}({at}, {value})")
        self.say(f"T.finalize_reducer({name})")
        out = self.allocate((extent,), self.sum_dtype, self.any_scope(), is_small=False)
        self.say(f"T.copy({name}, {self.wrote(out)})")

    @idiom
    def scan(self):
        tile = self.source()
        out = self.allocate(tile.shape, self.sum_dtype, self.any_scope(), is_small=False)
        options = f"dim={self.pick(0, 1)}{', reverse=True' * self.chance(0.3)}"
        if tile.dtype == out.dtype and self.chance(0.5):
            self.say(f"T.{self.pick('cumsum', 'cummax')}({tile}, {out}, {options})")
        else:
            self.say(f"T.copy({tile}, {out})")
            self.say(f"T.cumsum({out}, {options})")
        self.wrote(out)

    @idiom
    def ranking(self):
        """Sorts a copy of a tile, or finds the best of each of its lines."""
        tile, dim = self.source(), self.pick(0, 1)
        way, shape = self.pick("sort", "top_k", "argmin", "argmax"), list(tile.shape)
        if way != "sort":
            shape[dim] = self.random.randint(1, shape[dim]) if way == "top_k" else 1

        def result(dtype, is_small):
            return self.wrote(self.allocate(tuple(shape), dtype, self.any_scope(), is_small))

        values = [] if way.startswith("arg") else [result(tile.dtype, tile.is_small)]
        if way == "sort":
            self.say(f"T.copy({tile}, {values[0]})")
            self.say(f"T.sort({values[0]}, dim={dim}, descending={self.chance(0.5)})")
        else:
            self.say(f"T.{way}({listed([tile, *values, result('int32', False)])}, dim={dim})")

    @idiom
    def histogram(self):
        tile, bins = self.source(), self.pick(4, 7, 32)
        counts = self.allocate((bins,), "int32", "shared", is_small=False)
        if tile.dtype.startswith("int") and self.chance(0.7):
            self.say(f"T.histogram({tile}, {self.wrote(counts)})")
            return
        self.say(f"T.clear({counts})")
        with self.each(tile.shape):
            self.say(f"T.atomic_add({counts}[(T.cast({tile}[i, j], T.int32) + j) % {bins}], 1)")
        self.wrote(counts)

    @idiom
    def copy(self):
        tile = self.source()
        dtype = self.small_dtype() if tile.is_small else tile.dtype
        out = self.allocate(tile.shape, dtype, self.any_scope(), tile.is_small)
        self.say(f"T.copy({tile}, {self.wrote(out)})")

    @idiom
    def patch(self):
        """Reads or changes a slice of a tile."""
        scope = "shared" if self.chance(0.8) else "fragment"
        tile = self.known(lambda t: len(t.shape) == 2 and t.scope == scope)
        tile = tile or self.load(self.shape(), self.small_dtype(), scope)
        shape = tuple(self.pick(n, -(-n // 2), self.random.randint(1, n)) for n in tile.shape)
        starts = [self.pick(0, whole - n) for whole, n in zip(tile.shape, shape, strict=True)]
        if shape[0] * 2 <= tile.shape[0] and self.chance(0.4):
            starts[0] = f"{self.indices[-1]} % 2 * {shape[0]}"
        part = f"{tile}[{listed(f'{s}:{s} + {n}' for s, n in zip(starts, shape, strict=True))}]"
        way = self.pick("read", "read", "load", "fill")
        if way == "read":
            out = self.allocate(shape, tile.dtype, self.any_scope(), tile.is_small)
            self.say(f"T.copy({part}, {self.wrote(out)})")
            return
        if way == "load":
            self.say(f"T.copy({self.as_region(*self.window(shape, tile.dtype))}, {part})")
        else:
            self.say(f"T.fill({part}, 2)")
        self.wrote(tile)

    @idiom
    def row_loop(self):
        """Each iteration goes along a row by itself."""
        tile = self.source(lambda t: t.scope == "shared" or self.chance(0.3))
        out = self.allocate(tile.shape[:1], self.sum_dtype, self.any_scope(), is_small=False)
        total = self.name("x")
        with self.each(out.shape):
            self.say(f"{total} = T.alloc_var(T.{self.sum_dtype}, init=0)")
            with self.nested(f"for j in T.serial({tile.shape[1]})"):
                self.say(f"{total} += {self.read(tile, 'i, j')}")
            self.say(f"{out}[i] = {total}")
        self.wrote(out)

    @idiom
    def in_runs(self):
        """Each iteration takes a few neighbours in a row."""
        width, (rows, runs) = self.pick(2, 4, 8), (self.pick(*self.extents), self.pick(1, 3, 4, 8))
        tile = self.allocate((rows, runs * width), self.small_dtype(), self.any_scope())
        column = f"j * {width} + v"
        element = self.as_element(*self.window(tile.shape, tile.dtype), ["i", column])
        with self.each((rows, runs)), self.nested(f"for v in T.vectorized({width})"):
            self.say(f"{tile}[i, {column}] = {element}")
        self.wrote(tile)

    @idiom
    def first_thread(self):
        """One thread works something out, and tells the others through shared memory."""
        tile = self.source(lambda t: t.scope == "shared")
        flag, index = self.allocate((1,), "int32", "shared"), Index(self.name("x"), 3)
        if tile.scope != "shared":
            tile, staged = self.allocate(tile.shape, tile.dtype, "shared", tile.is_small), tile
            self.say(f"T.copy({staged}, {tile})")
        with self.nested(f"if T.get_thread_binding() == {self.team[self.pick(0, 0, -1)]}"):
            self.say(f"{flag}[0] = T.cast({tile}[{tile.shape[0] - 1}, 0], T.int32) % 3")
        if len(self.team) == self.threads and self.chance(0.5):
            self.say("T.sync_threads()")
        self.say(f"{index} = {flag}[0]")
        self.variables.append(index)
        self.indices.append(index)
        self.load(self.shape(), self.small_dtype(), self.any_scope())
        self.indices.pop()

    @idiom
    def scalar(self):
        tile = self.known(lambda t: t.scope == "shared" or t.shape == (1,))
        tile = tile or self.load(self.shape(), self.small_dtype(), "shared")
        first, last = (listed((n - 1) * end for n in tile.shape) for end in (0, 1))
        self.say(f"{tile}[{last}] = {self.made_small(f'{tile}[{first}]')}")
        self.wrote(tile)

    @idiom
    def per_thread(self):
        """Each thread takes a few elements into a local array, and works on them with its warp."""
        threads, width = len(self.team), self.pick(1, 2, 3, 4, 4, 8)
        me, local, total = self.name("me"), self.name("a"), self.name("x")
        self.say(f"{me} = T.get_thread_binding(){f' - {self.team[0]}' * bool(self.team[0])}")
        self.say(f"{local} = T.alloc_local(({width},), T.{self.sum_dtype})")
        self.say(f"{total} = T.alloc_var(T.{self.sum_dtype}, init=0)")
        shape, mine = (threads * width,), f"{me} * {width} + j"
        if self.chance(0.5):
            tile = self.load(shape, self.small_dtype(), "shared")
            tile.is_seen = True
            element = f"{tile}[{self.pick(mine, f'j * {threads} + {me}')}]"
        else:
            element = self.as_element(*self.window(shape, self.small_dtype()), [mine])
        with self.nested(f"for j in T.{self.pick('vectorized', 'unroll')}({width})"):
            self.say(f"{local}[j] = {element}")
        with self.nested(f"for j in T.{self.pick('serial', 'unroll')}({width})"):
            if self.chance(0.4):
                with self.nested(f"if {local}[j] > {me} % 3"):
                    self.say(f"{total} += {local}[j]")
            else:
                self.say(f"{total} = T.max({total}, {local}[j])")
        if threads % 32 == 0 and self.chance(0.7):
            exchange = self.pick("shfl_xor({}, 5)", "shfl_down({}, 3)", "shfl_sync({}, 7)")
            self.say(f"{total} += T.{self.pick(exchange, 'warp_reduce_sum({})').format(total)}")
        if self.chance(0.5):
            out = self.allocate(shape, self.sum_dtype, "shared", is_small=False)
            element = f"{self.wrote(out)}[{mine}]"
        else:
            element = self.as_element(*self.own_window(shape, self.sum_dtype), [mine])
        with self.nested(f"for j in T.vectorized({width})"):
            self.say(f"{element} = {local}[j] + {total}")

    # Control flow.

    def steps(self):
        for step in self.weighted(
            {
                (self.product,): 4,
                (self.chained_product,): 1.5,
                (self.product, self.statement): 1.5,
                (self.statement,): 2,
                (self.statement, self.statement): 1,
            }
        ):
            step()

    def condition(self):
        index = self.indices[-1]
        if self.chance(0.4):
            return f"{self.tensor('X', (index.count,), 'int32')}[{index}] >= 0"
        return self.pick(f"{index} % 2 == 0", f"{index} > 0", f"{self.number()} != 1")

    @idiom
    def pipeline(self):
        if self.chance(0.8 if self.depth == 0 else 0.3):
            self.accumulator(self.shape())
        outer, count = self.pick(*self.indices), self.pick(1, 2, 3, 3, 4, 5, 7)
        if math.prod(index.count for index in self.indices) * count > 40:
            count = 2
        trips = self.weighted(
            {str(count): 6, f"T.min({outer} + 1, {count})": 1, f"{outer} % {count + 1}": 1, "": 1}
        )
        trips = trips or f"T.min({self.tensor('I', (outer.count,), 'int32')}[{outer}], {count})"
        first = "1, " * (count > 2 and self.chance(0.1))
        loop = f"T.Pipelined({first}{trips}, num_stages={self.pick(0, 1, 2, 2, 3, 3, 4)})"
        if self.chance(0.15):
            loop = f"{self.pick('range', 'T.serial')}({first}{trips})"
        index = Index(self.name("k"), count)
        with self.scope(f"for {index} in {loop}", index):
            if self.chance(0.08):
                with self.nested(f"if {self.condition()}"):
                    self.say(self.pick("break", "continue"))
            if self.chance(0.12):
                with self.scope(f"if {self.condition()}"):
                    self.steps()
            else:
                self.steps()

    @idiom
    def plain_pipeline(self):
        c, index = self.accumulator(self.shape()), Index(self.name("k"), self.pick(1, 2, 3))
        loop = f"T.Pipelined({index.count}, num_stages={self.pick(2, 3, 4)})"
        with self.scope(f"for {index} in {loop}", index):
            self.multiply(c)

    @idiom
    def counted(self):
        """A loop that keeps its own count."""
        index = Index(self.name("c"), self.pick(2, 3))
        self.say(f"{index} = T.alloc_var(T.int32, init=0)")
        with self.nested(f"while {index} < {index.count}"):
            known, variables = list(self.tiles), list(self.variables)
            self.indices.append(index)
            self.steps()
            self.show([tile for tile in self.tiles if tile not in known])
            self.say(f"{self.indices.pop()} += 1")
        self.tiles, self.variables = known, [*variables, index]

    @idiom
    def double_buffer(self):
        """A product whose left operand is fetched a turn ahead by hand."""
        c, k = self.accumulator(self.shape()), self.pick(*self.extents)
        index, rows = Index(self.name("k"), self.pick(2, 3, 5)), c.shape[0]
        ring = self.allocate((2, rows, k), self.dtype, "shared")
        tensor = self.tensor("X", (self.ragged(rows), self.ragged(index.count * k)), self.dtype)
        self.say(f"T.copy({tensor}[0:{rows}, 0:{k}], {ring}[0, :, :])")
        loop = self.pick("T.serial({})", "T.Pipelined({}, num_stages=2)").format(index.count)
        with self.scope(f"for {index} in {loop}", index):
            with self.nested(f"if {index} + 1 < {index.count}"):
                ahead = self.as_slices(tensor, (0, f"({index} + 1) * {k}"), (rows, k))
                self.say(f"T.copy({ahead}, {ring}[({index} + 1) % 2, :, :])")
            slot = Tile(f"{ring}[{index} % 2, :, :]", (rows, k), self.dtype, "shared", True)
            self.multiply(c, slot)

    @idiom
    def early_return(self):
        with self.nested(f"if {self.number()} == {self.pick(1, 2)}"):
            self.say("T.thread_return()")

    @idiom
    def branch(self):
        with self.scope(f"if {self.condition()}"):
            self.statement()
        if self.chance(0.35):
            with self.scope("else"):
                self.statement()

    @idiom
    def teams(self):
        """Parts of the block work by themselves, on its shared tiles and on their own fragments."""
        whole, tiles = self.team, self.tiles
        cut = self.pick(*range(32, len(whole), 128 if len(whole) > 256 else 32))
        if len(whole) > 128 and self.chance(0.7):
            cut = 128
        parts = [whole[:cut], whole[cut:]]
        for team in self.random.sample(parts, self.pick(1, 2, 2)):
            self.team = team
            first, end, thread = team.start, team.stop, "T.get_thread_binding()"
            head = f"if {thread} < {end}" if first == whole.start else f"if {thread} >= {first}"
            if first % 128 == end % 128 == 0 and self.chance(0.6):
                head = f"with T.ws({listed(range(first // 128, end // 128))})"
            self.tiles = [tile for tile in tiles if tile.scope == "shared"]
            with self.scope(head):
                self.statement()
        self.team, self.tiles = whole, tiles
