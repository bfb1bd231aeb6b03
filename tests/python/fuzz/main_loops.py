"""Programs that are one loop of products, of the kinds that the compiler reorders or shares out."""

from fuzz.draft import Index, as_tuple, listed
from fuzz.idioms import Writer, idiom


class MainLoopWriter(Writer):
    def __init__(self, seed):
        super().__init__(seed)
        self.dtype, self.sum_dtype = self.pick("float16", "bfloat16"), "float32"
        self.is_tuned, self.has_odd_tensors, self.is_looping = True, False, False
        self.threads = self.pick(128, 256)
        self.team = range(self.threads)
        rows = self.threads // 2 if self.chance(0.8) else self.pick(8, 16, 24)
        self.extents = [rows, self.pick(32, 64) if rows > 32 else 128, self.pick(16, 32)]
        self.pass_configs = {"tl.enable_fast_math": True} if self.chance(0.4) else {}

    def shape(self):
        return tuple(self.extents[:2])

    def show(self, tiles):
        if not self.is_looping:
            super().show(tiles)

    def operand(self, shape, may_be_fragment):
        tile = self.known(lambda t: (t.shape, t.dtype, t.scope) == (shape, self.dtype, "shared"))
        if not tile or self.chance(0.6):
            tile = self.allocate(shape, self.dtype, "shared")
        if tile not in self.tiles or self.chance(0.7):
            self.say(f"T.copy({self.as_region(*self.window(shape, self.dtype))}, {tile})")
        self.tiles.remove(self.wrote(tile))
        self.operands.append(tile)
        return str(tile)

    def write(self):
        grid = self.pick((1,), (3,), (2, 2), (5,), (3, 2))
        if self.extents[0] <= 64 and self.chance(0.06):  # More blocks than an H100 holds.
            grid = self.pick((12, 12), (134,))
        self.indices = [Index(f"b{axis}", n) for axis, n in zip("xy", grid, strict=False)]
        self.blocks = list(self.indices)
        self.main_loop(self.chance(0.3))
        self.show(self.tiles)
        launch = f"T.Kernel({listed(grid)}, threads={self.threads}) as {as_tuple(self.blocks)}"
        return self.finish(launch)

    @idiom
    def main_loop(self, is_split):
        out = self.accumulator(self.shape())
        line = None if is_split else self.accumulator(self.shape()[:1])
        index, outer = Index(self.name("k"), self.pick(1, 2, 3, 5)), self.indices[0]
        count = index.count
        trips = self.pick(count, count, f"T.min({outer}, {count})", f"{count} - {outer} % 7")
        hints = f"num_stages={self.pick(1, 2, 2, 3)}, splits={self.pick(2, 3, 4) * is_split}"
        self.is_looping = True
        with self.scope(f"for {index} in T.Pipelined({trips}, {hints})", index):
            for _ in range(self.pick(0, 0, 1) if is_split else self.pick(1, 1, 2)):
                self.side_product(out, line)
            if is_split or self.chance(0.7):
                self.multiply(out, self.known(self.is_weights) or None)
        self.is_looping = False
        self.wrote(out)

    def is_weights(self, tile):
        return (tile.shape, tile.dtype, tile.scope) == (self.shape(), self.dtype, "fragment")

    def side_product(self, out, line):
        """A product of this turn alone, and some of what attention and its kin do with one."""
        scores = self.allocate(self.shape(), self.sum_dtype, "fragment", is_small=False)
        k = self.extents[2]
        self.operands = []
        a, b = self.operand((scores.shape[0], k), 0), self.operand((scores.shape[1], k), 0)
        self.say(f"T.gemm({a}, {b}, {scores}, transpose_B=True, clear_accum=True)")
        for tile in self.operands:
            self.wrote(tile)
        small = self.made_small(f"{scores}[i, j]")
        works = ["add", "narrow", "narrow", "change", *["sum", "scale", "rescale"] * bool(line)]
        for work in self.random.sample(works, self.pick(1, 2, 3, 4)):
            if work == "sum":
                self.say(f"T.reduce_sum({scores}, {line}, dim=1, clear=False)")
            elif work == "scale":
                with self.each(line.shape):
                    self.say(f"{line}[i] *= {self.pick(-1, 2)}")
            else:
                narrow = work == "narrow" and self.allocate(out.shape, self.dtype, "fragment")
                lines = {
                    "add": f"{out}[i, j] += {scores}[i, j]",
                    "narrow": f"{narrow}[i, j] = {small}",
                    "change": f"{scores}[i, j] = {small}",
                    "rescale": f"{out}[i, j] *= -1",
                }
                with self.each(out.shape):
                    self.say(lines[work])
                if narrow:
                    self.wrote(narrow)
