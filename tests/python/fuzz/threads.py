"""Small random programs as production kernels write them, many to a function.

They have code of single threads, local arrays, vector loops, views and layouts, with automatic
barriers or without.
"""

import contextlib
import random
import re

import numpy as np

from fuzz.arithmetic import DTYPES, INTEGERS
from fuzz.draft import ENDING
from fuzz.formulas import Formulas

BATCH = 64  # Programs whose seeds differ only below this can share a function.
_WIDTH = 512
_INPUT_ROWS, _OUTPUT_ROWS = 4, 4


def _is_by_hand(seed):
    return random.Random(f"barriers {seed // BATCH}").random() < 0.4


class _Writer(Formulas):
    def __init__(self, seed):
        super().__init__(seed)
        self.is_by_hand = _is_by_hand(seed)
        self.blocks, self.threads = self.pick((1, 32), (2, 32), (1, 64), (2, 64), (1, 96), (1, 128))
        self.free_rows = {dtype: list(range(_OUTPUT_ROWS)) for dtype in DTYPES}
        self.first_row = seed % BATCH * _OUTPUT_ROWS
        self.lines, self.depth, self.names = [], 1, 0
        self.variables, self.place = [], None

    def say(self, line):
        self.lines.append("    " * self.depth + line)

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    @contextlib.contextmanager
    def nested(self, head, *indices):
        outer = self.values, self.indices, self.variables, self.place
        self.values, self.variables = dict(self.values), list(self.variables)
        self.indices = [*self.indices, *indices]
        self.say(f"{head}:")
        self.depth += 1
        yield
        self.depth -= 1
        self.values, self.indices, self.variables, self.place = outer

    def let(self, dtype, value):
        name = self.name("v")
        self.say(f"{name} = {value}")
        self.values[name] = dtype
        return name

    def declare(self, scope, shape, dtype):
        name = self.name(scope[0])
        self.say(f"{name} = T.alloc_{scope}({shape}, T.{dtype})")
        return name

    def input(self, dtype, column):
        return f"X_{dtype}[{self.random.randrange(_INPUT_ROWS)}, {column}]"

    def output(self, dtype):
        """A row that nothing else writes, of that dtype if there is one left."""
        while not self.free_rows[dtype]:
            dtype = self.pick(*DTYPES)
        return f"Y_{dtype}[{self.first_row + self.free_rows[dtype].pop()}, {{}}]"

    def fetch(self, count):
        for dtype in self.dtypes[:count]:
            self.let(dtype, self.input(dtype, self.place))

    def show(self, count=1):
        for _ in range(count):
            dtype = self.pick(*list(self.values.values())[-2:])
            element = self.output(dtype).format(self.place)
            self.say(f"{element} = {self.formula(dtype, self.pick(0, 1, 2))}")

    def barrier(self):
        if self.is_by_hand or self.chance(0.3):
            self.say("T.sync_threads()")

    def write(self):
        with self.nested(f"with T.Kernel({self.blocks}, threads={self.threads}) as b", "b"):
            self.weighted({self.by_threads: 7, self.parallel_loop: 2, self.staged_loop: 1})()
        return "\n".join(self.lines)

    def by_threads(self):
        self.say("t = T.get_thread_binding()")
        self.place = self.name("g")
        self.say(f"{self.place} = b * {self.threads} + t")
        self.indices += ["t", self.place]
        self.fetch(self.pick(2, 3))
        kinds = {
            self.step: 6,
            self.vector_loop: 1,
            self.exchange: 1,
            self.own_columns: 1,
            self.shuffle: 0.5,
        }
        for _ in range(self.pick(1, 2, 2, 3)):
            self.weighted(kinds)()
        self.show(2)

    # What a thread does by itself, as an iteration of a Parallel loop may.

    def step(self):
        kinds = {self.formula_alone: 4, self.gather: 0.7}
        if self.depth < 4:
            kinds |= {self.branch: 2, self.loop: 1, self.local_array: 1}
        self.weighted(kinds)()

    def formula_alone(self):
        dtype = self.dtype()
        self.let(dtype, self.formula(dtype, self.pick(2, 3)))

    def below(self, count):
        """An index from data."""
        dtype = self.dtype(INTEGERS[2:-1])
        x = self.formula(dtype, 1)
        return (
            f"({x} & {count - 1})"
            if count.bit_count() == 1 and self.chance(0.5)
            else f"({x} % {count})"
        )

    def gather(self):
        """It may well read outside the tensor."""
        dtype, near = self.dtype(), self.input("int32", self.place)
        self.let(
            dtype, self.input(dtype, self.pick(self.below(_WIDTH), near, f"T.clamp({near}, 0, 64)"))
        )

    def variable(self):
        dtype, name = self.dtype(), self.name("w")
        self.say(f"{name} = T.alloc_var(T.{dtype})")
        self.say(f"{name} = {self.formula(dtype, 1)}")
        self.values[name] = dtype
        self.variables.append(name)

    def change(self):
        if self.chance(0.25):
            self.step()
        name = self.pick(*self.variables[-2:])
        self.say(f"{name} = {self.operand(self.values[name], 2)}")

    def branch(self):
        self.variable()
        with self.nested(f"if {self.condition(2)}"):
            self.change()
            self.show(self.chance(0.3))
        if self.chance(0.5):
            with self.nested(self.pick("else", f"elif {self.condition(1)}")):
                self.change()

    def loop(self):
        self.variable()
        k, count = self.name("k"), self.pick(2, 3, 4, 5)
        if self.chance(0.2):
            self.say(f"{k} = T.alloc_var(T.int32)")
            with self.nested(f"while {k} < {count} and {self.condition(0)}"):
                self.say(f"{k} = {k} + 1")
                return self.change()
        by_data = f"T.max(0, T.min({count}, {self.input('int32', self.place)}))"
        head = self.pick(
            f"range({count})",
            f"T.unroll({count})",
            f"range({by_data})",
            f"range({self.below(count)})",
        )
        with self.nested(f"for {k} in {head}", k):
            self.change()
            if self.chance(0.25):
                with self.nested(f"if {self.condition(1)}"):
                    self.say("break")
        return None

    def view_of(self, array, dtype, size):
        """The array, or its bits as integers of another width: a name, a dtype and a size."""
        length, other = size * np.dtype(dtype).itemsize, self.pick(*INTEGERS)
        if dtype not in INTEGERS or length % np.dtype(other).itemsize or self.chance(0.6):
            return array, dtype, size
        name, size = self.name("u"), length // np.dtype(other).itemsize
        self.say(f"{name} = T.view({array}, ({size},), T.{other})")
        return name, other, size

    def local_array(self):
        dtype, size, k = self.dtype(), self.pick(2, 3, 4, 8), self.name("k")
        array = self.declare("local", (size,), dtype)
        with self.nested(f"for {k} in {self.pick('range', 'T.unroll')}({size})", k):
            self.let(dtype, self.input(dtype, f"{self.place} + {k}"))
            self.say(f"{array}[{k}] = {self.formula(dtype, 1)}")
        if self.chance(0.4):
            self.say(f"{array}[{self.below(size)}] = {self.operand(dtype, 1)}")
        array, dtype, size = self.view_of(array, dtype, size)
        self.let(
            dtype, f"{array}[{self.below(size) if size > 1 and self.chance(0.7) else size - 1}]"
        )

    # What the threads of a block do side by side.

    def vector_loop(self):
        dtype, result, width, k = self.dtype(), self.dtype(), self.pick(2, 4, 4), self.name("k")
        array, column = self.declare("local", (width,), dtype), f"{self.place} * {width} + {k}"
        with self.nested(f"for {k} in T.vectorized({width})"):
            self.say(
                f"{array}[{k}] = {self.input(dtype, column + self.pick('', '', ' + 1', ' - 4'))}"
            )
        guard = (
            self.nested(f"if {self.condition(1)}") if self.chance(0.3) else contextlib.nullcontext()
        )
        with guard, self.nested(f"for {k} in T.vectorized({width})", k):
            self.let(dtype, f"{array}[{k}]")
            self.say(f"{self.output(result).format(column)} = {self.formula(result, 2)}")

    def exchange(self):
        dtype = self.dtype()
        tile = self.declare("shared", (self.threads,), dtype)
        self.say(f"{tile}[t] = {self.formula(dtype, 1)}")
        self.barrier()
        tile, dtype, size = self.view_of(tile, dtype, self.threads)
        self.let(
            dtype,
            f"{tile}[{self.pick(self.below(size), f'(t ^ 33) % {size}', f'(t + 1) % {size}')}]",
        )

    def own_columns(self):
        """A layout has each thread fetch what it then reads, so that it needs no barrier."""
        dtype, rows, run = self.dtype(), self.pick(2, 4), self.pick(1, 2, 4)
        shape = (rows, self.threads * run)
        tile, layout = self.declare("shared", shape, dtype), self.name("layout")
        thread, column = self.pick(
            (f"j // {run}", f"t * {run} + {{}}"),
            (f"j % {self.threads}", f"t + {{}} * {self.threads}"),
        )
        self.say(f"{layout} = T.Fragment({shape}, forward_thread_fn=lambda i, j: {thread})")
        wish = f", loop_layout={layout}" * self.chance(0.8)
        how, start = self.pick("copy", "async_copy", "loop"), f"b * {shape[1]}"
        if how == "loop":
            with self.nested(f"for i, j in T.Parallel({rows}, {shape[1]}{wish})"):
                self.say(f"{tile}[i, j] = X_{dtype}[i, {start} + j]")
        else:
            self.say(f"T.{how}(X_{dtype}[0, {start}], {tile}{wish})")
        if how == "async_copy":
            self.say("T.ptx_wait_group(0)")
        for _ in range(2):
            row, own = self.random.randrange(rows), column.format(self.random.randrange(run))
            self.let(dtype, f"{tile}[{row}, {own}]")

    def shuffle(self):
        dtype = self.dtype(INTEGERS)
        self.let(dtype, f"T.shfl_xor({self.formula(dtype, 1)}, {self.pick(1, 2, 5, 16, 31)})")

    # Loops that the compiler deals out.

    @contextlib.contextmanager
    def parallel(self, count):
        with self.nested(f"for i in T.Parallel({count})", "i"):
            self.place = f"b * {count} + i"
            yield

    def parallel_loop(self):
        with self.parallel(self.pick(8, 50, 64, 128, 256)):
            self.fetch(self.pick(2, 3))
            for _ in range(self.pick(1, 2)):
                self.step()
            self.show(2)

    def staged_loop(self):
        """No barrier is written, since the program does not say which thread does what."""
        count, dtype, result = self.pick(32, 50, 128, 256), self.dtype(), self.dtype()
        tile = self.declare("shared", (count,), dtype)
        made = self.declare(self.pick("shared", "fragment"), (count,), result)
        self.say(f"T.copy({self.input(self.dtype(), f'b * {count}')}, {tile})")
        with self.parallel(count):
            self.let(dtype, f"{tile}[{self.pick('i', f'{count - 1} - i')}]")
            self.let(dtype, f"{tile}[{self.below(count)}]")
            self.say(f"{made}[i] = {self.formula(result, 3)}")
        self.say(f"T.copy({made}, {self.output(self.dtype()).format(f'b * {count}')})")


def generate(seeds):
    """One function, with a kernel for each of some seeds of one batch."""
    kernels = "\n".join(_Writer(seed).write() for seed in seeds)
    rows = {"X": _INPUT_ROWS, "Y": (max(seeds) % BATCH + 1) * _OUTPUT_ROWS}
    used = sorted(set(re.findall(r"\b([XY])_(\w+)\[", kernels)))
    parameters = "".join(
        f"    {side}_{dtype}: T.Tensor({rows[side], _WIDTH}, T.{dtype}),\n" for side, dtype in used
    )
    configs = {"tl.disable_thread_storage_sync": True} if _is_by_hand(seeds[0]) else {}
    head = (
        f"import tilewright.language as T\n\nDATA = {seeds[0] // BATCH}\nPASS_CONFIGS = {configs}\n"
    )
    return f"{head}\n\n@T.prim_func\ndef program(\n{parameters}):\n{kernels}\n{ENDING}"
