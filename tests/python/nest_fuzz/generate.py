"""Random nests."""

import copy
import itertools

from nest_fuzz.nests import INPUTS, OUTPUTS, For, If, Let, Local, Nest, Store, walk

TYPES = [("int32", "int32")] * 5 + [
    ("int64", "int64"),
    ("float32", "float32"),
    ("float64", "float64"),
    ("float16", "float32"),
]


def generate(rng):
    dynamic = rng.choice([0, 0, 0.5, 1])
    span = (16, 18) if rng.random() < 0.03 else (3, 9)
    sizes = {name: None if rng.random() < dynamic else rng.randint(*span) for name in "NMK"}
    nest = Nest(sizes, *rng.choice(TYPES), is_algorithm=rng.random() < 0.3)
    writer = _Writer(rng, nest)
    idioms = [writer.anything] * 3 + [writer.product, writer.pipeline] * 2 + [writer.stencil]
    idioms += [writer.sparse] * 2 * writer.uses_data + [writer.scratch] * (not nest.is_algorithm)
    for _ in range(rng.choice([1, 1, 2])):
        nest.body += rng.choice(idioms)()
    for number, store in enumerate(walk(nest.body, Store)):
        store.name = f"S{number}"
    return nest


class _Writer:
    """`loops` are the names of the loops around what is being written."""

    def __init__(self, rng, nest):
        self.rng, self.nest, self.pick = rng, nest, lambda *options: rng.choice(options)
        self.uses_data = rng.random() < 0.25
        self.numbers = itertools.count()

    def chance(self, share):
        return self.rng.random() < share

    def from_data(self, share):
        chosen = self.uses_data and self.chance(share)
        self.nest.is_affine &= not chosen
        return chosen

    def index(self, loops, usual):
        if not loops:
            return self.pick("0", "1", "N - 1")
        a, b = self.pick(*loops), self.pick(*loops)
        if self.from_data(0.12):
            return self.pick(f"index[{a}]", f"index[{a}] + {b}", f"{a} * {b}")
        if self.chance(0.6):
            return usual
        if self.chance(0.6):
            return f"{usual} {self.pick('+ 1', '- 1', '- 1', '+ 2', '- 2')}"
        odd = f"{a} + {b}", f"{a} - {b}", f"2 * {a}", f"{a} // 2", f"{a} % 3", f"N - 1 - {a}"
        return self.pick(*odd, a, "0", f"{a} + p", f"T.min({a}, 2)")

    def indices(self, buffer, loops):
        rank = len((INPUTS | OUTPUTS | self.nest.temporaries)[buffer].strip(",").split(","))
        usual = (loops * 2 or ["", ""])[-rank:]
        if len(loops) >= rank and self.chance(0.25):
            usual = self.rng.sample(loops, rank)
        return ", ".join(self.index(loops, name) for name in usual)

    def read(self, loops, buffers=None):
        buffer = self.pick(*(buffers or INPUTS | OUTPUTS | self.nest.temporaries))
        return f"{buffer}[{self.indices(buffer, loops)}]"

    def condition(self, loops):
        a, b = self.pick(*loops or "p"), self.pick(*loops, "p")
        if self.from_data(0.5):
            return f"{self.read(loops, INPUTS if self.nest.is_algorithm else None)} > 0"
        simple = f"{a} > 1", f"{a} + {b} < N", f"({a} + {b}) % 3 != 1", f"{a} % 2 == 0"
        return self.pick(*simple, f"{a} != {b} + 1", f"({a} < 2) | ({b} > 3)", f"{a} == 2")

    def value(self, loops, buffers=None):
        a, b = self.read(loops, buffers), self.read(loops, buffers)
        if self.chance(0.1):
            return f"T.if_then_else({self.condition(loops)}, {a}, {b} + 1)"
        extra = self.pick(*loops, "3")
        return self.pick(
            f"{a} + {extra}", f"{a} - {b}", f"2 * {a} + {b}", f"{a} * {self.read(loops, INPUTS)}"
        )

    def store(self, loops):
        buffer = self.pick(*OUTPUTS, *self.nest.temporaries)
        indices = self.indices(buffer, loops)
        if self.chance(0.55):
            return Store(buffer, indices, self.value(loops))
        form = self.pick("{} + ({})", "{} + ({})", "{} - ({})", "T.max({}, {})", "T.min({1}, {0})")
        term = self.value(loops, self.pick(INPUTS, INPUTS, None))
        return Store(buffer, indices, form.format(f"{buffer}[{indices}]", term))

    def loop(self, name, size, loops, body):
        if self.chance(0.6):
            return For(name, "0", size, body)
        ranges = [("1", size), ("1", f"{size} - 1"), ("-1", f"{size} + 1"), ("0", "3"), ("p", size)]
        for a in loops[-2:]:
            ranges += [("0", f"{a} + 1"), (a, size), (f"{a} - 1", f"{a} + 2"), ("0", f"{a} // 2")]
        if loops and self.from_data(0.3):
            return For(name, "0", f"index[{loops[-1]}]", body)
        start, stop = self.pick(*ranges)
        step = 1 if self.nest.is_algorithm else self.pick(1, 1, 1, 1, 2, 3, -1, -2)
        return For(name, *((start, stop) if step > 0 else (f"{stop} - 1", start)), body, step)

    def part(self, loops, depth):
        if len(loops) >= depth:
            if not self.nest.is_algorithm and self.chance(0.1):
                name = f"v{next(self.numbers)}"
                first, last = self.store(loops), self.store(loops)
                last.value += f" + {name}"
                return [Let(name, self.value(loops)), first, last]
            body = [self.store(loops)]
        else:
            name, size = "ijk"[len(loops)], "NMK"[len(loops)]
            inner = [self.part([*loops, name], depth)]
            if self.chance(0.35):
                inner.insert(self.pick(0, 1), self.part([*loops, name], self.pick(0, depth)))
            body = [self.loop(name, size, loops, [node for part in inner for node in part])]
        if self.chance(0.12):
            return [If(self.condition(loops), body, [self.store(loops)] * self.chance(0.3))]
        return body

    def anything(self):
        return self.part([], self.pick(1, 2, 2, 2, 3))

    def plane(self, *body):
        return self.loop("i", "N", [], [self.loop("j", "M", ["i"], list(body))])

    def temporary(self):
        name = f"t{next(self.numbers)}"
        return name, lambda: self.nest.temporaries.update({name: "N, M"})

    def product(self):
        left = self.pick("A[i, k]", "A[i, k]", "A[k, i]", "2 * A[i, k]", "Y[i, k]", "A[i, k + 1]")
        right = self.pick("B[k, j]", "B[k, j]", "B[j, k]", "A[j, k]", "B[k - 1, j]", "X[k, j]")
        term = f"{left} * {right}" + self.pick("", "", "", " - A[j, k] * B[k, i]", " * u[k]")
        name, declare = self.temporary() if self.chance(0.25) else ("X", None)
        at = "i, j" if declare else self.pick("i, j", "i, j", "i, j", "j, i", "i + 1, j")
        add = Store(name, at, f"{name}[{at}] {self.pick('+', '+', '-')} {term}")
        inner = [If(self.condition(["i", "j", "k"]), [add], [])] if self.chance(0.1) else [add]
        body = [self.loop("k", "K", ["i", "j"], inner)]
        if declare or self.chance(0.5):
            body.insert(0, Store(name, at, self.pick("0", "0", "u[j]")))
        if declare or self.chance(0.3):
            body.append(Store("Y", "i, j", f"T.max({name}[{at}], 0) + u[j]"))
        if not declare:
            return [self.plane(*body)]
        declare()
        return [For("i", "0", "N", [For("j", "0", "M", body)])]

    def pipeline(self):
        loops, parts, sources = ["i", "j"], [], None
        for _ in range(self.pick(1, 1, 2)):
            name, declare = self.temporary()
            body = [Store(name, "i, j", self.value(loops, sources))]
            if self.chance(0.2):
                add = Store(name, "i, j", f"{name}[i, j] + {self.read([*loops, 'k'], INPUTS)}")
                body.append(For("k", "0", "3", [add]))
            parts.append(For("i", "0", "N", [For("j", "0", "M", body)]))
            declare()
            sources = [name]
        if self.chance(0.3):
            parts.append(self.plane(self.store(loops)))
        value = self.value(loops, sources)
        return [*parts, self.plane(Store(self.pick("X", "Y"), "i, j", value))]

    def stencil(self):
        def sweep(to, source):
            near = (f"{source}[i + {self.pick(-1, 0, 1)}, j + {self.pick(-1, 0, 1)}]" for _ in "ab")
            return self.plane(Store(to, "i, j", " - ".join(near) + " + 1"))

        sweeps = self.pick([sweep("X", "X")], [sweep("Y", "X"), sweep("X", "Y")])
        return [For("t", "0", self.pick("2", "3"), sweeps)] if self.chance(0.6) else sweeps

    def scratch(self):
        name, size, loops = f"s{next(self.numbers)}", self.pick(1, 1, 3), ["i", "j"]
        clear = For("c", "0", str(size), [Store(name, "c", self.pick("0", "c", "u[i]"))])
        at = f"j % {size}"
        form = self.pick("{} + {}", "{} + {}", "T.max({}, {})", "{1} - {0}")
        body = [Store(name, at, form.format(f"{name}[{at}]", self.read(loops)))]
        body += [Store("Y", "i, j", f"{name}[0] + j")] * self.chance(0.3)
        use = Store("w", "i", f"{name}[i % {size}] + {self.read(['i'])}")
        row = [clear, self.loop("j", "M", ["i"], body), use]
        if self.chance(0.5):
            return [self.loop("i", "N", [], [Local(name, size), *row])]
        first = [For("c", "0", str(size), [Store(name, "c", "1")])] * self.chance(0.6)
        rows = [row[bool(first) and self.chance(0.3) :], copy.deepcopy(row[self.chance(0.3) :])]
        if not first:
            rows.pop()
        nests = [self.loop("i", "N", [], body) for body in rows[: self.pick(1, 2)]]
        return [Local(name, size), *first, *nests]

    def sparse(self):
        self.nest.is_affine = False
        term = f"u[k] * {self.pick('B', 'B', 'Y')}[index[k], j]"
        at = self.pick("i, j", "i, j", "index[k], j")
        body = [For("k", "rows[i]", "rows[i + 1]", [Store("X", at, f"X[{at}] + {term}")])]
        return [self.plane(*[Store("X", "i, j", "0")] * self.chance(0.5), *body)]
