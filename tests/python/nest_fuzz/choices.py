"""Random commands that are likely to make sense."""

import re

from nest_fuzz.nests import INPUTS, OUTPUTS

WEIGHTS = {
    **dict.fromkeys(["split", "tile", "interchange", "parallelize", "cache", "fuse"], 4),
    **dict.fromkeys(["reorder", "reverse", "skew", "distribute", "vectorize", "gpu_threads"], 3),
    **dict.fromkeys(["shift", "order", "arrange", "reduction", "unroll", "gpu_blocks", "auto"], 2),
    **dict.fromkeys(["skew_to_tile", "skew_to_parallelize", "shift_to_fuse", "store"], 2),
    **dict.fromkeys(["compute_at", "inline", "fold"], 4),
    "tensorize": 12,
}


def choose(rng, outline):
    """Some calls, as text. There may be none."""
    name = rng.choices(list(WEIGHTS), list(WEIGHTS.values()))[0]
    try:
        return _Chooser(rng, outline).calls(name)
    except (IndexError, ValueError):  # The nest has too few loops, statements or temporaries.
        return []


def _call(name, *arguments):
    return f"{name}({', '.join(map(repr, arguments))})"


class _Chooser:
    def __init__(self, rng, outline):
        self.rng, self.outline, self.pick = rng, outline, lambda *options: rng.choice(options)
        self.statement = self.pick(*outline)

    def loops(self, *counts):
        """Some of the statement's, outermost first."""
        names = self.outline.names(self.statement)
        prefix = self.pick("", f"{self.statement}.")
        depths = sorted(self.rng.sample(range(len(names)), self.pick(*counts)))
        return [prefix + names[depth] for depth in depths]

    def shuffled(self, items):
        return self.rng.sample(items, len(items))

    def size(self):
        return self.pick(1, 2, 2, 3, 4, 4, 5, 8, 16)

    def temporary(self):
        return self.pick(*sorted(set(self.outline.targets.values()) - OUTPUTS.keys()))

    def neighbours(self):
        a, b = self.rng.sample(list(self.outline), 2)
        pairs = zip(self.outline[a], self.outline[b], strict=False)
        return self.pick(*((f"{a}.{x.name}", f"{b}.{y.name}") for x, y in pairs if x != y))

    def time(self, statement):
        names, entries = self.outline.names(statement), []
        for name in self.shuffled(names) if self.rng.random() < 0.4 else names:
            odd = f"{name} + {self.pick(*names)}", f"{name} + 1", f"-{name}", f"2 * {name}"
            forms = [f"{name} = {formula}" for formula in odd]
            forms.append(f"{name}_a = {name} // 2, {name}_b = {name} % 2")
            entries.append(self.pick(*forms) if self.rng.random() < 0.2 else name)
        place = list(self.outline).index(statement)
        entries.insert(self.rng.randint(0, len(entries)), str(place))
        return ", ".join(entries)

    def calls(self, name):
        if name != "tensorize":
            return [_call(name, *self.arguments(name))]
        products = re.findall(r"(\w+): .*\] \* .*\[", self.outline.text)
        statement = self.pick(*(s for s in products if len(self.outline[s]) > 2))
        loops = [f"{statement}.{loop}" for loop in self.outline.names(statement)[-3:]]
        calls = ["reduction()"] * (self.rng.random() < 0.85)
        if self.rng.random() < 0.7:
            calls.append(_call("tile", *loops, *(self.pick(2, 4, 5, 16) for _ in loops)))
            loops = [f"{loop}_inner" for loop in loops]
        return [*calls, _call(name, *loops)]

    def arguments(self, name):
        match name:
            case "split":
                return *self.loops(1), self.size()
            case "tile":
                loops = self.loops(2, 2, 3)
                return *self.pick(loops, loops, self.shuffled(loops)), *(self.size() for _ in loops)
            case "interchange":
                return self.loops(2)
            case "reorder":
                return self.shuffled(self.loops(2, 3, 3))
            case "shift":
                return *self.loops(1), self.pick(-3, -1, 1, 2)
            case "reverse" | "distribute":
                return self.loops(1)
            case "skew":
                return *self.shuffled(self.loops(2)), self.pick(1, 1, 2, -1)
            case "order":
                return self.rng.sample(list(self.outline), self.pick(2, 2, 3))
            case "fuse" | "shift_to_fuse":
                return self.neighbours()
            case "arrange":
                return [{statement: self.time(statement) for statement in self.outline}]
            case "reduction":
                return self.pick([], [], [self.statement])
            case "parallelize" | "gpu_blocks" | "gpu_threads":
                return self.loops(1, 1, 2)
            case "vectorize" | "unroll":
                return *self.loops(1), *self.pick([], [self.pick(2, 3, 4)])
            case "skew_to_tile" | "skew_to_parallelize":
                return self.loops(2, 2, 3)
            case "compute_at":
                buffer = self.temporary()
                self.statement = self.pick(
                    *re.findall(rf"(\w+): .+\b{buffer}\[", self.outline.text)
                )
                return buffer, *self.loops(1)
            case "inline":
                return [self.temporary()]
            case "fold":
                return self.temporary(), self.pick(0, 0, 1), self.pick(1, 2, 3, 4, 9)
            case "store":
                cells = "b, a", "a + b, b", "a % 2, b", "9 * a + b", "a // 2, b, a % 2", "-a, 2 * b"
                return self.temporary(), f"a, b -> {self.pick(*cells, 'a + b', 'b')}"
            case "cache":
                line = self.outline.lines[self.statement]
                known = {*INPUTS, "index", *self.outline.targets.values()}
                buffer = self.pick(*(b for b in re.findall(r"(\w+)\[", line) if b in known))
                return buffer, *self.loops(1), self.pick("shared", "registers")
            case "auto":
                return [self.pick("cpu", "sim")]
